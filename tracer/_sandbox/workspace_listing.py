"""Lists the user's workspace once before a run, and finds what an overlay could not show as a copy does."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from tracewake.records._support.text import printable
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._fs.overlay_layers import LowerFile
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._fs.snapshots import unread_state
from tracewake.tracer._ipc.tree_transfer import MAX_NAMES
from tracewake.tracer._kernel import tree

_TICK_NANOSECONDS = 10_000_000
"""A ctime is only this exact, so it would not show a second change to a file that has just been changed."""
_SET_ID = stat.S_ISUID | stat.S_ISGID
_OPEN_TO_ALL = stat.S_IROTH | stat.S_IXOTH


class WorkspaceListing(Struct):
    """Every path is one in the sandbox."""

    children: dict[bytes, list[LowerFile]] = {}
    copied: set[bytes] = set()
    """What must be copied into the upper layer before the run."""
    left_out: set[bytes] = set()
    """Sockets, devices and Tracewake's own folders."""
    linked: list[tuple[int, bytes]] = []
    """The inode and the path of each file that has several hard links."""
    names: int = 0
    size: int = 0
    obstacle: str | None = None
    """Why an overlay cannot stand in for a copy."""


class WorkspaceLister:
    """Use it outside the sandbox's namespaces, where files have their real owners."""

    def __init__(self, sandbox: SandboxSettings, is_judged: Callable[[bytes], bool] | None) -> None:
        self._source, self._top, self._is_judged = sandbox.workspace, sandbox.workdir, is_judged
        top = os.lstat(sandbox.workspace)
        self._device = top.st_dev
        self._owner = (os.geteuid(), os.getegid()) if os.geteuid() else (top.st_uid, top.st_gid)
        self._hidden = {it.st_ino for it in map(lstat, sandbox.hidden) if it and it.st_dev == top.st_dev}
        self._recent = time.time_ns() - _TICK_NANOSECONDS

    def walk(self) -> WorkspaceListing:
        listing, waiting = WorkspaceListing(), [self._source]
        while waiting:
            waiting += reversed(self._list(listing, waiting.pop()))
            if listing.names > MAX_NAMES:
                return WorkspaceListing(obstacle=f"it has over {MAX_NAMES:,} files")
        return listing

    def _list(self, listing: WorkspaceListing, folder: bytes) -> list[bytes]:
        """List one directory, and return its subdirectories."""
        listing.obstacle = listing.obstacle or self._obstacle(folder)
        place, (uid, gid), is_judged = self._top + folder[len(self._source) :], self._owner, self._is_judged
        inside, outside = place + b"/", folder + b"/"
        children, subfolders = [], []
        for name, found in tree.named_listing(folder):
            path, real, mode, ctime = inside + name, outside + name, found.st_mode, found.st_ctime_ns
            if stat.S_ISREG(mode):
                listing.size += found.st_size
                if found.st_nlink > 1:
                    listing.linked.append((found.st_ino, path))
                if ctime > self._recent or (is_judged and is_judged(path)):
                    listing.copied.add(path)
            elif stat.S_ISDIR(mode) and found.st_ino not in self._hidden:
                subfolders.append(real)
            elif not (stat.S_ISLNK(mode) or stat.S_ISFIFO(mode)):
                listing.left_out.add(path)
                continue
            if mode & _SET_ID or found.st_uid != uid or found.st_gid != gid:
                listing.copied.add(path)
            children.append(LowerFile(unread_state(path, found, True, real), found.st_ino, ctime))
        listing.children[place] = children
        listing.names += len(children)
        return subfolders

    def _obstacle(self, folder: bytes) -> str | None:
        found, problem = os.lstat(folder), None
        with suppress(OSError):
            if any(name.startswith("system.posix_acl") for name in os.listxattr(folder)):
                problem = "has an access control list"
        if found.st_dev != self._device:
            problem = "is on another file system"
        elif (found.st_uid, found.st_gid) != self._owner and found.st_mode & _OPEN_TO_ALL != _OPEN_TO_ALL:
            problem = "is a private folder of another user or group"
        return problem and f"{printable(folder)} {problem}"
