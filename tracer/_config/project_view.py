"""The mounts, symlinks and files that a project needs in the sandbox. All paths are absolute."""

from msgspec import Struct

SETTINGS_FOLDER = "/run/tracewake"
"""Holds the settings that Tracewake writes for the caller's tools, without their credentials."""


class GitCheckout(Struct, frozen=True):
    """A linked worktree or a submodule. Its copy in the sandbox gets a `.git` folder of its own."""

    folder: bytes
    """The checkout's path in the sandbox."""
    git_folder: bytes
    common_folder: bytes
    """Holds the objects and branches. For a submodule it is `git_folder`."""
    config: bytes


class ProjectView(Struct, frozen=True, kw_only=True):
    tools: tuple[bytes, ...] = ()
    """Mounted read-only. If the caller is root, the candidate reads them as their owner."""
    links: tuple[tuple[bytes, bytes], ...] = ()
    """Symlinks to create, each with its target."""
    masked: tuple[bytes, ...] = ()
    """Files and folders among the tools that the candidate must not see."""
    replaced: tuple[tuple[bytes, bytes], ...] = ()
    """Files among the tools, and the contents that the candidate sees instead of their own."""
    files: tuple[tuple[bytes, bytes], ...] = ()
    """Read-only files to make, and their contents."""
    checkouts: tuple[GitCheckout, ...] = ()
    environment: dict[bytes, bytes] = {}
