"""What each file was at any moment of a run, worked out from the events and the kept versions."""

import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from msgspec.structs import replace

from tracewake.records._format.events import Event, Operation
from tracewake.records._format.model import ContentStatus, DetailLevel, FileKind, FileState, FileVersion
from tracewake.records._record.reader import Record

_FOREVER = sys.maxsize
_CHANGES_CONTENT = frozenset({Operation.WRITE, Operation.TRUNCATE})
_OPENS_TO_CHANGE = frozenset({Operation.OPEN_WRITE, Operation.TRUNCATE})
_READS = frozenset({Operation.OPEN_READ, Operation.READ, Operation.MAP_READ, Operation.EXECUTE})


class FileChange(IntEnum):
    MADE = 0
    """It came to exist, empty."""
    ARRIVED = 1
    """It came to exist, or was replaced, by a rename or a link."""
    WRITTEN = 2
    GONE = 3


@dataclass(frozen=True, slots=True)
class FileAtEvent:
    """A file just before some event."""

    exists: bool
    file: FileState | None = None
    """The version that was kept nearest to that moment, if any was."""
    exact: bool = False
    """The file is known to have been just that."""
    kept_at: int | None = None
    """The event just before which that version was taken."""


@dataclass(slots=True)
class FileHistory:
    """One name in the file system."""

    path: bytes
    kind: FileKind = FileKind.FILE
    existed: bool = False
    """Before the run."""
    first_read: int | None = None
    seqs: "array[int]" = field(default_factory=lambda: array("q"))
    changes: bytearray = field(default_factory=bytearray)
    """The `FileChange` at each of `seqs`."""
    kinds: list[tuple[int, FileKind]] = field(default_factory=list)
    """What it was until each of these events made it something else. `kind` is what it was last."""
    versions: list[FileVersion] = field(default_factory=list)
    unseen_writes_from: int = _FOREVER
    """From this event on it can change with no event, through a mapping or at `access` detail."""

    def last_change(self, before: int) -> FileChange | None:
        index = bisect_left(self.seqs, before)
        return FileChange(self.changes[index - 1]) if index else None

    @property
    def is_pristine(self) -> bool:
        return self.existed and not self.seqs and self.unseen_writes_from == _FOREVER

    def kind_at(self, seq: int) -> FileKind:
        return next((kind for until, kind in self.kinds if seq <= until), self.kind)

    def exists(self, before: int) -> bool:
        change = self.last_change(before)
        if change is not None:
            return change is not FileChange.GONE
        # If no inventory lists it, a version from before its first change shows it.
        first = min(self.seqs[0] if self.seqs else _FOREVER, self.unseen_writes_from)
        return self.existed or (first < _FOREVER and any(version.seq <= first for version in self.versions))

    def at(self, seq: int) -> FileAtEvent:
        """The file as it was just before event `seq`."""
        if not self.exists(seq):
            return FileAtEvent(exists=False)
        index = bisect_left(self.seqs, seq)
        since = self.seqs[index - 1] if index else 0
        until = self.seqs[index] if index < len(self.seqs) else _FOREVER
        unchanged = [version for version in self.versions if since < version.seq <= until]
        if unchanged:
            best = min(unchanged, key=lambda version: abs(version.seq - seq))
            exact = best.seq == seq or max(best.seq, seq) <= self.unseen_writes_from + 1
            return FileAtEvent(True, self._fullest(best.file), exact, best.seq)
        if self.last_change(seq) is FileChange.MADE and seq <= self.unseen_writes_from + 1:
            return FileAtEvent(True, FileState(self.path, self.kind_at(seq)), exact=True, kept_at=since + 1)
        # A later version has at least what was written so far; an earlier one is the last resort.
        born, died = self._life(index)
        alive = [version for version in self.versions if born < version.seq <= died]
        nearest = min(alive, key=lambda version: (version.seq < seq, abs(version.seq - seq)), default=None)
        return FileAtEvent(True, nearest.file, kept_at=nearest.seq) if nearest else FileAtEvent(True)

    def _fullest(self, file: FileState) -> FileState:
        """A content that was only hashed at one moment may have been kept at another."""
        same = [
            version.file for version in self.versions if version.file.digest and version.file.equals(file)
        ]
        return next(
            (kept for kept in same if kept.keeping is ContentStatus.KEPT or kept.redacted),
            same[0] if same else file,
        )

    def _life(self, index: int) -> tuple[int, int]:
        """The events between which this name stood for the file that it did before change `index`."""
        born = self.changes.rfind(FileChange.GONE, 0, index)
        died = self.changes.find(FileChange.GONE, index)
        return self.seqs[born] if born >= 0 else 0, self.seqs[died] if died >= 0 else _FOREVER


class WorkspaceHistory:
    """Every name that was in the workspace, or that the candidate changed. Feed it the events in order."""

    def __init__(self, record: Record) -> None:
        self.files: dict[bytes, FileHistory] = {}
        self._record = record
        self._writes_are_seen = record.header.detail.includes(DetailLevel.IO)
        self._in_place = record.in_place or not record.inventoried
        self._taken = {"first": 0, "versions": 0, "last": 0}
        self._linked: dict[bytes, set[bytes]] = {}

    @classmethod
    def of(cls, record: Record) -> "WorkspaceHistory":
        history = cls(record)
        history.feed(record.events)
        return history

    def feed(self, events: Iterable[Event]) -> None:
        """Take the next events, and whatever versions the record has gained."""
        self._take_first_inventory()
        for event in events:
            if event.location is not None and event.errno is None:
                self._take(event, event.location)
        self._take_versions()

    def _take_first_inventory(self) -> None:
        inodes: dict[int, bytes] = {}
        for batch in self._record.first_inventory.batches(self._taken["first"]):
            self._taken["first"] += len(batch)
            for file in batch:
                self.files[file.path] = FileHistory(
                    file.path, file.kind, True, versions=[FileVersion(1, file)]
                )
                if file.inode is not None:
                    self._link(inodes.setdefault(file.inode, file.path), file.path)

    def _take_versions(self) -> None:
        for batch in self._record.versions.batches(self._taken["versions"]):
            self._taken["versions"] += len(batch)
            for version in batch:
                self._add_version(version)
        if not self._record.growing:
            for files in self._record.last_inventory.batches(self._taken["last"]):
                self._taken["last"] += len(files)
                for file in files:
                    self._add_version(FileVersion(self._end(), file))

    def _add_version(self, version: FileVersion) -> None:
        history, last = self._file(version.file.path), len(self._record.events)
        history.versions.append(version)
        if version.seq > last + 1 and not self._record.growing:
            # The events that led up to it are lost, and any of them may have changed the file.
            history.unseen_writes_from = min(history.unseen_writes_from, last)

    def _end(self) -> int:
        """The event just before which the last inventory was taken, even if the events were cut short."""
        marks = self._record.marks
        last = marks.get(len(marks) - 1)
        return max(len(self._record.events) + 1, last.seq if last else 0)

    def _take(self, event: Event, path: bytes) -> None:
        operation = event.operation
        if operation in _OPENS_TO_CHANGE and self._in_place and path not in self.files:
            self._file(path).existed = True  # Outside the workspace, or made by another program.
        if operation in _READS:
            if (history := self.files.get(path)) and history.first_read is None:
                history.first_read = event.seq
        elif not path.startswith(b"/"):
            return
        elif operation in _CHANGES_CONTENT:
            for history in self._names(path):
                self._note(history.path, event, FileChange.WRITTEN)
        elif operation is Operation.MAP_WRITE or (
            operation is Operation.OPEN_WRITE and not self._writes_are_seen
        ):
            for history in self._names(path):
                history.unseen_writes_from = min(history.unseen_writes_from, event.seq)
        elif operation is Operation.CREATE:
            self._note(path, event, FileChange.MADE, FileKind.FILE)
        elif operation is Operation.BIND:
            self._note(path, event, FileChange.MADE, FileKind.SPECIAL)
        elif operation is Operation.MKDIR:
            self._note(path, event, FileChange.MADE, FileKind.DIRECTORY)
        elif operation is Operation.SYMLINK:
            self._note(path, event, FileChange.MADE, FileKind.SYMLINK)
            link = FileState(path, FileKind.SYMLINK, link=event.extra.text)
            self._add_version(FileVersion(event.seq + 1, link))
        elif operation is Operation.REMOVE:
            self._note(path, event, FileChange.GONE)
            self._unlink(path, event)
        elif event.target is not None:
            self._take_new_name(event, path, event.target)

    def _take_new_name(self, event: Event, path: bytes, target: bytes) -> None:
        if target in self._linked.get(path, (path,)):
            return  # Renaming a file onto another of its own names does nothing.
        source = self.files.get(path) or FileHistory(path)
        if event.operation is Operation.LINK and path not in self.files:
            source.unseen_writes_from = event.seq  # An unnamed file, whose descriptor is still open.
        kind = FileKind.DIRECTORY if event.extra.directory else source.kind
        if event.extra.exchange:
            self._note(path, event, FileChange.ARRIVED, self._file(target).kind)
        arrived = self._note(target, event, FileChange.ARRIVED, kind)
        arrived.unseen_writes_from = min(arrived.unseen_writes_from, source.unseen_writes_from)
        self._unlink(target, event)
        # A file that still is as it was before the run brings that version along.
        for version in source.versions[:1] if source.is_pristine and not event.extra.exchange else ():
            arrived.versions.append(FileVersion(event.seq + 1, replace(version.file, path=target)))
        if event.operation is Operation.LINK or path in self._linked:
            self._link(path, target)
        if event.operation is Operation.RENAME and not event.extra.exchange:
            self._note(path, event, FileChange.GONE)
            self._linked.pop(path, set()).discard(path)

    def _note(
        self, path: bytes, event: Event, change: FileChange, kind: FileKind | None = None
    ) -> FileHistory:
        history = self._file(path)
        if change is FileChange.WRITTEN and history.last_change(_FOREVER) is FileChange.GONE:
            return history  # Written through a descriptor, after the name was removed.
        if kind is not None and kind is not history.kind:
            history.kinds.append((event.seq, history.kind))
            history.kind = kind
        history.seqs.append(event.seq)
        history.changes.append(change)
        return history

    def _file(self, path: bytes) -> FileHistory:
        if path not in self.files:
            self.files[path] = FileHistory(path)
        return self.files[path]

    def _names(self, path: bytes) -> list[FileHistory]:
        return [self.files[name] for name in self._linked.get(path, (path,)) if name in self.files]

    def _link(self, path: bytes, target: bytes) -> None:
        names = self._linked.setdefault(path, {path})
        names.add(target)
        self._linked[target] = names

    def _unlink(self, path: bytes, event: Event) -> None:
        """A descriptor may outlive the name, and its writes then name none of the links that are left."""
        others = self._linked.pop(path, set())
        others.discard(path)
        for history in (self.files[name] for name in others if name in self.files):
            history.unseen_writes_from = min(history.unseen_writes_from, event.seq)
