"""Stores what the observer reports, on a thread of its own, and closes the record however the run ends."""

import queue
import threading
from contextlib import suppress

import msgspec

from tracewake.records import Event, Operation, RecordError
from tracewake.records._format.events import Extra
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import Mark, MarkKind
from tracewake.records._record.run_control import is_paused
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import printable, size
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.messages import ObserverReply
from tracewake.tracer._ipc.tree_transfer import EntryData, EntryHeader, TreeEnd
from tracewake.tracer._recorder.connection import ObserverConnection
from tracewake.tracer._recorder.session import SessionCallbacks

_marks = msgspec.msgpack.Decoder(list[Mark])


class BatchReceiver:
    def __init__(
        self, link: ObserverConnection, writer: RecordWriter, limit: int, hooks: SessionCallbacks
    ) -> None:
        self.notices: queue.SimpleQueue[ObserverReply] = queue.SimpleQueue()
        self.paused = False
        self._link = link
        self._writer = writer
        self._limit = limit
        self._hooks = hooks
        self._abort_reason: str | None = None
        self._last_events = b"\x90"
        self._thread = threading.Thread(target=self._run, name="tracewake-intake", daemon=True)
        self._thread.start()

    def abort(self, reason: str, *, keep_contents: bool = True) -> None:
        if self._abort_reason is None:
            self._abort_reason = printable(reason)
            self._link.send(protocol.AbortRun(self._abort_reason, keep_contents))

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        last: protocol.RunFinished | protocol.ObserverFailed | None = None
        try:
            last = self._take_reports()
        except EOFError:
            pass
        except Exception as error:
            debug_traceback(error)
            last = protocol.ObserverFailed(
                str(error) if isinstance(error, RecordError) else f"recording failed: {error!r}"
            )
        ending = self._link.close()
        last = last or protocol.ObserverFailed(f"the observer {ending}")
        try:
            self._close_record(last)
        except RecordError as error:
            debug_traceback(error)
            last = last if isinstance(last, protocol.ObserverFailed) else protocol.ObserverFailed(str(error))
        finally:
            self._writer.abandon()
            self.notices.put(last)

    def _take_reports(self) -> protocol.RunFinished | protocol.ObserverFailed:
        while True:
            match report := self._link.channel.receive():
                case protocol.RecordBatch():
                    self._store(report)
                case protocol.CommandOutput():
                    self._hooks.output(report.output)
                case EntryHeader() | EntryData() | TreeEnd():
                    self._hooks.piece(report)
                case protocol.RunFinished() | protocol.ObserverFailed():
                    return report
                case _:
                    self.notices.put(report)

    def _store(self, batch: protocol.RecordBatch) -> None:
        if self._hooks.make_room:
            self._hooks.make_room(self._writer.size, batch)
        for content in batch.contents:
            self._writer.keep(content)
        for stream, count, packed in batch.chunks:
            self._writer.append_packed(stream, packed, count)
            if stream is StreamName.EVENTS:
                self._last_events = packed
            elif stream is StreamName.MARKS:
                self.paused = is_paused(_marks.decode(packed), before=self.paused)
        if self._writer.size > self._limit:
            reason = f"the record passed its size limit of {size(self._limit)} (--max-record)"
            self.abort(reason, keep_contents=False)

    def _close_record(self, last: protocol.RunFinished | protocol.ObserverFailed) -> None:
        if isinstance(last, protocol.ObserverFailed):
            events = msgspec.msgpack.decode(self._last_events, type=list[Event])
            with suppress(RecordError):
                self._append_gap(last.message, events[-1].micros if events else 0)
        else:
            # The observer may have been done before the order to abort reached it.
            if self._abort_reason not in (None, last.aborted):
                self._append_gap(self._abort_reason or "", last.micros)
            finished = Mark(self._writer.count(StreamName.EVENTS) + 1, last.micros, MarkKind.FINISHED)
            self._writer.append(StreamName.MARKS, [finished])
        self._writer.finish()

    def _append_gap(self, reason: str, micros: int) -> None:
        seq = self._writer.count(StreamName.EVENTS) + 1
        gap = Event(seq, micros, 0, 0, b"tracewake", "", Operation.GAP, extra=Extra(reason=printable(reason)))
        self._writer.append(StreamName.EVENTS, [gap])
