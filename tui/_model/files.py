"""The tree of files, at any moment of a run."""

import sys
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice

from tracewake.policy import Violation
from tracewake.records import Event, Record
from tracewake.records._files.history import FileChange, WorkspaceHistory
from tracewake.records._format.events import KERNEL_FILESYSTEMS
from tracewake.records._format.model import FileKind

ROOT = b""
"""The tree's root. It holds the workspace's files, and outside directories in which a file changed."""
_NEVER = sys.maxsize


class FileStatus(StrEnum):
    UNTOUCHED = ""
    READ = "read"
    CREATED = "created"
    CHANGED = "changed"
    WRITABLE = "writable"
    """Opened or mapped for writing, where the individual writes are not recorded."""
    DELETED = "deleted"


class FileTree:
    def __init__(self, record: Record) -> None:
        self.history = WorkspaceHistory(record)
        self.fed = -1
        """The number of the last event passed to `feed`."""
        self._workspace = record.workspace
        self._children: dict[bytes, list[bytes]] = {ROOT: []}
        # For each path, the first event that created, touched or violated it or anything below it.
        self._created: dict[bytes, int] = {}
        self._touched: dict[bytes, int] = {}
        self._violated: dict[bytes, int] = {}
        self._violated_exactly: dict[bytes, int] = {}
        """For each path, the first violation at exactly that path."""
        self._names_taken = self._violations_taken = 0
        self._not_yet_created: set[bytes] = set()

    def __len__(self) -> int:
        return len(self._created)

    def feed(self, events: Sequence[Event], last: int, violations: Sequence[Violation]) -> None:
        self.history.feed(events)
        files = self.history.files
        fresh = list(islice(reversed(files), len(files) - self._names_taken))
        self._names_taken = len(files)
        # A stored version can name a file long before the event that creates the file.
        self._not_yet_created.update(path for path in fresh if not path.startswith(KERNEL_FILESYSTEMS))
        reached = set(fresh)
        for event in events:
            reached.update((event.extra.via or event.path or ROOT, event.target or ROOT))
        for path in sorted(reached & files.keys()):
            file = files[path]
            first_change = file.seqs[0] if file.seqs else _NEVER
            if path in self._not_yet_created and (file.existed or file.seqs):
                self._not_yet_created.discard(path)
                self._add(path, 0 if file.existed else first_change)
            self._set_with_parents(self._touched, path, min(first_change, file.first_read or _NEVER))
        for violation in violations[self._violations_taken :]:
            self._violations_taken += 1
            self._set_with_parents(self._violated, violation.finding.path, violation.seq)
            self._violated_exactly.setdefault(violation.finding.path, violation.seq)
        self.fed = last

    def parent(self, path: bytes) -> bytes:
        folder = path.rpartition(b"/")[0]
        return ROOT if folder == self._workspace else folder

    def above(self, path: bytes) -> Iterator[bytes]:
        while path := self.parent(path):
            yield path

    def is_known(self, path: bytes | None, seq: int) -> bool:
        """Whether the path exists after event `seq`, or existed at any time before."""
        return path is not None and self._created.get(path, _NEVER) <= seq

    def is_folder(self, path: bytes) -> bool:
        file = self.history.files.get(path)
        return path in self._children or (file is not None and file.kind is FileKind.DIRECTORY)

    def is_touched(self, path: bytes, seq: int) -> bool:
        return self._touched.get(path, _NEVER) <= seq

    def is_violated(self, path: bytes, seq: int, *, or_below: bool) -> bool:
        return (self._violated if or_below else self._violated_exactly).get(path, _NEVER) <= seq

    def status(self, path: bytes, seq: int) -> FileStatus:
        file = self.history.files.get(path)
        if file is None:
            return FileStatus.UNTOUCHED
        change = file.last_change(seq + 1)
        if change is FileChange.GONE:
            return FileStatus.DELETED
        if change is not None:
            existed = file.existed or file.changes[0] == FileChange.WRITTEN
            return FileStatus.CHANGED if existed else FileStatus.CREATED
        if file.unseen_writes_from <= seq:
            return FileStatus.WRITABLE
        return FileStatus.READ if (file.first_read or _NEVER) <= seq else FileStatus.UNTOUCHED

    def child(self, folder: bytes, seq: int, direction: int, beyond: bytes | None = None) -> bytes | None:
        """The folder's first or last child known at `seq`, or else the sibling next to `beyond`."""
        names = self._children.get(folder, [])
        if beyond is None:
            index = 0 if direction > 0 else len(names) - 1
        else:
            index = bisect_left(names, self._order(beyond), key=self._order) + direction
        created = self._created
        places = range(index, len(names) if direction > 0 else -1, direction)
        return next((names[place] for place in places if created[names[place]] <= seq), None)

    def _add(self, path: bytes, created: int) -> None:
        if path == self._workspace or not path.startswith(b"/"):
            return
        new = [name for name in (path, *self.above(path)) if name not in self._created]
        self._set_with_parents(self._created, path, created)
        for name in new:
            insort(self._children.setdefault(self.parent(name), []), name, key=self._order)

    def _set_with_parents(self, firsts: dict[bytes, int], path: bytes, seq: int) -> None:
        while path and seq < firsts.get(path, _NEVER):
            firsts[path] = seq
            path = self.parent(path)

    def _order(self, path: bytes) -> tuple[bool, bytes]:
        return not path.startswith(self._workspace + b"/"), path
