"""A run that a daemon makes, from the caller's side."""

import queue
import threading
from contextlib import ExitStack, suppress

from tracewake.records import TracewakeError
from tracewake.records._support import data_dir
from tracewake.records._support.text import printable
from tracewake.tracer._config.options import PathLike
from tracewake.tracer._daemon import messages
from tracewake.tracer._daemon.client import Connection, DaemonClient
from tracewake.tracer._daemon.replication import Mirror
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.tree_transfer import Piece
from tracewake.tracer._recorder.connection import Outbox
from tracewake.tracer._recorder.resolve_options import Plan
from tracewake.tracer._recorder.session import Hooks


class RemoteSession:
    """A `Session`. Output waits in memory, so a slow reader stalls nothing."""

    def __init__(self, daemon: PathLike, plan: Plan, hooks: Hooks) -> None:
        self._hooks = hooks
        self._notices: queue.SimpleQueue[protocol.Notice | protocol.Printed] = queue.SimpleQueue()
        with ExitStack() as undo:
            self._open = stack = undo.enter_context(ExitStack())
            self._connection = Connection(daemon, messages.Open(plan.spec.isolation == "docker"))
            stack.callback(self._connection.close)
            run_id = self._wait_for_admission()
            self.path = plan.out or data_dir.default_record_path(run_id)
            self._mirror = Mirror(self.path)
            undo.callback(self.discard)
            self._outbox = Outbox(self._connection.channel)
            receiver = threading.Thread(target=self._receive, name="tracewake-daemon", daemon=True)
            receiver.start()
            for callback in (self._outbox.close, receiver.join, self._connection.hang_up):
                stack.callback(callback)
            self._upload(plan)
            DaemonClient(daemon).relay(run_id, stack)
            undo.pop_all()

    def send(self, order: protocol.Command) -> None:
        self._outbox.put(order)

    def abort(self, reason: str) -> None:
        self.send(protocol.Abort(printable(reason)))

    def next_notice(self) -> protocol.Notice:
        while isinstance(notice := self._notices.get(), protocol.Printed):
            self._hooks.output(notice.output)
        return notice

    def close(self) -> None:
        self._open.close()

    def discard(self) -> None:
        """Of the copy alone. No client can remove a daemon's record."""
        self.close()
        self._mirror.discard()

    def _wait_for_admission(self) -> str:
        while not isinstance(reply := self._connection.receive(), messages.Admitted):
            if isinstance(reply, messages.Progress):
                self._hooks.progress(reply.line)
        return reply.run_id

    def _upload(self, plan: Plan) -> None:
        with suppress(OSError):  # A daemon that has hung up has said why.
            self._connection.channel.send(plan.spec)
            for piece in plan.parcels():
                self._connection.channel.send(piece)
        if isinstance(notice := self.next_notice(), protocol.Failed):
            raise RunError(notice.message)

    def _receive(self) -> None:
        last: protocol.Done | protocol.Failed = protocol.Failed("the daemon's replies could not be taken in")
        try:
            while not isinstance(reply := self._connection.receive(), protocol.Done):
                self._take(reply)
            last = reply
        except TracewakeError as error:
            last = protocol.Failed(str(error))
        finally:
            self._connection.hang_up()
            self._mirror.close()
            self._notices.put(last)

    def _take(self, reply: messages.Reply) -> None:
        if isinstance(reply, messages.Growth):
            self._mirror.take(reply)
        elif isinstance(reply, messages.Progress):
            self._hooks.progress(reply.line)
        elif isinstance(reply, Piece):
            self._hooks.piece(reply)
        elif isinstance(reply, protocol.Notice | protocol.Printed):
            self._notices.put(reply)
