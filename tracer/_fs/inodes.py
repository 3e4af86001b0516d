"""Tracks files by inode, so that a hard link or a rename cannot hide where content came from."""

import os
from dataclasses import dataclass

from tracewake.tracer._state.files import ResolvedFile


@dataclass(slots=True)
class InodeHistory:
    origins: tuple[bytes, ...]
    """The file's paths before the run. For a file that the run created, the path that was hard-linked."""
    made: bool = False
    emptied: bool = False
    """None of the content from before the run is left."""
    written: bool = False
    linked: bool = False
    moved: bool = False
    courtesy_versions: int = 0
    placeholder: int | None = None
    """The number of the event at which a nested sandbox created the file, possibly as a mount point."""
    last_seen: int | None = None
    """The file's ctime just before its last link was removed."""


class InodeTracker:
    """Holds a history for each file that the run created, changed, linked or renamed."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], InodeHistory] = {}

    def find(self, stat: os.stat_result | None) -> InodeHistory | None:
        if stat is None or (identity := self._known.get((stat.st_dev, stat.st_ino))) is None:
            return None
        # In host mode, an untraced program's new file can reuse the inode number of a removed one.
        is_reused = identity.last_seen is not None and stat.st_nlink and stat.st_ctime_ns > identity.last_seen
        return None if is_reused else identity

    def of(self, file: ResolvedFile) -> InodeHistory:
        """Return a file's history. An unknown file is taken to have had its present path before the run."""
        assert file.stat is not None
        if (identity := self.find(file.stat)) is None:
            identity = self._known[file.stat.st_dev, file.stat.st_ino] = InodeHistory((file.path,))
        return identity

    def made(self, stat: os.stat_result) -> None:
        """Note a new file, replacing the history of any earlier file with the same inode number."""
        self._known[stat.st_dev, stat.st_ino] = InodeHistory((), made=True, emptied=True, written=True)

    def forget(self) -> None:
        """Drop all histories, so that every file counts as having had its present path before the run."""
        self._known.clear()

    def found_linked(self, file: ResolvedFile) -> None:
        """Note one path of a file that had several hard links before the run."""
        identity = self.of(file)
        identity.origins = tuple(sorted({*identity.origins, file.path}))
        identity.linked = len(identity.origins) > 1

    def linked(self, source: ResolvedFile) -> None:
        identity = self.of(source)
        identity.linked = True
        if identity.made and not identity.origins and source.stat and source.stat.st_nlink:
            identity.origins = (source.path,)

    def renamed(self, source: ResolvedFile, target: bytes) -> None:
        identity = self.of(source)
        identity.moved = True
        if identity.made and identity.origins == (source.path,):
            identity.origins = (target,)

    def removed(self, file: ResolvedFile) -> None:
        identity = self.find(file.stat)
        if identity and file.stat and file.stat.st_nlink == 1:
            identity.last_seen = file.stat.st_ctime_ns
        if identity and identity.made and identity.origins == (file.path,):
            identity.origins = ()
