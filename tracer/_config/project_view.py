"""What the sandbox shows so that the caller's project runs in it. Paths are absolute."""

from msgspec import Struct

SETTINGS_FOLDER = "/run/tracewake"
"""Holds the settings that Tracewake writes for the caller's tools, without their credentials."""


class GitCheckout(Struct, frozen=True):
    """A linked worktree or a submodule. Its copy in the sandbox gets a `.git` folder of its own."""

    folder: bytes
    """In the sandbox."""
    git_folder: bytes
    common_folder: bytes
    """Holds the objects and branches. For a submodule it is `git_folder`."""
    config: bytes


class ProjectView(Struct, frozen=True, kw_only=True):
    tools: tuple[bytes, ...] = ()
    """Mounted read-only. If the caller is root, the candidate reads them as their owner."""
    links: tuple[tuple[bytes, bytes], ...] = ()
    """Symlinks to make, and where they lead."""
    masked: tuple[bytes, ...] = ()
    """Files and folders among the tools that the candidate must not see."""
    replaced: tuple[tuple[bytes, bytes], ...] = ()
    """Files among the tools, and the contents that the candidate sees instead of their own."""
    files: tuple[tuple[bytes, bytes], ...] = ()
    """Read-only files to make, and their contents."""
    checkouts: tuple[GitCheckout, ...] = ()
    environment: dict[bytes, bytes] = {}
