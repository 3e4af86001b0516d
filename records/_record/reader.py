"""Opens a record, whether it is finished, growing, interrupted or damaged."""

import hashlib
import json
import os
import sys
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tracewake.records._errors import RecordError
from tracewake.records._format import layout, model
from tracewake.records._format.events import Event
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import ContentStatus, FileState, Mark, MarkKind, RecordHeader
from tracewake.records._storage.store import DirectoryStore, RecordStore, read_whole
from tracewake.records._storage.stray_files import line_end_cause
from tracewake.records._storage.stream import StreamReader
from tracewake.records._support.remote import local_path
from tracewake.records._support.text import encode

T = TypeVar("T")


def open_record(path: str | os.PathLike[str]) -> "Record":
    """Open a record's folder or pack, by path or URL. Raises RecordError only if its header is unreadable."""
    location = local_path(path)
    store = open_store(location)
    try:
        return Record(location, store)
    except RecordError as error:
        raise RecordError(f"cannot open the record {location}: {error}") from error


def open_store(location: Path) -> RecordStore:
    try:
        if os.path.isdir(location):
            return DirectoryStore(location)
        if not os.path.exists(location):
            raise RecordError("there is no such file or folder")
        from tracewake.records._record.pack import PackStore

        return PackStore(location)
    except RecordError as error:
        raise RecordError(f"cannot open the record {location}: {error}") from error


class Record:
    """The facts of one run. Get one from `open_record`.

    `path`, `events`, `event`, `finished`, `exit_code` and `refresh` are public. The other members
    mirror the stored format, and serve the rest of Tracewake.
    """

    def __init__(self, path: Path, store: RecordStore) -> None:
        self.path = path
        self.store = store
        self.header = _read_header(store)
        self.workspace = encode(self.header.workspace)
        self.growing = True
        """True while a writer holds the lock. If neither growing nor `finished`, the run was interrupted."""
        self._end: model.RecordEnd | None = None
        self._end_damage: str | None = None
        self.events = StreamReader(store, StreamName.EVENTS.value, Event)
        self.journal = StreamReader(store, StreamName.JOURNAL.value, model.JournalEntry)
        self.output = StreamReader(store, StreamName.OUTPUT.value, model.OutputChunk)
        self.marks = StreamReader(store, StreamName.MARKS.value, Mark, keep=True)
        self.versions = StreamReader(store, StreamName.VERSIONS.value, model.FileVersion)
        self.first_inventory = StreamReader(store, StreamName.FIRST_INVENTORY.value, FileState)
        self.last_inventory = StreamReader(store, StreamName.LAST_INVENTORY.value, FileState)
        details = self.journal, self.output, self.marks, self.versions
        inventories = self.first_inventory, self.last_inventory
        # Refresh events first: whatever an event refers to is written before it, so a later read finds it.
        self.streams: tuple[StreamReader[Any], ...] = (self.events, *details, *inventories)
        self.refresh()

    def refresh(self) -> None:
        """Read whatever was appended to the record since the last call."""
        if not self.growing:
            return
        # Test the lock first: if it is free, the reads below see the final content.
        growing = is_being_written(self.path)
        for stream in self.streams:
            stream.refresh()
        if not growing:
            try:
                self._end = _read_document(self.store, layout.END, model.RecordEnd)
            except RecordError as error:
                self._end_damage = str(error)
        self.growing = growing

    @property
    def finished(self) -> bool:
        """True if the observer traced the run to its end, and the record was closed."""
        last = self.marks.get(len(self.marks) - 1)
        return self._end is not None and last is not None and last.kind is MarkKind.FINISHED

    @property
    def exit_code(self) -> int | None:
        """The exit code of the last step that the harness did not run, or None if that step never ended."""
        steps = [step for step in self.steps() if step.duty is None]
        ends = {mark.step: mark.exit_code for mark in self.marks if mark.kind is MarkKind.STEP_ENDED}
        return ends.get(steps[-1].step) if steps else None

    @property
    def in_place(self) -> bool:
        """True in host mode, where other programs could change the run's files."""
        return self.header.isolation.mode == "host"

    @property
    def is_attached(self) -> bool:
        """True if the observer joined somebody else's container."""
        return self.header.isolation.mode == model.ATTACHED_MODE

    @property
    def shares_files(self) -> bool:
        """True if untraced processes could change the run's files. The inventories then only stat them."""
        return self.in_place or self.is_attached

    @property
    def changed_outside(self) -> tuple[bytes, ...]:
        """The paths in an overlay workspace that the run used, and that somebody else changed meanwhile."""
        last = self.marks.get(len(self.marks) - 1)
        return last.untraced.changed if last and last.untraced and not self.shares_files else ()

    @property
    def inventoried(self) -> tuple[bytes, ...]:
        """The directories that the inventories cover."""
        if imported := self.header.imported:
            return (self.workspace,) if imported.inventoried else ()
        temporary = b"/tmp" if self.header.isolation.as_root else encode(self.header.home)
        return (self.workspace,) if self.shares_files else (self.workspace, temporary)

    def event(self, seq: int) -> Event | None:
        """Return the event with this number, counted from 1, or None if there is none."""
        return self.events.get(seq - 1)

    def steps(self) -> list[Mark]:
        """Return the mark that starts each step, which holds its command."""
        return [mark for mark in self.marks if mark.kind is MarkKind.STEP_STARTED]

    def policy_source(self) -> bytes:
        """Return the stored policy.json. Raises RecordError if it is missing or unreadable."""
        source = read_whole(self.store, layout.POLICY, layout.MAX_DOCUMENT_BYTES)
        if source is None:
            raise RecordError(f"the record {self.path} has no {layout.POLICY}")
        return source

    def has_policy(self, source: bytes) -> bool:
        """Whether the stored policy.json is exactly `source`."""
        try:
            return self.policy_source() == source
        except RecordError:
            return False

    def content(self, file: FileState) -> bytes | ContentStatus:
        """Return the file's bytes (redacted if it held a secret), or the reason why the record lacks them.
        Raises RecordError if they do not match their hash.
        """
        if file.keeping is not ContentStatus.KEPT and not file.redacted:
            return file.keeping
        digest = file.redacted or file.digest
        name = layout.content_name(digest or "")
        content = read_whole(self.store, name, layout.MAX_CONTENT_BYTES) if digest else None
        if content is None:
            return ContentStatus.DETACHED
        if hashlib.sha256(content).hexdigest() != digest:
            raise RecordError(f"{name} does not match its hash{line_end_cause(content, digest or '')}")
        return content

    def damage(self) -> list[str]:
        """List the damage found so far. A stream's chunk is checked only when it is first read."""
        found = [self._end_damage] if self._end_damage else []
        for stream in self.streams:
            if stream.damage:
                found.append(stream.damage)
            elif self._end and self._end.counts.get(stream.name) != len(stream):
                expected = self._end.counts.get(stream.name, "none")
                found.append(f"{stream.name} ends after item {len(stream):,}, and should hold {expected}")
            elif self._end and stream.unread_bytes:
                found.append(f"{stream.name} has {stream.unread_bytes:,} stray bytes at its end")
        return found


def _read_header(store: RecordStore) -> RecordHeader:
    fields = _read_document(store, layout.HEADER, dict[str, Any])
    if fields is None:
        names = islice(store.names(), 100)
        inner = [it for it in names if it.endswith("/") and store.size(it + layout.HEADER)]
        advice = f"; name the record inside it, such as {min(inner)!r:.100}" if inner else ""
        raise RecordError(f"it has no {layout.HEADER}{advice}")
    if fields.get("format") != model.FORMAT:
        raise RecordError(f"{layout.HEADER} is not the header of a Tracewake record")
    if (version := fields.get("version")) not in (model.VERSION, model.ROOT_VERSION):
        problem = (
            f"its format version is {version!r:.20}, and this Tracewake reads up to {model.ROOT_VERSION}"
        )
        raise RecordError(f"{problem}; upgrade Tracewake")
    try:
        return msgspec.convert(fields, RecordHeader)
    except ValueError as error:
        raise RecordError(f"{layout.HEADER} is damaged: {error}") from error


def _read_document(store: RecordStore, name: str, kind: type[T]) -> T | None:
    source = read_whole(store, name, layout.MAX_DOCUMENT_BYTES)
    try:
        return None if source is None else msgspec.convert(json.loads(source), kind)
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{name} is damaged: {error}") from error


def is_being_written(path: Path) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
