"""What the observer needs to build a sandbox. The recorder chooses it, and never a daemon's client."""

from enum import StrEnum

from msgspec import Struct

from tracewake.tracer._config.attach_settings import AttachSettings
from tracewake.tracer._config.isolation import IsolationMode
from tracewake.tracer._config.project_view import ProjectView
from tracewake.tracer._config.sandbox_paths import HOME, WORKSPACE


class WorkspaceMode(StrEnum):
    """How a namespace sandbox gets the workspace."""

    AUTO = "auto"
    """An overlay if the workspace is large and an overlay can behave as a copy does, and otherwise a copy."""
    COPY = "copy"
    OVERLAY = "overlay"


class OriginalsSettings(Struct, frozen=True, kw_only=True):
    """Where a run in place saves the files that it changes, for `tracewake undo`."""

    store: bytes = b""
    limit: int
    own_state: tuple[bytes, ...]
    """Patterns for the running agent's own files, which are not saved."""
    others_state: tuple[bytes, ...]
    """Patterns for caches and other agents' files, which are saved only if the policy forbids the change."""


class SandboxSettings(Struct, frozen=True, kw_only=True):
    """The files and mounts of one sandbox. Paths are the caller's, absolute and free of symlinks."""

    mode: IsolationMode
    workspace: bytes = b""
    """Unused if the mode copies files: the workspace then arrives as tree messages."""
    workspace_mode: WorkspaceMode = WorkspaceMode.COPY
    workdir: bytes = WORKSPACE.encode()
    """Where the workspace appears in the sandbox."""
    home: bytes = HOME.encode()
    """The candidate's home directory."""
    mounts: tuple[bytes, ...] = ()
    aliases: tuple[tuple[bytes, bytes], ...] = ()
    """Each symlink through which the user named a mount, and its target."""
    hidden: tuple[bytes, ...] = ()
    """Tracewake's own files and directories, which are hidden even inside the workspace or a mount."""
    export: bytes | None = None
    copies: tuple[bytes, ...] = ()
    """Read-only directories in the sandbox. Their contents arrive as tree messages, after the workspace."""
    sends_back: bool = False
    """Whether the observer sends the final workspace back as tree messages."""
    cgroups: tuple[bytes, ...] = ()
    """The directories of the cgroups that the observer joins."""
    scratch: tuple[bytes, ...] = ()
    """Extra empty directories that the candidate can write. Their files are not inventoried."""
    workspace_paths: tuple[tuple[bytes, bytes | None], ...] = ()
    """Each path to the workspace's original files, and where it must lead instead. None hides the path."""
    project: ProjectView = ProjectView()
    originals: OriginalsSettings | None = None
    attach: AttachSettings | None = None
    may_hold_repository: bool = True
    """If False, the observer saves the time that it takes to import a reader for git's objects."""

    @property
    def candidate_workspace(self) -> bytes:
        """The workspace's path as the candidate sees it."""
        return self.workspace if self.mode.is_host else self.workdir
