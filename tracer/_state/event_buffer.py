"""Numbers events, batches them with the record's other streams, and sends the batches to the recorder."""

import math
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from tracewake.records import Event, Operation
from tracewake.records._format.events import NO_EXTRA, Extra
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import Mark, MarkKind
from tracewake.records._support.text import printable
from tracewake.tracer._ipc.messages import RecordBatch, ReportedEntry
from tracewake.tracer._state.tasks import TracedProcess

OBSERVER = TracedProcess(pid=0, step=0, program=b"tracewake")
"""The process named in an event that no tracee caused."""

_EVENTS = StreamName.EVENTS
_BATCH_ITEMS = 4096
_BATCH_BYTES = 2 << 20
_BATCH_STREAM_BYTES = 512 << 10
"""A batch that would pass a disk quota is refused whole, so this limits how much output is then lost."""
_BATCH_CONTENTS = 128
"""Few, so that the recorder can write small files while the observer reads the next ones."""
_BATCH_REPORTS = 16
_DELAY = 0.05
_ARRAY_HEAD = struct.Struct(">BI")
_ARRAY_32 = 0xDD


class EventBuffer:
    def __init__(self, send: Callable[[msgspec.Struct], None]) -> None:
        self.next_seq = 1
        self.due = math.inf
        """When `flush` should next be called, by `time.monotonic`."""
        self.on_event: Callable[[Event], None] | None = None
        self.on_mark: Callable[[Mark], None] | None = None
        self.stored_bytes = 0
        """An estimate of the record's size so far."""
        self._send = send
        self._listeners: dict[Operation, list[Callable[[Event], None]]] = {it: [] for it in Operation}
        self._started = time.monotonic_ns()
        self._encoder = msgspec.msgpack.Encoder()
        # Events are sent last, so that a reader who sees an event also finds what it refers to.
        order = sorted(StreamName, key=lambda name: name is StreamName.EVENTS)
        self._buffers = {name: bytearray() for name in order}
        self._counts = dict.fromkeys(order, 0)
        self._contents: list[bytes] = []
        self._content_bytes = 0
        self._reports: list[ReportedEntry] = []

    def listen(self, listener: Callable[[Event], None], operations: Iterable[Operation] = Operation) -> None:
        """Unlike `on_event`, a listener never pauses the run, but it may add events."""
        for operation in operations:
            self._listeners[operation].append(listener)

    @property
    def micros(self) -> int:
        return (time.monotonic_ns() - self._started) // 1000

    def event(
        self,
        process: TracedProcess,
        call: str,
        operation: Operation,
        path: bytes | None = None,
        errno: str | None = None,
        named: bytes | None = None,
        target: bytes | None = None,
        count: int | None = None,
        extra: Extra = NO_EXTRA,
    ) -> Event:
        seq, micros = self.next_seq, (time.monotonic_ns() - self._started) // 1000
        step, pid, program = process.step, process.pid, process.program
        fields = seq, micros, step, pid, program, call, operation, path, errno, named, target, count
        event = Event(*fields, extra)
        self.next_seq = seq + 1
        # A stored empty `extra` makes every reader build one, which takes a third of the time to decode.
        self.add(_EVENTS, fields if extra is NO_EXTRA or extra == NO_EXTRA else event)
        if self.on_event:
            self.on_event(event)
        for listener in self._listeners[operation]:
            listener(event)
        return event

    def repeat(self, process: TracedProcess, call: str, seen: Event) -> None:
        """Add an event like an earlier one, for an open or a mapping that has the same result."""
        self.event(process, call, seen.operation, seen.path, seen.errno, seen.named, None, None, seen.extra)

    def draft(self, process: TracedProcess, *fields: Any) -> Event:
        """Return the event that `event` would add with the same arguments, without a time."""
        return Event(self.next_seq, 0, process.step, process.pid, process.program, *fields)

    def gap(self, reason: str, process: TracedProcess = OBSERVER, call: str = "") -> None:
        self.event(process, call, Operation.GAP, extra=Extra(reason=printable(reason)))

    def mark(self, kind: MarkKind, step: int = 0, **fields: Any) -> None:
        self.add_mark(Mark(self.next_seq, self.micros, kind, step, **fields))

    def add_mark(self, mark: Mark) -> None:
        self.add(StreamName.MARKS, mark)
        if self.on_mark:
            self.on_mark(mark)

    def add(self, stream: StreamName, item: msgspec.Struct | tuple[object, ...]) -> None:
        buffer = self._buffers[stream]
        self._encoder.encode_into(item, buffer, -1)
        count = self._counts[stream] = self._counts[stream] + 1
        if count >= _BATCH_ITEMS or len(buffer) >= _BATCH_STREAM_BYTES:
            self.flush()
        elif count == 1:
            self.due = min(self.due, time.monotonic() + _DELAY)

    def add_all(self, stream: StreamName, items: Sequence[msgspec.Struct]) -> None:
        """Like `add` for each item, but several times as fast. An item must be under 16 KiB."""
        count = _BATCH_ITEMS // 2
        for start in range(0, len(items), count):
            batch = items[start : start + count]
            self.stored_bytes += len(packed := self._encoder.encode(batch))
            self.send(RecordBatch([], [(stream, len(batch), packed)]))

    def add_content(self, content: bytes) -> None:
        self._contents.append(content)
        self._content_bytes += len(content)
        self.stored_bytes += len(content)
        if self._content_bytes >= _BATCH_BYTES or len(self._contents) >= _BATCH_CONTENTS:
            self.flush()

    def add_report(self, report: ReportedEntry) -> None:
        self._reports.append(report)
        self.due = min(self.due, time.monotonic() + _DELAY)
        if len(self._reports) >= _BATCH_REPORTS:
            self.flush()

    def flush(self) -> None:
        chunks = [
            (stream, count, _ARRAY_HEAD.pack(_ARRAY_32, count) + self._buffers[stream])
            for stream, count in self._counts.items()
            if count
        ]
        if chunks or self._contents or self._reports:
            self._send(RecordBatch(self._contents, chunks, self._reports))
            self._reports = []
        for stream, _, packed in chunks:
            self.stored_bytes += len(packed)
            self._buffers[stream].clear()
            self._counts[stream] = 0
        self._contents, self._content_bytes, self.due = [], 0, math.inf

    def send(self, message: msgspec.Struct) -> None:
        """Flush and then send a message, so that the recorder gets the earlier events first."""
        self.flush()
        self._send(message)
