"""Describes the sandbox that the observer has entered."""

from collections.abc import Callable

from msgspec import Struct

from tracewake.tracer._fs.overlay_layers import OverlayLayers


class SandboxContext(Struct, frozen=True):
    workspace: bytes
    home: bytes
    """The second directory that the inventories cover. In a sandbox it is /tmp, even for root."""
    user: int | None
    """The uid and gid that the command runs as. None keeps the observer's."""
    export: Callable[[], str | None]
    """Copies the final workspace out of the sandbox. Returns an error message, or None."""
    passed_limit: Callable[[], str | None]
    """Returns a message if the run has hit its limit on processes, memory or disk."""
    is_host: bool = False
    become_root: Callable[[], None] | None = None
    """With --as-root: gives a step's process the rights of the sandbox's root, in place of `user`'s."""
    root_fds: tuple[int, ...] = ()
    """The fds that `become_root` needs, and closes."""
    layers: OverlayLayers | None = None
    """Set if the workspace is an overlay, and not a copy."""
    note: str | None = None
    """Why setting the sandbox up was slow."""

    @property
    def own_dirs(self) -> tuple[bytes, ...]:
        return self.workspace, self.home
