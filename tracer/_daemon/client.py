"""Asks a daemon about its runs. `remote` makes one."""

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
    def __init__(self, path: PathLike, wish: messages.OpenRun | messages.ClientQuery) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.connect(os.fspath(path))
        except OSError as error:
            self._socket.close()
            denied = isinstance(error, PermissionError)
            cure = (
                "ask to be put in its group, and log in again" if denied else "is `tracewake daemon` running?"
            )
            raise RunError(f"cannot reach the daemon at {path}: {error.strerror or error}; {cure}") from error
        self.channel: MessageChannel[messages.DaemonReply] = MessageChannel(
            self._socket, messages.DaemonReply, messages.MAX_MESSAGE_BYTES
        )
        with suppress(OSError):  # A daemon that has hung up has said why.
            self.channel.send(
                messages.ClientHello(messages.VERSION, msgspec.Raw(msgspec.msgpack.encode(wish)))
            )

    def receive(self) -> messages.DaemonReply:
        """Raises RunError for a refusal, or a daemon that has gone."""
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
        """Wakes a thread that is sending or receiving."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class DaemonClient:
    """A run is named by its id, or as `latest`."""

    def __init__(self, path: PathLike) -> None:
        self._path = path

    def public_key(self) -> str:
        with closing(DaemonConnection(self._path, messages.ShowKey())) as connection:
            reply = connection.receive()
        return reply.text if isinstance(reply, messages.QueryDone) else ""

    def runs(self) -> Iterator[messages.RunSummary]:
        """The newest first."""
        with closing(DaemonConnection(self._path, messages.ListRuns())) as connection:
            while isinstance(reply := connection.receive(), messages.RunSummary):
                yield reply

    def steer(self, run: str, request: ControlRequest) -> None:
        with closing(
            DaemonConnection(self._path, messages.ControlRun(self.run_id(run), request))
        ) as connection:
            connection.receive()

    def fetch(self, run: str, out: Path) -> None:
        """Waits for the run's end."""
        with (
            closing(DaemonConnection(self._path, messages.FollowRun(self.run_id(run)))) as connection,
            ExitStack() as undo,
        ):
            mirror = RecordReplica(out)
            undo.callback(mirror.discard)
            _copy(connection, mirror, until=messages.QueryDone)
            undo.pop_all()
            mirror.close()

    @contextmanager
    def watching(self, run: str) -> Iterator[Path]:
        """A copy of the record that grows with it, and that a viewer can use like that of a local run."""
        run_id = self.run_id(run)
        with ExitStack() as stack:
            connection = stack.enter_context(
                closing(DaemonConnection(self._path, messages.FollowRun(run_id)))
            )
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracewake-"))
            mirror = stack.enter_context(closing(RecordReplica(Path(folder, run_id))))
            _copy(connection, mirror, until=messages.CaughtUp)
            self.relay(run_id, stack)
            thread = threading.Thread(target=_keep_up, args=[connection, mirror], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(connection.hang_up)
            yield mirror.path

    def relay(self, run_id: str, stack: ExitStack) -> None:
        """Pass viewers' requests on. In the daemon's own network namespace the worker takes them itself."""
        with suppress(OSError):
            stack.callback(ControlServer(run_id, partial(self.steer, run_id)).close)

    def run_id(self, run: str) -> str:
        if run == "latest":
            if (newest := next(self.runs(), None)) is None:
                raise RunError("the daemon has no run of yours yet")
            return newest.run_id
        if not re.match(messages.RUN_ID, run):
            raise RunError(f"{run!r:.60} is not the id of a run; `tracewake runs` lists them")
        return run


def _copy(connection: DaemonConnection, mirror: RecordReplica, until: type) -> None:
    while not isinstance(reply := connection.receive(), until):
        if isinstance(reply, messages.FileAppend):
            mirror.take(reply)


def _keep_up(connection: DaemonConnection, mirror: RecordReplica) -> None:
    with closing(mirror), suppress(TracewakeError):  # The viewer then shows an interrupted record.
        _copy(connection, mirror, until=messages.QueryDone)
