from typing import TYPE_CHECKING

from tracewake.records import TracewakeError

if TYPE_CHECKING:
    from tracewake.flight._steps import Step


class FlightError(TracewakeError):
    """A step was refused, and nothing of it was recorded."""


class ConflictError(FlightError):
    """The request contradicts what is already in the chain."""


class NotFoundError(FlightError):
    """There is no such run or step."""


class TooLargeError(FlightError):
    """The request exceeds a size limit."""


class GuardError(TracewakeError):
    """An action was not performed, because a guard held or denied it. `step.state` says which."""

    def __init__(self, step: "Step") -> None:
        super().__init__(f"the action of step {step.number} is {step.state} (guard: {step.guard})")
        self.step = step
