"""Remembers files by inode, so that no link or rename hides where their content came from."""

import os
from dataclasses import dataclass

from tracewake.tracer._state.files import ResolvedFile


@dataclass(slots=True)
class InodeHistory:
    origins: tuple[bytes, ...]
    """The names that it had before the run. For a file made during it, the name that it was linked from."""
    made: bool = False
    emptied: bool = False
    """Nothing that it held before the run is left."""
    written: bool = False
    linked: bool = False
    moved: bool = False
    courtesy_versions: int = 0
    placeholder: int | None = None
    """The event at which a sandbox of the candidate's made it, perhaps as a mount point."""
    last_seen: int | None = None
    """Its ctime just before it lost its last name."""


class InodeTracker:
    """Only files that were made, changed, linked or renamed have an entry."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], InodeHistory] = {}

    def find(self, stat: os.stat_result | None) -> InodeHistory | None:
        if stat is None or (identity := self._known.get((stat.st_dev, stat.st_ino))) is None:
            return None
        # In a run in place, another program's new file can get the inode's number with no event.
        is_reused = identity.last_seen is not None and stat.st_nlink and stat.st_ctime_ns > identity.last_seen
        return None if is_reused else identity

    def of(self, file: ResolvedFile) -> InodeHistory:
        """A file with no entry was there before the run, under the name that it has now."""
        assert file.stat is not None
        if (identity := self.find(file.stat)) is None:
            identity = self._known[file.stat.st_dev, file.stat.st_ino] = InodeHistory((file.path,))
        return identity

    def made(self, stat: os.stat_result) -> None:
        """This also forgets whichever file had the inode's number before."""
        self._known[stat.st_dev, stat.st_ino] = InodeHistory((), made=True, emptied=True, written=True)

    def forget(self) -> None:
        """From now on every file counts as there before the run, under the name that it has now."""
        self._known.clear()

    def found_linked(self, file: ResolvedFile) -> None:
        """One of several names that a file had before the run."""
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
