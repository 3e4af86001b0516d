from tracewake.records import TracewakeError


class RunError(TracewakeError):
    """A run cannot start, or cannot take another step."""


class CommandError(RunError):
    """A step's command could not be started. The run itself can go on."""
