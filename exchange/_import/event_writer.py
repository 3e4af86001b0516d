"""Numbers an import's events, and writes them to the record in chunks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tracewake.exchange._import.limits import SourceError
from tracewake.policy import Policy
from tracewake.records import Event, Operation
from tracewake.records._chain.entries import EntryOrigin
from tracewake.records._format import model
from tracewake.records._format.events import NO_EXTRA, Extra, LogPosition
from tracewake.records._format.layout import HEADER, MAX_DOCUMENT_BYTES, StreamName
from tracewake.records._format.model import DetailLevel, ImportInfo, RecordHeader
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support.data_dir import new_run_id
from tracewake.records._support.text import decode, printable

MAX_GAPS = 1000
"""The most distinct gaps that are recorded. One is enough to make the evidence invalid."""
_CHUNK_ITEMS = 4096
_CHUNK_BYTES = 2 << 20


@dataclass(slots=True, eq=False)
class EventProcess:
    pid: int
    program: bytes


NO_PROCESS = EventProcess(0, b"tracewake")


class EventWriter:
    def __init__(self, writer: RecordWriter) -> None:
        self.writer = writer
        self.next_seq = 1
        self.step = 0
        self.micros = 0
        self._gaps: set[str] = set()
        self._encoder = msgspec.msgpack.Encoder()
        self._items: dict[StreamName, list[msgspec.Raw]] = {name: [] for name in StreamName}
        self._bytes = 0

    def advance(self, micros: int) -> None:
        """Move the record's time forward to `micros`. A log's clock may run backwards; a record's may not."""
        self.micros = max(self.micros, min(micros, 2**62))

    def event(
        self,
        actor: EventProcess,
        source: LogPosition | None,
        call: str,
        operation: Operation,
        path: bytes | None = None,
        extra: Extra = NO_EXTRA,
        **fields: Any,
    ) -> None:
        head = self.next_seq, self.micros, self.step, actor.pid, actor.program, call, operation, path
        self.add(StreamName.EVENTS, Event(*head, extra=extra, source=source, **fields))
        self.next_seq += 1

    def gap(
        self, reason: str, source: LogPosition | None, actor: EventProcess = NO_PROCESS, call: str = ""
    ) -> None:
        """Write a gap event, unless one with the same reason has already been written."""
        if reason not in self._gaps and len(self._gaps) < MAX_GAPS:
            self._gaps.add(reason)
            text = f"{reason} ({decode(source.file)}, line {source.line})" if source else reason
            self.event(actor, source, call, Operation.GAP, extra=Extra(reason=printable(text)))

    def has_gap(self, text: str) -> bool:
        return any(text in reason for reason in self._gaps)

    def mark(self, kind: model.MarkKind, argv: tuple[bytes, ...] = (), exit_code: int | None = None) -> None:
        self.flush()
        mark = model.Mark(self.next_seq, self.micros, kind, self.step, argv, exit_code)
        self.writer.append(StreamName.MARKS, [mark])

    def start_step(self, argv: tuple[bytes, ...]) -> None:
        self.step += 1
        self.mark(model.MarkKind.STEP_STARTED, argv)

    def add(self, stream: StreamName, item: msgspec.Struct) -> None:
        packed = self._encoder.encode(item)
        self._items[stream].append(msgspec.Raw(packed))
        self._bytes += len(packed)
        if len(self._items[stream]) >= _CHUNK_ITEMS or self._bytes >= _CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        # Events go last, so that a reader who sees one also finds whatever it refers to.
        for stream in sorted(StreamName, key=lambda name: name is StreamName.EVENTS):
            if items := self._items[stream]:
                self.writer.append_packed(stream, self._encoder.encode(items), len(items))
                items.clear()
        self._bytes = 0


def header_for(
    imported: ImportInfo, title: str, started: int | None, workspace: bytes, home: bytes, detail: DetailLevel
) -> RecordHeader:
    """Build the header. `started` is in microseconds since 1970; without it, the import's time is used."""
    moment = datetime.now(UTC)
    if started is not None:
        with suppress(OverflowError, ValueError, OSError):
            moment = datetime.fromtimestamp(started / 1e6, UTC)
    return RecordHeader(
        run_id=new_run_id(),
        started=moment.isoformat(timespec="seconds"),
        title=printable(f"{title} (imported)"),
        workspace=decode(workspace),
        home=decode(home),
        detail=detail,
        isolation=model.IsolationInfo(mode="none", observer_reachable=True),
        imported=imported,
    )


@contextmanager
def recording(out: Path, header: RecordHeader, policy: Policy) -> Iterator[EventWriter]:
    """Create a record and seal it after the block. A failure removes it, and any directories made for it."""
    new_folders = [folder for folder in out.absolute().parents if not folder.exists()]
    writer = None
    try:
        writer = RecordWriter(out, header, policy.source, origin=EntryOrigin.IMPORTED)
        if (out / HEADER).stat().st_size > MAX_DOCUMENT_BYTES:
            raise SourceError(f"the names of its files are past the limit of {MAX_DOCUMENT_BYTES:,} bytes")
        sink = EventWriter(writer)
        yield sink
        sink.mark(model.MarkKind.FINISHED)
        writer.finish()
    except BaseException:
        if writer:
            writer.discard()
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        raise
