from typing import Final

OPEN: Final[int]
MAP: Final[int]
READ: Final[int]
WRITE: Final[int]
CLOSE: Final[int]
PROTECT: Final[int]

def configure(
    context: object, architecture: int, rows: dict[int, tuple[int, str, int, object]], callbacks: object, /
) -> None:
    """`rows` has, by syscall number: the kind, the name, the argument's position and what the kind needs."""

def handle(tid: int, status: int, /) -> bool:
    """Handle this stop and resume the tracee, or else change nothing and return False."""

def serve(max_stops: int, max_spins: int, until: float, /) -> tuple[int, int, int]:
    """Busy-wait for stops, and handle up to `max_stops` of them before the time is `until`.

    Return the tid and status of the first stop that it did not handle, and how many it handled. The tid is 0
    if waitpid has found nothing more than `max_spins` times in a row.
    """
