"""Describes the sandbox that the observer has entered."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class SandboxContext:
    workspace: bytes
    home: bytes
    user: int | None
    """The uid and gid that the command runs as. None keeps the observer's."""
    export: Callable[[], str | None]
    """Copies the final workspace out of the sandbox. Returns an error message, or None."""
    passed_limit: Callable[[], str | None]
    """Returns a message if the run has hit its limit on processes, memory or disk."""
    is_host: bool = False

    @property
    def own_dirs(self) -> tuple[bytes, ...]:
        return self.workspace, self.home
