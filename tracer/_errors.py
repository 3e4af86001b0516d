from tracewake.records import TracewakeError


class RunError(TracewakeError):
    """A run cannot start, or cannot take another step."""


class CommandError(RunError):
    """A step's command could not be started. The run itself can go on."""


class FileError(RunError):
    """A step could not read or write its file. The attempt is recorded, and the run can go on."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno
        """The errno of the syscall that failed, if one did."""
