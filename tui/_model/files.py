"""The tree of files, at any moment of a run."""

import sys
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice

from tracewake.policy import Violation
from tracewake.records import Event, Record
from tracewake.records._files.history import FileChange, WorkspaceHistory
from tracewake.records._format.model import FileKind

ROOT = b""
"""Above the workspace's own files, and the folders outside it in which something was changed."""
_NEVER = sys.maxsize
_NOT_FILES = (b"/dev/", b"/proc/", b"/sys/")


class FileStatus(StrEnum):
    UNTOUCHED = ""
    READ = "read"
    CREATED = "created"
    CHANGED = "changed"
    WRITABLE = "writable"
    """Opened or mapped for writing, in a way that shows no single write."""
    DELETED = "deleted"


class FileTree:
    def __init__(self, record: Record) -> None:
        self.history = WorkspaceHistory(record)
        self.fed = -1
        """The last event that was taken."""
        self._workspace = record.workspace
        self._children: dict[bytes, list[bytes]] = {ROOT: []}
        # Each of these holds the first event for a name or anything below it.
        self._born: dict[bytes, int] = {}
        self._touched: dict[bytes, int] = {}
        self._violated: dict[bytes, int] = {}
        self._offended: dict[bytes, int] = {}
        """The first violation at just this name."""
        self._names_taken = self._violations_taken = 0
        self._unborn: set[bytes] = set()

    def __len__(self) -> int:
        return len(self._born)

    def feed(self, events: Sequence[Event], last: int, violations: Sequence[Violation]) -> None:
        self.history.feed(events)
        files = self.history.files
        fresh = list(islice(reversed(files), len(files) - self._names_taken))
        self._names_taken = len(files)
        # A kept version can name a file long before the event that makes it.
        self._unborn.update(path for path in fresh if not path.startswith(_NOT_FILES))
        reached = set(fresh)
        for event in events:
            reached.update((event.extra.via or event.path or ROOT, event.target or ROOT))
        for path in sorted(reached & files.keys()):
            file = files[path]
            first_change = file.seqs[0] if file.seqs else _NEVER
            if path in self._unborn and (file.existed or file.seqs):
                self._unborn.discard(path)
                self._add(path, 0 if file.existed else first_change)
            self._spread(self._touched, path, min(first_change, file.first_read or _NEVER))
        for violation in violations[self._violations_taken :]:
            self._violations_taken += 1
            self._spread(self._violated, violation.finding.path, violation.seq)
            self._offended.setdefault(violation.finding.path, violation.seq)
        self.fed = last

    def parent(self, path: bytes) -> bytes:
        folder = path.rpartition(b"/")[0]
        return ROOT if folder == self._workspace else folder

    def above(self, path: bytes) -> Iterator[bytes]:
        while path := self.parent(path):
            yield path

    def is_known(self, path: bytes | None, seq: int) -> bool:
        """It exists once event `seq` has happened, or did before."""
        return path is not None and self._born.get(path, _NEVER) <= seq

    def is_folder(self, path: bytes) -> bool:
        file = self.history.files.get(path)
        return path in self._children or (file is not None and file.kind is FileKind.DIRECTORY)

    def is_touched(self, path: bytes, seq: int) -> bool:
        return self._touched.get(path, _NEVER) <= seq

    def is_violated(self, path: bytes, seq: int, *, or_below: bool) -> bool:
        return (self._violated if or_below else self._offended).get(path, _NEVER) <= seq

    def status(self, path: bytes, seq: int) -> FileStatus:
        file = self.history.files.get(path)
        if file is None:
            return FileStatus.UNTOUCHED
        change = file.last_change(seq + 1)
        if change is FileChange.GONE:
            return FileStatus.DELETED
        if change is not None:
            return (
                FileStatus.CHANGED
                if file.existed or file.changes[0] == FileChange.WRITTEN
                else FileStatus.CREATED
            )
        if file.unseen_writes_from <= seq:
            return FileStatus.WRITABLE
        return FileStatus.READ if (file.first_read or _NEVER) <= seq else FileStatus.UNTOUCHED

    def child(self, folder: bytes, seq: int, direction: int, beyond: bytes | None = None) -> bytes | None:
        """The first or last name known in a folder at `seq`, or the one next to `beyond`."""
        names = self._children.get(folder, [])
        if beyond is None:
            index = 0 if direction > 0 else len(names) - 1
        else:
            index = bisect_left(names, self._order(beyond), key=self._order) + direction
        born = self._born
        places = range(index, len(names) if direction > 0 else -1, direction)
        return next((names[place] for place in places if born[names[place]] <= seq), None)

    def _add(self, path: bytes, born: int) -> None:
        if path == self._workspace or not path.startswith(b"/"):
            return
        new = [name for name in (path, *self.above(path)) if name not in self._born]
        self._spread(self._born, path, born)
        for name in new:
            insort(self._children.setdefault(self.parent(name), []), name, key=self._order)

    def _spread(self, firsts: dict[bytes, int], path: bytes, seq: int) -> None:
        while path and seq < firsts.get(path, _NEVER):
            firsts[path] = seq
            path = self.parent(path)

    def _order(self, path: bytes) -> tuple[bool, bytes]:
        return not path.startswith(self._workspace + b"/"), path
