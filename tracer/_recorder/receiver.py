"""Stores what the observer reports, on a thread of its own, and closes the record however the run ends."""

import queue
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from tracewake.records import Event, Operation, RecordError
from tracewake.records._chain.entries import EntryOrigin
from tracewake.records._format.events import Extra
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import Mark, MarkKind
from tracewake.records._record.questions import Question
from tracewake.records._record.run_control import is_paused
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import printable, size
from tracewake.tracer._ipc import messages
from tracewake.tracer._ipc.messages import ObserverReply
from tracewake.tracer._ipc.tree_transfer import EntryData, EntryHeader, TreeEnd
from tracewake.tracer._recorder.connection import ObserverConnection
from tracewake.tracer._recorder.session import SessionCallbacks

if TYPE_CHECKING:
    from tracewake.records._record.writer import RecordWriter
    from tracewake.tracer._recorder.question_broker import QuestionBroker

_marks = msgspec.msgpack.Decoder(list[Mark])


class BatchReceiver:
    def __init__(
        self,
        connection: ObserverConnection,
        writer: "RecordWriter",
        limit: int,
        callbacks: SessionCallbacks,
        questions: "QuestionBroker | None" = None,
    ) -> None:
        self._questions = questions
        self.replies: queue.SimpleQueue[ObserverReply] = queue.SimpleQueue()
        self.paused = False
        self.has_stored = threading.Event()
        """Set after each batch. Whoever waits for the record to grow clears it."""
        self.is_idle = threading.Event()
        """Clear while a batch is being stored. Another busy thread would delay each of its writes."""
        self.is_idle.set()
        self._connection = connection
        self._writer = writer
        self._limit = limit
        self._reported_bytes = 0
        self._callbacks = callbacks
        self._abort_reason: str | None = None
        self._last_events = b"\x90"
        self._thread = threading.Thread(target=self._run, name="tracewake-receiver", daemon=True)
        self._thread.start()

    def abort(self, reason: str, *, keep_contents: bool = True) -> None:
        if self._abort_reason is None:
            self._abort_reason = printable(reason)
            self._connection.send(messages.AbortRun(self._abort_reason, keep_contents))

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        last: messages.FinalReply | None = None
        try:
            last = self._receive_messages()
        except EOFError:
            pass
        except Exception as error:
            debug_traceback(error)
            reason = str(error) if isinstance(error, RecordError) else f"recording failed: {error!r}"
            last = messages.ObserverFailed(reason)
        if self._questions:
            self._questions.close()
        ending = self._connection.close()
        last = last or messages.ObserverFailed(f"the observer {ending}")
        try:
            self._close_record(last)
        except RecordError as error:
            debug_traceback(error)
            last = last if isinstance(last, messages.ObserverFailed) else messages.ObserverFailed(str(error))
        finally:
            self._writer.abandon()
            self.replies.put(last)

    def _receive_messages(self) -> messages.FinalReply:
        while True:
            match message := self._connection.channel.receive():
                case messages.RecordBatch():
                    self.is_idle.clear()
                    try:
                        self._store(message)
                    finally:
                        self.is_idle.set()
                        self.has_stored.set()
                case messages.CommandOutput():
                    self._callbacks.output(message.output)
                case messages.CallBlocked():
                    self._callbacks.blocked(message)
                case Question():
                    if self._questions and message.events:
                        self._questions.ask(message)
                case messages.QuestionWithdrawn():
                    if self._questions:
                        self._questions.withdraw(message.number)
                case EntryHeader() | EntryData() | TreeEnd():
                    self._callbacks.tree_message(message)
                case messages.RunFinished() | messages.ObserverFailed():
                    return message
                case _:
                    self.replies.put(message)

    def _store(self, batch: messages.RecordBatch) -> None:
        if self._callbacks.make_room:
            self._callbacks.make_room(self._writer.size, batch)
        for content in batch.contents:
            self._writer.keep(content)
        for stream, count, packed in batch.chunks:
            self._writer.append_packed(stream, packed, count)
            if stream is StreamName.EVENTS:
                self._last_events = packed
            elif stream is StreamName.MARKS:
                self.paused = is_paused(_marks.decode(packed), before=self.paused)
        size_before = self._writer.size
        for report in batch.reports:
            self._writer.chain.append(EntryOrigin.REPORTED, [report.body], step_id=report.call_id)
        # Reports have their own limits, and must not make the evidence invalid by passing this one.
        self._reported_bytes += self._writer.size - size_before
        if self._writer.size - self._reported_bytes > self._limit:
            reason = f"the record passed its size limit of {size(self._limit)} (--max-record)"
            self.abort(reason, keep_contents=False)

    def _close_record(self, last: messages.FinalReply) -> None:
        if isinstance(last, messages.ObserverFailed):
            events = msgspec.msgpack.decode(self._last_events, type=list[Event])
            with suppress(RecordError):
                self._append_gap(last.message, events[-1].micros if events else 0)
        else:
            # The observer may have finished before `AbortRun` reached it, so record the gap here.
            if self._abort_reason not in (None, last.aborted):
                self._append_gap(self._abort_reason or "", last.micros)
            seq = self._writer.count(StreamName.EVENTS) + 1
            finished = Mark(seq, last.micros, MarkKind.FINISHED, untraced=last.untraced)
            self._writer.append(StreamName.MARKS, [finished])
        self._writer.finish()

    def _append_gap(self, reason: str, micros: int) -> None:
        seq = self._writer.count(StreamName.EVENTS) + 1
        gap = Event(seq, micros, 0, 0, b"tracewake", "", Operation.GAP, extra=Extra(reason=printable(reason)))
        self._writer.append(StreamName.EVENTS, [gap])
