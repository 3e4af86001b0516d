"""What entering a sandbox gives the observer."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class SandboxContext:
    """Where the candidate will run."""

    workspace: bytes
    home: bytes
    user: int | None
    """The user and group that it must become. None keeps the observer's."""
    export: Callable[[], str | None]
    """Brings the final workspace out, and returns what went wrong, if anything did."""
    passed_limit: Callable[[], str | None]
    """Says so if the candidate has run into a limit on processes, memory or disk."""
    in_place: bool = False

    @property
    def own_folders(self) -> tuple[bytes, ...]:
        return self.workspace, self.home
