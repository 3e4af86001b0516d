"""The base class of `Flight` and `RemoteFlight`: pass the guards, perform the action, record its result."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from tracewake.flight._errors import FlightError, GuardError
from tracewake.flight._step_log import Ending
from tracewake.flight._steps import Fields, Report, Step, StepState, checked, make_report
from tracewake.records._chain.entries import Action, Decision, Observation, Result
from tracewake.records._support.text import truncate

_MAX_QUOTED = 10_000


class BaseFlight(ABC):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is None:
            self.close()
        else:
            self.close("stopped" if issubclass(kind, GuardError) else "failed", _describe_error(error))

    def step(
        self,
        *,
        observation: Observation | Fields | None = None,
        screenshot: bytes | None = None,
        decision: Decision | Fields | None = None,
        action: Action | Fields | None = None,
        result: Result | Fields | None = None,
        perform: Callable[[], object] | None = None,
        id: str = "",
    ) -> Step:
        """Record one step. Raises GuardError if a guard holds or denies its action.

        `perform` carries out the action. It is called at most once for an `id`, and only after the
        action is in the chain and past the guards. What it returns (a Result, or text) or raises
        is recorded as the result.
        """
        if perform is None:
            report = make_report(id, (observation, decision, action, result), screenshot)
            return self._submit_past_guards(report)
        report = make_report(id or secrets.token_hex(8), (observation, decision, action, None), screenshot)
        if result is not None or report.action is None:
            raise FlightError("a step with `perform` needs an action, and no result")
        step = self._submit_past_guards(report)
        if step.repeated and id:
            return step

        def record_result(result: Result) -> Step:
            result = make_report("", (None, None, report.action, result), None).result or result
            return self._submit(replace(report, result=result, screenshot=None))

        try:
            returned = perform()
        except Exception as error:
            record_result(Result(False, _describe_error(error)))
            raise
        if not isinstance(returned, Result):
            returned = Result(returned is not False, _clip(returned) if isinstance(returned, str) else "")
        return record_result(returned)

    def close(self, outcome: str = "finished", reason: str = "") -> None:
        """Seal the record as `finished`, `succeeded`, `failed` or `stopped`. Only the first call counts."""
        self._close(checked({"outcome": outcome, "reason": reason}, Ending, "the ending"))

    def _submit_past_guards(self, report: Report) -> Step:
        """Submit a step, and get approval if a guard holds it. Raises GuardError unless it may proceed."""
        step = self._submit(report)
        if not step.guard:
            return step
        if step.state is StepState.HELD:
            step = self._await_answer(step)
        if step.state is StepState.APPROVED:
            step = self._submit(replace(report, id=step.id))
        if step.state in (StepState.HELD, StepState.DENIED):
            raise GuardError(step)
        return step

    @abstractmethod
    def _submit(self, report: Report) -> Step: ...

    @abstractmethod
    def _await_answer(self, step: Step) -> Step: ...

    @abstractmethod
    def _close(self, ending: Ending) -> None: ...


def _describe_error(error: object) -> str:
    return _clip(f"{type(error).__name__}: {error}")


def _clip(text: str) -> str:
    """Truncate a result. Refusing it for its size would lose the record of an action that has happened."""
    return truncate(text, _MAX_QUOTED).encode(errors="replace").decode()
