"""A run that a daemon makes, from the caller's side."""

import queue
import threading
from contextlib import ExitStack, suppress

from tracewake.records import TracewakeError
from tracewake.records._support import data_dir
from tracewake.records._support.text import printable
from tracewake.tracer._config.options import PathLike
from tracewake.tracer._daemon import messages
from tracewake.tracer._daemon.client import DaemonClient, DaemonConnection
from tracewake.tracer._daemon.replication import RecordReplica
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.tree_transfer import TreeMessage
from tracewake.tracer._recorder.connection import SendQueue
from tracewake.tracer._recorder.resolve_options import ResolvedOptions
from tracewake.tracer._recorder.session import SessionCallbacks


class RemoteSession:
    """A `Session`. Output waits in memory, so a slow reader stalls nothing."""

    def __init__(self, daemon: PathLike, plan: ResolvedOptions, hooks: SessionCallbacks) -> None:
        self._hooks = hooks
        self._notices: queue.SimpleQueue[protocol.ObserverReply | protocol.CommandOutput] = (
            queue.SimpleQueue()
        )
        with ExitStack() as undo:
            self._open = stack = undo.enter_context(ExitStack())
            self._connection = DaemonConnection(daemon, messages.OpenRun(plan.sandbox.mode.is_container))
            stack.callback(self._connection.close)
            run_id = self._wait_for_admission()
            self.path = plan.out or data_dir.default_record_path(run_id)
            self._mirror = RecordReplica(self.path)
            undo.callback(self.discard)
            self._outbox = SendQueue(self._connection.channel)
            receiver = threading.Thread(target=self._receive, name="tracewake-daemon", daemon=True)
            receiver.start()
            for callback in (self._outbox.close, receiver.join, self._connection.hang_up):
                stack.callback(callback)
            self._upload(plan)
            DaemonClient(daemon).relay(run_id, stack)
            undo.pop_all()

    def send(self, order: protocol.ClientCommand) -> None:
        self._outbox.put(order)

    def abort(self, reason: str) -> None:
        self.send(protocol.AbortRun(printable(reason)))

    def next_reply(self) -> protocol.ObserverReply:
        while isinstance(notice := self._notices.get(), protocol.CommandOutput):
            self._hooks.output(notice.output)
        return notice

    def close(self) -> None:
        self._open.close()

    def discard(self) -> None:
        """Of the copy alone. No client can remove a daemon's record."""
        self.close()
        self._mirror.discard()

    def _wait_for_admission(self) -> str:
        while not isinstance(reply := self._connection.receive(), messages.RunAdmitted):
            if isinstance(reply, messages.ProgressLine):
                self._hooks.progress(reply.line)
        return reply.run_id

    def _upload(self, plan: ResolvedOptions) -> None:
        with suppress(OSError):  # A daemon that has hung up has said why.
            self._connection.channel.send(plan.spec)
            for piece in plan.tree_messages():
                self._connection.channel.send(piece)
        if isinstance(notice := self.next_reply(), protocol.ObserverFailed):
            raise RunError(notice.message)

    def _receive(self) -> None:
        last: protocol.RunFinished | protocol.ObserverFailed = protocol.ObserverFailed(
            "the daemon's replies could not be taken in"
        )
        try:
            while not isinstance(reply := self._connection.receive(), protocol.RunFinished):
                self._take(reply)
            last = reply
        except TracewakeError as error:
            last = protocol.ObserverFailed(str(error))
        finally:
            self._connection.hang_up()
            self._mirror.close()
            self._notices.put(last)

    def _take(self, reply: messages.DaemonReply) -> None:
        if isinstance(reply, messages.FileAppend):
            self._mirror.take(reply)
        elif isinstance(reply, messages.ProgressLine):
            self._hooks.progress(reply.line)
        elif isinstance(reply, TreeMessage):
            self._hooks.piece(reply)
        elif isinstance(reply, protocol.ObserverReply | protocol.CommandOutput):
            self._notices.put(reply)
