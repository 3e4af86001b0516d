"""Connects to a daemon, and lists, follows and controls its runs. `remote_session` starts a run."""

import os
import re
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from tracewake.records import TracewakeError
from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer._config.options import PathLike
from tracewake.tracer._daemon import messages
from tracewake.tracer._daemon.replication import RecordReplica
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.messages import ObserverFailed
from tracewake.tracer._recorder.control_server import ControlServer


class DaemonConnection:
    def __init__(self, path: PathLike, request: messages.OpenRun | messages.ClientQuery) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(os.fspath(path))
        except OSError as error:
            self._socket.close()
            fix = "is `tracewake daemon` running?"
            if isinstance(error, PermissionError):
                fix = "ask to be put in its group, and log in again"
            raise RunError(f"cannot reach the daemon at {path}: {error.strerror or error}; {fix}") from error
        limit = messages.MAX_MESSAGE_BYTES
        self.channel = MessageChannel[messages.DaemonReply](self._socket, messages.DaemonReply, limit)
        with suppress(OSError):  # If the daemon has hung up, `receive` reads its reason.
            encoded = msgspec.Raw(msgspec.msgpack.encode(request))
            self.channel.send(messages.ClientHello(messages.VERSION, encoded))

    def receive(self) -> messages.DaemonReply:
        """Return the next reply. Raises RunError if the daemon refuses the request or has gone."""
        try:
            reply = self.channel.receive()
        except (EOFError, OSError):
            raise RunError("the connection to the daemon was lost") from None
        except ValueError as error:
            raise RunError(f"what answers there is not a daemon of this version: {error}") from error
        if isinstance(reply, ObserverFailed):
            raise RunError(reply.message)
        return reply

    def hang_up(self) -> None:
        """Shut the socket down, which wakes any thread that is sending or receiving."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class DaemonClient:
    """Queries a daemon. Each `run` argument is a run id or `latest`."""

    def __init__(self, path: PathLike) -> None:
        self._path = path

    def _ask(self, query: messages.ClientQuery) -> closing[DaemonConnection]:
        return closing(DaemonConnection(self._path, query))

    def public_key(self) -> str:
        with self._ask(messages.ShowKey()) as connection:
            reply = connection.receive()
        return reply.text if isinstance(reply, messages.QueryDone) else ""

    def runs(self) -> Iterator[messages.RunSummary]:
        """Yield the runs that this user may see, newest first."""
        with self._ask(messages.ListRuns()) as connection:
            while isinstance(reply := connection.receive(), messages.RunSummary):
                yield reply

    def send_control(self, run: str, request: ControlRequest) -> None:
        with self._ask(messages.ControlRun(self.run_id(run), request)) as connection:
            connection.receive()

    def fetch(self, run: str, out: Path) -> None:
        """Copy a run's record to `out`. If the run is still going, wait for its end."""
        with self._ask(messages.FollowRun(self.run_id(run))) as connection, ExitStack() as undo:
            replica = RecordReplica(out)
            undo.callback(replica.discard)
            _copy(connection, replica, until=messages.QueryDone)
            undo.pop_all()
            replica.close()

    @contextmanager
    def watching(self, run: str) -> Iterator[Path]:
        """Yield a temporary, growing copy of the record, which a viewer can open like a local one."""
        run_id = self.run_id(run)
        with ExitStack() as stack:
            connection = stack.enter_context(self._ask(messages.FollowRun(run_id)))
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracewake-"))
            replica = stack.enter_context(closing(RecordReplica(Path(folder, run_id))))
            _copy(connection, replica, until=messages.CaughtUp)
            self.relay(run_id, stack)
            thread = threading.Thread(target=_copy_to_end, args=[connection, replica], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(connection.hang_up)
            yield replica.path

    def relay(self, run_id: str, stack: ExitStack) -> None:
        """Forward viewers' control requests. In the daemon's network namespace, the worker has the socket."""
        with suppress(OSError):
            stack.callback(ControlServer(run_id, partial(self.send_control, run_id)).close)

    def run_id(self, run: str) -> str:
        if run == "latest":
            if (newest := next(self.runs(), None)) is None:
                raise RunError("the daemon has no run of yours yet")
            return newest.run_id
        if not re.match(messages.RUN_ID, run):
            raise RunError(f"{run!r:.60} is not the id of a run; `tracewake runs` lists them")
        return run


def _copy(connection: DaemonConnection, replica: RecordReplica, until: type) -> None:
    while not isinstance(reply := connection.receive(), until):
        if isinstance(reply, messages.FileAppend):
            replica.apply(reply)


def _copy_to_end(connection: DaemonConnection, replica: RecordReplica) -> None:
    with closing(replica), suppress(TracewakeError):  # The viewer then shows an interrupted record.
        _copy(connection, replica, until=messages.QueryDone)
