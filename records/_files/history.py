"""Reconstructs the state of each file at any event, from the events and the stored file versions."""

import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import partial
from itertools import islice, repeat
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from tracewake.records._format.compact import compact
from tracewake.records._format.events import Event, Operation
from tracewake.records._format.model import ContentStatus, DetailLevel, FileKind, FileState, FileVersion
from tracewake.records._record.reader import Record

_FOREVER = sys.maxsize
_CHANGES_CONTENT = frozenset({Operation.WRITE, Operation.TRUNCATE})
_OPENS_TO_CHANGE = frozenset({Operation.OPEN_WRITE, Operation.TRUNCATE})
_READS = frozenset({Operation.OPEN_READ, Operation.READ, Operation.MAP_READ, Operation.EXECUTE})
_NEEDS_FILE = _OPENS_TO_CHANGE | {Operation.METADATA_WRITE, Operation.REMOVE, Operation.RENAME}
_UNNAMED_FILE = re.compile(rb"/#\d+\Z")
"""The path that the kernel gives to an O_TMPFILE file."""
_MAX_RENAMES = 32
"""How many renames to follow in search of a file's content."""


class FileChange(IntEnum):
    MADE = 0
    """The file was created, empty."""
    ARRIVED = 1
    """A rename or a link created or replaced the file."""
    WRITTEN = 2
    GONE = 3


_CHANGES = tuple(FileChange)
_ARRIVALS = FileChange.MADE, FileChange.ARRIVED


class FileAtEvent(Struct, frozen=True, gc=False):
    """A file just before some event."""

    exists: bool
    file: FileState | None = None
    """The stored version nearest to that event, if there is one."""
    exact: bool = False
    """True if `file` is known to be the exact state at that event."""
    kept_at: int | None = None
    """The event just before which `file` was captured."""


_NO_FILE = FileAtEvent(exists=False)


class FileHistory(Struct, gc=False):
    """The changes and stored versions of one path."""

    path: bytes
    kind: FileKind = FileKind.FILE
    existed: bool = False
    """True if the path existed before the run."""
    first_read: int | None = None
    seqs: "array[int]" = field(default_factory=partial(array, "q"))
    changes: bytearray = field(default_factory=bytearray)
    """The `FileChange` at each of `seqs`."""
    kinds: list[tuple[int, FileKind]] = field(default_factory=list)
    """For each change of kind, the event and the kind before it. `kind` is the latest kind."""
    versions: list[FileVersion] = field(default_factory=list)
    touches: list[Event] = field(default_factory=list)
    """The events that may have changed the path. Of one process's writes in a row, only the first."""
    unseen_writes_from: int = _FOREVER
    """From this event on, writes may have no event: the file is mmapped, or the detail level is `access`."""
    is_changed_outside: bool = False
    """Somebody else changed the file under an overlay, so a version is exact only at its own event."""

    def last_change(self, before: int) -> FileChange | None:
        index = bisect_left(self.seqs, before)
        return _CHANGES[self.changes[index - 1]] if index else None

    @property
    def is_pristine(self) -> bool:
        return self.existed and not self.seqs and self.unseen_writes_from == _FOREVER

    def kind_at(self, seq: int) -> FileKind:
        return next((kind for until, kind in self.kinds if seq <= until), self.kind)

    def exists(self, before: int) -> bool:
        if index := bisect_left(self.seqs, before):
            return self.changes[index - 1] != FileChange.GONE
        if self.is_changed_outside and self.seqs and self.seqs[0] == before and self.changes[0] in _ARRIVALS:
            return any(version.seq == before for version in self.versions)
        if self.touches and self.touches[0].operation in _NEEDS_FILE and self.touches[0].target != self.path:
            return True
        if self.is_changed_outside and any(version.seq <= before for version in self.versions):
            return True
        # A file that no inventory lists existed if a version was captured before its first change.
        first = min(self.seqs[0] if self.seqs else _FOREVER, self.unseen_writes_from)
        return self.existed or (first < _FOREVER and any(version.seq <= first for version in self.versions))

    def at(self, seq: int) -> FileAtEvent:
        """The file as it was just before event `seq`."""
        if not self.exists(seq):
            return _NO_FILE
        index = bisect_left(self.seqs, seq)
        since = self.seqs[index - 1] if index else 0
        until = self.seqs[index] if index < len(self.seqs) else _FOREVER
        if unchanged := [version for version in self.versions if since < version.seq <= until]:
            best = unchanged[0] if len(unchanged) == 1 else self._nearest(unchanged, seq)
            exact = best.seq == seq or max(best.seq, seq) <= self.unseen_writes_from + 1
            return FileAtEvent(True, self._with_content(best.file), exact, best.seq)
        if self.last_change(seq) is FileChange.MADE and seq <= self.unseen_writes_from + 1:
            return FileAtEvent(True, FileState(self.path, self.kind_at(seq)), exact=True, kept_at=since + 1)
        # Prefer a later version, which includes the writes so far, to an earlier one.
        created, removed = self._lifetime(index)
        alive = [version for version in self.versions if created < version.seq <= removed]
        nearest = min(alive, key=lambda version: (version.seq < seq, abs(version.seq - seq)), default=None)
        return FileAtEvent(True, nearest.file, kept_at=nearest.seq) if nearest else FileAtEvent(True)

    def touch(self, event: Event) -> None:
        last = self.touches[-1] if self.touches else None
        if last is None or event.operation is not Operation.WRITE or last.pid != event.pid:
            self.touches.append(event)
            compact(event)

    def touch_at(self, seq: int) -> Event | None:
        index = bisect_left(self.touches, seq, key=attrgetter("seq"))
        return self.touches[index] if index < len(self.touches) and self.touches[index].seq == seq else None

    def mode_at(self, seq: int) -> int | None:
        """The mode just before event `seq`, if a chmod of the file that then had this path tells it."""
        index = bisect_left(self.touches, seq, key=attrgetter("seq"))
        for side, indexes in enumerate((range(index, len(self.touches)), range(index - 1, -1, -1))):
            for event in map(self.touches.__getitem__, indexes):
                if event.extra.modes:
                    return event.extra.modes[side]
                if event.operation in (Operation.REMOVE, Operation.RENAME) or event.target == self.path:
                    break
        return None

    def _nearest(self, versions: list[FileVersion], seq: int) -> FileVersion:
        # Somebody else's edit gets a version only when the run meets it, which earlier events did not.
        return min(versions, key=lambda it: (self.is_changed_outside and it.seq > seq, abs(it.seq - seq)))

    def _with_content(self, file: FileState) -> FileState:
        """Return an equal version whose content is stored, since `file` itself may have only a hash."""
        if len(self.versions) == 1:
            return file
        hashed = [it.file for it in self.versions if it.file.digest]
        # If `file` was not read, the first version with its size and modification time gives its digest.
        first = next((it for it in hashed if it.equals(file)), file)
        stored = (
            it for it in hashed if it.equals(first) and (it.keeping is ContentStatus.KEPT or it.redacted)
        )
        found = next(stored, first)
        return replace(found, mode=file.mode) if file.mode else found

    def _lifetime(self, index: int) -> tuple[int, int]:
        """Return the events between which the file at this path before change `index` existed."""
        created = self.changes.rfind(FileChange.GONE, 0, index)
        removed = self.changes.find(FileChange.GONE, index)
        return self.seqs[created] if created >= 0 else 0, self.seqs[removed] if removed >= 0 else _FOREVER


class WorkspaceHistory:
    """The history of every path that was in the workspace or was changed. Feed it the events in order."""

    def __init__(self, record: Record) -> None:
        self.files: dict[bytes, FileHistory] = {}
        self._record = record
        self._writes_are_seen = record.header.detail.includes(DetailLevel.IO)
        self._in_place = record.in_place or not record.inventoried
        self._in_place |= record.header.isolation.as_root  # No inventory lists the system's files.
        self._loaded = {"first": 0, "versions": 0, "last": 0}
        self._linked: dict[bytes, set[bytes]] = {}
        self._renamed_or_chmodded: set[bytes] = set()
        """With both ends of each rename and link. The state of any other path is in its own versions."""

    @classmethod
    def of(cls, record: Record) -> "WorkspaceHistory":
        history = cls(record)
        history.feed(record.events)
        return history

    def feed(self, events: Iterable[Event]) -> None:
        """Apply the next events, and any file versions added to the record since the last call."""
        self._load_first_inventory()
        for history in map(self._file, self._record.changed_outside):
            history.is_changed_outside, history.unseen_writes_from = True, 0
        files = self.files
        for event in events:
            # Fast path: most events read a file that has no history.
            extra = event.extra
            if event.operation in _READS and event.path not in files and not (extra.via or extra.modes):
                continue
            if event.errno is None and (path := extra.via or event.path) is not None:
                self._apply_event(event, path)
        self._load_versions()

    def state_at(self, path: bytes, seq: int) -> FileAtEvent:
        """Like `FileHistory.at`, but also uses the file's versions under its other names, and its chmods."""
        own = self.files[path].at(seq)
        if not own.exists or path not in self._renamed_or_chmodded:
            return own
        places = [(self.files[path], seq)]
        for step in (self._earlier_names, self._later_names):
            places += islice(step(*places[0]), _MAX_RENAMES)
        moments = [own, *(history.at(at) for history, at in places[1:])]
        exact = [moment.file for moment in moments if moment.exact and moment.file]
        if not exact:
            return own
        file = max(exact, key=lambda it: (it.digest is not None, it.keeping is ContentStatus.KEPT))
        # A chmod under this name decides. Next comes a version under this name, and then the other names.
        modes = [history.mode_at(at) for history, at in places]
        modes.insert(1, own.file.mode if own.exact and own.file and own.file.mode else None)
        mode = next((it for it in modes if it is not None), exact[0].mode)
        return FileAtEvent(True, replace(file, path=path, mode=mode), exact=True, kept_at=own.kept_at)

    def former_paths(self, path: bytes, seq: int) -> Iterator[bytes]:
        """The paths that the file which has `path` just before event `seq` had earlier, latest first."""
        history = self.files[path]
        for _ in range(_MAX_RENAMES if path in self._renamed_or_chmodded else 0):
            index = bisect_left(history.seqs, seq)
            index = max(history.changes.rfind(it, 0, index) for it in (FileChange.ARRIVED, FileChange.MADE))
            event = history.touch_at(history.seqs[index]) if index >= 0 else None
            if event is None or not (source := self._other_name(history, event)):
                return
            history, seq = source, event.seq
            yield history.path

    def _earlier_names(self, history: FileHistory, seq: int) -> Iterator[tuple[FileHistory, int]]:
        """Follow renames and links backwards, for as long as the file was not written."""
        while (index := bisect_left(history.seqs, seq)) and seq <= history.unseen_writes_from + 1:
            event = history.touch_at(seq := history.seqs[index - 1])
            if not (event and (source := self._other_name(history, event))):
                return
            yield (history := source), seq

    def _later_names(self, history: FileHistory, seq: int) -> Iterator[tuple[FileHistory, int]]:
        """Follow renames forwards, for as long as the file was not written."""
        while (index := bisect_left(history.seqs, seq)) < len(history.seqs):
            event = history.touch_at(history.seqs[index])
            if not event or event.seq > history.unseen_writes_from:
                return
            is_source = event.location == history.path or event.extra.exchange
            if not (is_source and (target := self._other_name(history, event))):
                return
            yield (history := target), (seq := event.seq + 1)

    def _other_name(self, history: FileHistory, event: Event) -> FileHistory | None:
        """The path at the other end of a rename or a link."""
        if event.target is None or event.location is None:
            return None
        return self.files.get(event.location if event.target == history.path else event.target)

    def _load_first_inventory(self) -> None:
        inodes: dict[int, bytes] = {}
        for file in self._record.first_inventory.kept_since(self._loaded["first"]):
            self._loaded["first"] += 1
            self.files[file.path] = FileHistory(file.path, file.kind, True, versions=[FileVersion(1, file)])
            if file.inode is not None:
                self._link(inodes.setdefault(file.inode, file.path), file.path)

    def _load_versions(self) -> None:
        versions = self._record.versions.kept_since(self._loaded["versions"])
        self._loaded["versions"] += self._add_versions(versions)
        if not self._record.growing:
            files = self._record.last_inventory.kept_since(self._loaded["last"])
            self._loaded["last"] += self._add_versions(map(FileVersion, repeat(self.end()), files))

    def _add_versions(self, versions: Iterable[FileVersion]) -> int:
        """Return how many there were."""
        count, last = 0, _FOREVER if self._record.growing else len(self._record.events)
        for version in versions:
            count += 1
            history = self._file(version.file.path)
            history.versions.append(version)
            if version.seq > last + 1:
                # The events before this version are lost, and any of them may have changed the file.
                history.unseen_writes_from = min(history.unseen_writes_from, last)
        return count

    def end(self) -> int:
        """The event just before which the last inventory was taken, even if the events were cut short."""
        marks = self._record.marks
        last = marks.get(len(marks) - 1)
        return max(len(self._record.events) + 1, last.seq if last else 0)

    def _apply_event(self, event: Event, path: bytes) -> None:
        operation = event.operation
        if event.target is not None or event.extra.modes:
            self._renamed_or_chmodded.update(self._linked.get(path, ()), (path, event.target or path))
        if (operation in _OPENS_TO_CHANGE or event.extra.modes) and self._in_place and path not in self.files:
            if _UNNAMED_FILE.search(path):
                return
            self._file(path).existed = True  # Outside the workspace, or made by another program.
        if operation in _READS:
            if (history := self.files.get(path)) and history.first_read is None:
                history.first_read = event.seq
        elif not path.startswith(b"/"):
            return
        elif operation in _CHANGES_CONTENT:
            for history in self._hard_links(path):
                self._add_change(history.path, event, FileChange.WRITTEN)
        elif operation in (Operation.MAP_WRITE, Operation.OPEN_WRITE):
            for history in self._hard_links(path):
                history.touch(event)
                if operation is Operation.MAP_WRITE or not self._writes_are_seen:
                    history.unseen_writes_from = min(history.unseen_writes_from, event.seq)
        elif operation is Operation.METADATA_WRITE:
            for history in self._hard_links(path):
                history.touch(event)
        elif operation is Operation.CREATE:
            self._add_change(path, event, FileChange.MADE, FileKind.FILE)
        elif operation is Operation.BIND:
            self._add_change(path, event, FileChange.MADE, FileKind.SPECIAL)
        elif operation is Operation.MKDIR:
            self._add_change(path, event, FileChange.MADE, FileKind.DIRECTORY)
        elif operation is Operation.SYMLINK:
            self._add_change(path, event, FileChange.MADE, FileKind.SYMLINK)
            link = FileState(path, FileKind.SYMLINK, link=event.extra.text)
            self._add_versions([FileVersion(event.seq + 1, link)])
        elif operation is Operation.REMOVE:
            self._add_change(path, event, FileChange.GONE)
            self._unlink(path, event)
        elif event.target is not None:
            self._apply_rename_or_link(event, path, event.target)

    def _apply_rename_or_link(self, event: Event, path: bytes, target: bytes) -> None:
        if target in self._linked.get(path, (path,)):
            return  # Renaming a file onto another of its own names does nothing.
        source = self.files.get(path) or FileHistory(path)
        if event.operation is Operation.LINK and path not in self.files:
            source.unseen_writes_from = event.seq  # An O_TMPFILE file, whose fd is still open.
        kind = FileKind.DIRECTORY if event.extra.directory else source.kind
        if event.extra.exchange:
            self._add_change(path, event, FileChange.ARRIVED, self._file(target).kind)
        arrived = self._add_change(target, event, FileChange.ARRIVED, kind)
        arrived.unseen_writes_from = min(arrived.unseen_writes_from, source.unseen_writes_from)
        self._unlink(target, event)
        # An unmodified file keeps its initial version under the new name.
        for version in source.versions[:1] if source.is_pristine and not event.extra.exchange else ():
            arrived.versions.append(FileVersion(event.seq + 1, replace(version.file, path=target)))
        if event.operation is Operation.LINK or path in self._linked:
            self._link(path, target)
        if event.operation is Operation.RENAME and not event.extra.exchange:
            self._add_change(path, event, FileChange.GONE)
            self._linked.pop(path, set()).discard(path)

    def _add_change(
        self, path: bytes, event: Event, change: FileChange, kind: FileKind | None = None
    ) -> FileHistory:
        history = self._file(path)
        if change is FileChange.WRITTEN and history.last_change(_FOREVER) is FileChange.GONE:
            return history  # Written through an fd after the path was unlinked.
        if kind is not None and kind is not history.kind:
            history.kinds.append((event.seq, history.kind))
            history.kind = kind
        history.touch(event)
        history.seqs.append(event.seq)
        history.changes.append(change)
        return history

    def _file(self, path: bytes) -> FileHistory:
        if (history := self.files.get(path)) is None:
            history = self.files[path] = FileHistory(path)
        return history

    def _hard_links(self, path: bytes) -> list[FileHistory]:
        if path not in self._linked:
            return [self.files[path]] if path in self.files else []
        return [self.files[name] for name in self._linked[path] if name in self.files]

    def _link(self, path: bytes, target: bytes) -> None:
        names = self._linked.setdefault(path, {path})
        names.add(target)
        self._linked[target] = names

    def _unlink(self, path: bytes, event: Event) -> None:
        """Forget a hard link. An fd may still write through it, changing the other links with no event."""
        others = self._linked.pop(path, set())
        others.discard(path)
        for history in (self.files[name] for name in others if name in self.files):
            history.unseen_writes_from = min(history.unseen_writes_from, event.seq)
