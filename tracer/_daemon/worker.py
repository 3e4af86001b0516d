"""The recorder of one run, which takes its orders from a client that it does not trust."""

import logging
import math
import queue
import select
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import printable
from tracewake.tracer._config.isolation import NO_HOST_MODE_ON_DAEMON, isolation_mode
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._daemon import cgroups, messages
from tracewake.tracer._daemon.config import DaemonConfig
from tracewake.tracer._daemon.quota import DiskReservation
from tracewake.tracer._daemon.replication import RecordSender
from tracewake.tracer._daemon.state_dir import OpenRunEntry, StateDirectory
from tracewake.tracer._docker.connector import connect_observer
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.tree_transfer import TreeEnd, TreeMessage
from tracewake.tracer._recorder.local_session import LocalSession, RecorderContext
from tracewake.tracer._recorder.session import SessionCallbacks

log = logging.getLogger("tracewake")

STOPPED = "the daemon was stopped"
_TICK_SECONDS = 0.05
_MAX_STEP = 2**31


class _RunDeadlines:
    """The observer's own limit frees no place: it waits for an idle client, and stands still in a pause."""

    def __init__(self, config: DaemonConfig) -> None:
        self._config = config
        self._began = self._read = time.monotonic()
        self._in_pauses = 0.0

    def tick(self, *, paused: bool) -> str | None:
        """Returns the limit that is passed, if one is."""
        before, self._read = self._read, time.monotonic()
        if paused:
            self._in_pauses += self._read - before
        if self._in_pauses > (most := self._config.max_pause):
            return f"the run was paused for longer than the daemon's limit of {most:g} s (--max-pause)"
        if self._read - self._began - self._in_pauses > (most := self._config.limits.seconds) + 1:
            return f"the run passed the daemon's time limit of {most:g} s"
        return None


class RunWorker:
    def __init__(
        self, config: DaemonConfig, state: StateDirectory, ticket: OpenRunEntry, client: socket.socket
    ) -> None:
        """`client` has a timeout, so nothing that it does or leaves undone can block this for long."""
        self._config = config
        self._state = state
        self._ticket = ticket
        self._socket = client
        self._client: MessageChannel[RunSpec | TreeMessage | protocol.ClientCommand] = MessageChannel(
            client, RunSpec | TreeMessage | protocol.ClientCommand, messages.MAX_MESSAGE_BYTES
        )
        self._news: queue.SimpleQueue[protocol.ObserverReply | protocol.CommandOutput] = queue.SimpleQueue()
        """None says that there is more output."""
        self._last_step = 0
        self._in_step = False

    def run(self) -> None:
        """Raises TracewakeError if the run cannot begin."""
        clocks = _RunDeadlines(self._config)
        signal.signal(signal.SIGTERM, _refuse)
        self._tell(messages.RunAdmitted(self._ticket.run_id))
        recording = self._begin(self._spec())
        signal.signal(signal.SIGTERM, lambda *_: _end(recording, STOPPED))
        threading.Thread(target=self._take_orders, args=[recording], daemon=True).start()
        threading.Thread(target=self._take_notices, args=[recording], daemon=True).start()
        self._news.put(protocol.SandboxReady())
        self._report(recording, clocks)
        recording.close()

    def _spec(self) -> RunSpec:
        spec = self._receive()
        if (
            not isinstance(spec, RunSpec)
            or isolation_mode(spec.checked().isolation).is_container != self._ticket.docker
        ):
            raise RunError("the client did not say what to run")
        if isolation_mode(spec.isolation).is_host:
            raise RunError(NO_HOST_MODE_ON_DAEMON)
        limits, base = self._config.granted(spec.limits), None
        if self._ticket.docker:
            offered = self._config.base_images
            if (base := spec.base_image or offered[0]) not in offered:
                raise RunError(f"this daemon offers these base images only: {', '.join(offered)}")
        elif not self._ticket.cgroups:
            limits = structs.replace(limits, processes=None, memory_bytes=None)
        return structs.replace(spec, limits=limits, base_image=base)

    def _begin(self, spec: RunSpec) -> LocalSession:
        ticket, config = self._ticket, self._config
        reservation = DiskReservation(config, self._state, ticket)
        reservation.begin(spec.policy)
        folders = [Path(folder) for folder in ticket.cgroups]
        sandbox = structs.replace(
            spec.copying_sandbox(),
            hidden=(bytes(config.state), bytes(config.socket)),
            cgroups=tuple(map(bytes, folders)),
        )
        if folders:
            cgroups.create(folders, spec.limits)
        recorder_context = RecorderContext(
            ticket.run_id,
            self._state.record(ticket.uid, ticket.run_id),
            sandbox,
            self._parcels(1 + len(sandbox.copies)),
            client=ticket.uid,
            admits=lambda peer: config.access.may_see(peer, ticket.uid),
        )
        hooks = SessionCallbacks(
            lambda output: self._news.put(protocol.CommandOutput(output)),
            self._tell,
            lambda line: self._tell(messages.ProgressLine(line)),
            reservation.make_room,
        )
        return LocalSession(spec, recorder_context, hooks, connect_observer)

    def _parcels(self, count: int) -> Iterator[TreeMessage]:
        while count:
            if not isinstance(piece := self._receive(), TreeMessage):
                raise RunError("the client gave an order before it had sent its workspace")
            count -= isinstance(piece, TreeEnd)
            yield piece

    def _receive(self) -> RunSpec | TreeMessage | protocol.ClientCommand:
        try:
            return self._client.receive()
        except TimeoutError:
            raise RunError("the client stalled in the middle of what it was sending") from None
        except (EOFError, OSError):
            raise RunError("the client went away before it had closed the run") from None
        except ValueError as error:
            raise RunError(f"the client broke the protocol: {error}") from error

    def _take_orders(self, recording: LocalSession) -> None:
        finish: protocol.FinishRun | None = None
        try:
            while True:
                select.select(
                    [self._socket], [], []
                )  # Between steps, an agent may think for as long as it likes.
                order = self._receive()
                if isinstance(order, protocol.AbortRun):
                    recording.abort(f"{order.reason:.200} (so its client says)")
                    continue
                self._check(order, finished=finish is not None)
                finish = order if isinstance(order, protocol.FinishRun) else finish
                # Not through the outbox: a client must not be able to fill this process's memory.
                recording.link.channel.send(order)
        except RunError as error:
            if finish is None or finish.wait_all:
                debug_traceback(error)
                log.info("run %s: %s", self._ticket.run_id, printable(str(error)))
                _end(recording, str(error))
        except OSError:
            pass  # The observer is gone, and the intake has noticed.

    def _check(self, order: Struct, *, finished: bool) -> None:
        if not isinstance(order, protocol.ClientCommand) or isinstance(order, protocol.ViewerRequest):
            raise RunError("the client broke the protocol: that is not an order")
        if isinstance(order, protocol.StepCommand):
            if finished or self._in_step or not self._last_step < order.step < _MAX_STEP:
                raise RunError("the client broke the protocol: its steps are out of order")
            self._last_step, self._in_step = order.step, True
        # Not a number, as the earliest timer, would keep every other from firing, the time limit's too.
        if isinstance(order, protocol.ExecCommand) and not (order.argv and math.isfinite(order.timeout or 0)):
            raise RunError("the client broke the protocol: that is not a command")

    def _take_notices(self, recording: LocalSession) -> None:
        while True:
            self._news.put(recording.next_reply())

    def _report(self, recording: LocalSession, clocks: _RunDeadlines) -> None:
        source, overdue = RecordSender(recording.path), None
        while True:
            notice = None
            with suppress(queue.Empty):
                notice = self._news.get(timeout=_TICK_SECONDS)
            if not overdue and (overdue := clocks.tick(paused=recording.paused)):
                _end(recording, overdue)
            last = isinstance(notice, protocol.RunFinished | protocol.ObserverFailed)
            for growth in source.growth(closed=last):
                self._tell(growth)
            if isinstance(notice, protocol.StepEnded):
                self._in_step = False
            elif isinstance(notice, protocol.ObserverFailed):
                log.error("run %s: %s", self._ticket.run_id, printable(notice.message))
            if notice is not None:
                self._tell(notice)
            if last:
                return

    def _tell(self, message: Struct) -> None:
        try:
            self._client.send(message)
        except OSError:
            with suppress(OSError):  # This wakes `_take_orders`, which ends the run.
                self._socket.shutdown(socket.SHUT_RDWR)


def _end(recording: LocalSession, reason: str) -> None:
    recording.abort(reason)
    recording.send(protocol.FinishRun(wait_all=False))


def _refuse(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise RunError(STOPPED)
