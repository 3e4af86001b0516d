"""Tracks files by inode, so that a hard link or a rename cannot hide where content came from."""

import os
import time
from operator import attrgetter

from msgspec import Struct, field

from tracewake.tracer._state.files import ResolvedFile

_KEPT = attrgetter("st_mode", "st_uid", "st_size", "st_mtime_ns")
"""What overlayfs preserves when it copies a file up."""
_FREE_VERSIONS = 4
_VERSION_BYTES = 4 << 20
_VERSION_OVERHEAD = 16 << 10
_VERSION_BYTES_PER_SECOND = 16 << 10


class VersionAllowance(Struct, gc=False):
    """Limits how often one file is copied, since a loop that appends to a log would take quadratic time.

    The allowance grows back with time, so that the tool calls of a long session each get their version.
    """

    count: int = 0
    spent: int = 0
    since: float = field(default_factory=time.monotonic)

    def take(self, size: int) -> bool:
        self.count += 1
        if self.count > _FREE_VERSIONS:
            allowed = _VERSION_BYTES + _VERSION_BYTES_PER_SECOND * (time.monotonic() - self.since)
            if self.spent + size + _VERSION_OVERHEAD > allowed:
                return False
            self.spent += size + _VERSION_OVERHEAD
        return True


class InodeHistory(Struct, gc=False):
    origins: tuple[bytes, ...]
    """The file's paths before the run. For a file that the run created, the path that was hard-linked."""
    made: bool = False
    emptied: bool = False
    """None of the content from before the run is left."""
    written: bool = False
    linked: bool = False
    moved: bool = False
    later_versions: VersionAllowance | None = None
    placeholder: int | None = None
    """The number of the event at which a nested sandbox created the file, possibly as a mount point."""
    removed_ctime: int | None = None
    """The file's ctime just before its last link was removed."""


class InodeTracker:
    """Holds a history for each file that the run created, changed, linked or renamed."""

    def __init__(self, copies_up: bool = False) -> None:
        """With `copies_up`, files may be on overlayfs, where the first change can give one a new inode."""
        self.copies_up = copies_up
        self._known: dict[tuple[int, int], InodeHistory] = {}
        self._by_name: dict[bytes, InodeHistory] = {}
        """With `copies_up`, the present names of the files that have a history. An inode number can
        also change much later, when the kernel drops the file from its cache.
        """

    def is_same(self, file: ResolvedFile, now: os.stat_result | None) -> bool:
        """Whether `now` is the stat of `file`, after a link or a rename that may have copied it up."""
        if file.is_same(now):
            return True
        if not self.copies_up or file.stat is None or now is None or _KEPT(file.stat) != _KEPT(now):
            return False
        self._known[now.st_dev, now.st_ino] = self.of(file)
        return True

    def named(self, file: ResolvedFile) -> InodeHistory | None:
        """Like `find`, but also knows a file whose inode number has changed. `find` then knows it too."""
        if (
            (history := self.find(file.stat)) is None
            and (history := self._by_name.get(file.path))
            and file.stat
        ):
            self._known[file.stat.st_dev, file.stat.st_ino] = history
        return history

    def find(self, stat: os.stat_result | None) -> InodeHistory | None:
        if stat is None or (history := self._known.get((stat.st_dev, stat.st_ino))) is None:
            return None
        # In host mode, an untraced program's new file can reuse the inode number of a removed one.
        removed_at = history.removed_ctime
        is_reused = removed_at is not None and stat.st_nlink and stat.st_ctime_ns > removed_at
        return None if is_reused else history

    def of(self, file: ResolvedFile) -> InodeHistory:
        """Return a file's history. An unknown file is taken to have had its present path before the run."""
        assert file.stat is not None
        history = self.named(file) or InodeHistory((file.path,))
        self._known[file.stat.st_dev, file.stat.st_ino] = history
        if self.copies_up and not history.made:
            self._by_name.setdefault(file.path, history)
        return history

    def made(self, stat: os.stat_result, path: bytes | None = None) -> None:
        """Note a new file, replacing the history of any earlier file with the same inode number.

        Give the `path` of a directory, since on overlayfs even a new one can change its inode number.
        """
        history = InodeHistory((), made=True, emptied=True, written=True)
        self._known[stat.st_dev, stat.st_ino] = history
        if self.copies_up and path:
            self._by_name[path] = history

    def forget(self) -> None:
        """Drop all histories, so that every file counts as having had its present path before the run."""
        self._known.clear()
        self._by_name.clear()

    def found_linked(self, file: ResolvedFile) -> None:
        """Note one path of a file that had several hard links before the run."""
        history = self.of(file)
        history.origins = tuple(sorted({*history.origins, file.path}))
        history.linked = len(history.origins) > 1

    def linked(self, source: ResolvedFile, target: bytes) -> None:
        history = self.of(source)
        if self.copies_up and not history.made:
            self._by_name[target] = history
        history.linked = True
        if history.made and not history.origins and source.stat and source.stat.st_nlink:
            history.origins = (source.path,)

    def renamed(self, source: ResolvedFile, target: bytes) -> None:
        history = self.of(source)
        history.moved = True
        if self._by_name.get(source.path) is history:
            del self._by_name[source.path]
        if self.copies_up:
            self._by_name[target] = history
        if history.made and history.origins == (source.path,):
            history.origins = (target,)

    def removed(self, file: ResolvedFile) -> None:
        if self.copies_up and file.is_file and file.stat and file.stat.st_nlink == 1:
            self.of(file)  # An open fd must not get the history of the next file that has this name.
        self._by_name.pop(file.path, None)
        history = self.find(file.stat)
        if history and file.stat and file.stat.st_nlink == 1:
            history.removed_ctime = file.stat.st_ctime_ns
        if history and history.made and history.origins == (file.path,):
            history.origins = ()
