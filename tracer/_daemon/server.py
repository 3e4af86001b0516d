"""The daemon's own process: admits clients, queues runs, and sees that each is cleared up."""

import logging
import math
import os
import select
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tracewake.records import TracewakeError
from tracewake.records._chain.keys import own_public_pem
from tracewake.records._support import data_dir
from tracewake.records._support.text import printable
from tracewake.tracer._config.provenance import describe_environment
from tracewake.tracer._config.spec import checked_limits
from tracewake.tracer._daemon import cgroups, listener, messages
from tracewake.tracer._daemon.cleanup import close_run
from tracewake.tracer._daemon.config import DaemonConfig
from tracewake.tracer._daemon.listener import PendingClient
from tracewake.tracer._daemon.request_handler import RequestHandler
from tracewake.tracer._daemon.retention import delete_expired
from tracewake.tracer._daemon.state_dir import OpenRunEntry, StateDirectory
from tracewake.tracer._daemon.supervisor import SIGNALS, ChildProcess, ChildRole, ChildSupervisor, refuse
from tracewake.tracer._daemon.worker import STOPPED, RunWorker
from tracewake.tracer._docker.image import default_base
from tracewake.tracer._ipc.channel import MessageChannel, frame
from tracewake.tracer._ipc.peer_credentials import PeerCredentials

log = logging.getLogger("tracewake")

MAX_CALLERS = 64
"""Of one user: connections that are neither runs nor waiting to be."""
_MAX_ALL_CALLERS = 512
_PATIENCE_SECONDS = 60
"""With a client that neither finishes a message nor takes one."""
_WIND_UP_SECONDS = 20
_OVERTIME_SECONDS = 300
_SWEEP_SECONDS = 600


def serve(config: DaemonConfig) -> None:
    """Returns after SIGTERM or SIGINT, when every run is closed."""
    if os.geteuid() != 0:
        raise TracewakeError(
            "the daemon must run as root, so that its clients cannot reach its records and key"
        )
    config = replace(
        config,
        socket=config.socket.absolute().parent.resolve() / config.socket.name,
        state=config.state.resolve(),
        limits=checked_limits(config.limits),
        base_images=config.base_images or (default_base(),),
    )
    os.umask(0o022)
    os.chdir("/")
    _DaemonServer(config).run()


class _DaemonServer:
    def __init__(self, config: DaemonConfig) -> None:
        self._config = config
        self._cgroups = cgroups.find_parents() if config.cgroups else ()
        self._state = StateDirectory(config.state, holds_socket=config.socket.is_relative_to(config.state))
        os.environ["TRACEWAKE_HOME"] = str(config.state)
        own_public_pem(config.state)
        describe_environment()  # Once, for all workers.
        self._children = ChildSupervisor(self._shed)
        self._greeting: list[PendingClient] = []
        self._queue: list[tuple[PendingClient, messages.OpenRun]] = []
        self._unclosed = [
            (ticket, "the daemon was killed during the run") for ticket in self._state.tickets()
        ]
        self._stopping = False
        self._next_sweep = 0.0
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        self._listener: socket.socket | None = None

    def run(self) -> None:
        while self._unclosed or self._children.living:
            self._turn()
        if self._stopping:
            return
        config = self._config
        self._listener = listener.listen(config.socket, config.access.group)
        log.info(
            "listening on %s for group %d, with records in %s",
            config.socket,
            config.access.group,
            config.state,
        )
        if not self._cgroups:
            log.warning("runs in a namespace have no limit on processes or memory")
        while not self._stopping or self._unclosed or self._children.living:
            self._turn()
        log.info("stopped")

    def _turn(self) -> None:
        self._start_children()
        self._start_sweeper()
        callers = {caller.socket.fileno(): caller for caller in self._callers()}
        poll = select.poll()
        for descriptor in (self._woken, *callers, *([self._listener.fileno()] if self._listener else [])):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(1000):
            if descriptor in callers:
                self._hear(callers[descriptor])
        self._accept()
        with suppress(BlockingIOError):
            if set(os.read(self._woken, 4096)) - {signal.SIGCHLD} and not self._stopping:
                self._stop()
        for child, code in self._children.ended():
            self._note_end(child, code)
        self._children.kill_overdue()
        for caller in [caller for caller in self._greeting if time.monotonic() > caller.deadline]:
            self._turn_away(caller, "the client did not say what it wants")

    def _callers(self) -> list[PendingClient]:
        return [*self._greeting, *(caller for caller, _ in self._queue)]

    def _accept(self) -> None:
        for _ in range(32):
            try:
                if self._listener is None:
                    return
                client, _ = self._listener.accept()
            except OSError:
                return
            client.setblocking(False)
            caller = PendingClient(client, PeerCredentials.of(client))
            clerks = (child.uid for child in self._children.living.values() if child.role is ChildRole.CLERK)
            counts = Counter([*clerks, *(other.peer.uid for other in self._greeting)])
            if not self._config.access.admits(caller.peer):
                self._turn_away(caller, f"uid {caller.peer.uid} is not in the daemon's group")
            elif counts[caller.peer.uid] >= MAX_CALLERS or counts.total() >= _MAX_ALL_CALLERS:
                self._turn_away(caller, f"too many connections are open; the limit is {MAX_CALLERS} a user")
            else:
                self._greeting.append(caller)

    def _hear(self, caller: PendingClient) -> None:
        try:
            if caller not in self._greeting:
                raise EOFError  # One that waits in the queue has nothing to say.
            wish = caller.read_hello()
        except EOFError:
            self._forget(caller)
            caller.socket.close()
        except ValueError as error:
            self._turn_away(caller, str(error))
        else:
            if isinstance(wish, messages.OpenRun):
                self._enqueue(caller, wish)
            elif wish is not None:
                clerk = RequestHandler(
                    self._state, self._config.access, caller.peer, MessageChannel(caller.socket, None)
                )
                self._hand_over(
                    caller,
                    ChildProcess(ChildRole.CLERK, caller.peer.uid, math.inf),
                    partial(clerk.answer, wish),
                )

    def _enqueue(self, caller: PendingClient, wish: messages.OpenRun) -> None:
        self._forget(caller)
        self._queue.append((caller, wish))
        self._start_children()
        if caller not in self._callers():
            return
        # Places that only wait for a closer are as good as free.
        closing = len(self._unclosed) + sum(
            child.role is ChildRole.CLOSER for child in self._children.living.values()
        )
        if (waiting := len(self._queue) - closing) > self._config.max_queue:
            self._shorten_queue()
            waiting -= 1
        if waiting > 0 and caller in self._callers():
            with suppress(OSError):
                caller.socket.send(
                    frame(
                        messages.ProgressLine(
                            f"the daemon is busy; this run is number {waiting} in its queue"
                        )
                    )
                )

    def _shorten_queue(self) -> None:
        """The newest run of whoever has the most waiting goes, so that no one user can keep others out."""
        newest_first = [caller for caller, _ in reversed(self._queue)]
        counts = Counter(caller.peer.uid for caller in newest_first)
        self._turn_away(
            max(newest_first, key=lambda caller: counts[caller.peer.uid]),
            f"the daemon is busy, and its queue of {self._config.max_queue} is full",
        )

    def _start_children(self) -> None:
        while self._unclosed and (busy := self._busy()).total() < self._config.max_runs:
            ticket, reason = self._unclosed[-1]
            child = ChildProcess(ChildRole.CLOSER, ticket.uid, time.monotonic() + _OVERTIME_SECONDS, ticket)
            try:
                self._children.start(child, partial(close_run, self._state, ticket, reason))
            except OSError:
                return  # No process can be made just now.
            self._unclosed.pop()
        while self._queue and (busy := self._busy()).total() < self._config.max_runs:
            # Whoever has the fewest runs goes first, so that one user's backlog does not starve the others.
            self._admit(*min(self._queue, key=lambda waiting: busy[waiting[0].peer.uid]))

    def _start_sweeper(self) -> None:
        retention, now = self._config.retention, time.monotonic()
        sweeping = any(child.role is ChildRole.SWEEPER for child in self._children.living.values())
        if retention and self._listener and now >= self._next_sweep and not sweeping:
            self._next_sweep = now + min(retention, _SWEEP_SECONDS)
            with suppress(OSError):  # No process can be made just now.
                self._children.start(
                    ChildProcess(ChildRole.SWEEPER, 0, math.inf),
                    partial(delete_expired, self._state, retention),
                )

    def _busy(self) -> Counter[int]:
        return Counter(child.uid for child in self._children.living.values() if child.ticket)

    def _admit(self, caller: PendingClient, wish: messages.OpenRun) -> None:
        run_id, uid = data_dir.new_run_id(), caller.peer.uid
        folders = (
            () if wish.docker else tuple(str(parent / f"tracewake-{run_id}") for parent in self._cgroups)
        )
        ticket = OpenRunEntry(run_id, uid, wish.docker, folders)
        try:
            self._state.issue(ticket)
        except OSError as error:
            self._turn_away(caller, f"the daemon cannot write in its folder: {error.strerror}")
            return
        longest = self._config.limits.seconds + self._config.max_pause + _OVERTIME_SECONDS
        child = ChildProcess(ChildRole.WORKER, uid, time.monotonic() + longest, ticket)
        if pid := self._hand_over(
            caller, child, RunWorker(self._config, self._state, ticket, caller.socket).run
        ):
            log.info("run %s: for uid %d (pid %d), by worker %d", run_id, uid, caller.peer.pid, pid)
        else:
            self._state.retire(ticket)

    def _hand_over(self, caller: PendingClient, child: ChildProcess, work: Callable[[], None]) -> int | None:
        self._forget(caller)
        caller.socket.settimeout(_PATIENCE_SECONDS)
        with caller.socket:
            try:
                return self._children.start(child, work, caller.socket)
            except OSError as error:
                self._turn_away(caller, f"the daemon cannot start a process: {error.strerror}")
        return None

    def _note_end(self, child: ChildProcess, code: int) -> None:
        how = (
            f"was killed by {signal.Signals(-code).name}" if -32 < code < 0 else "could not finish the record"
        )
        if child.ticket and code:
            log.error("run %s: its %s %s", child.ticket.run_id, child.role.value, how)
        if child.ticket and child.role is ChildRole.WORKER:
            self._unclosed.append((child.ticket, f"the daemon's worker {how}"))

    def _stop(self) -> None:
        self._stopping = True
        if self._listener:
            self._listener.close()
            self._config.socket.unlink(missing_ok=True)
        self._listener = None
        log.info("stopping, with %d runs to end", self._busy().total())
        for caller in self._callers():
            self._turn_away(caller, STOPPED)
        for pid, child in self._children.living.items():
            if child.role in (ChildRole.WORKER, ChildRole.SWEEPER):
                os.kill(pid, signal.SIGTERM)
            child.deadline = min(child.deadline, time.monotonic() + _WIND_UP_SECONDS)

    def _turn_away(self, caller: PendingClient, reason: str) -> None:
        log.warning("uid %d (pid %d): %s", caller.peer.uid, caller.peer.pid, printable(reason))
        self._forget(caller)
        refuse(caller.socket, reason)

    def _forget(self, caller: PendingClient) -> None:
        self._greeting = [other for other in self._greeting if other is not caller]
        self._queue = [waiting for waiting in self._queue if waiting[0] is not caller]

    def _shed(self) -> None:
        for descriptor in (self._woken, self._waker, self._state.lock):
            os.close(descriptor)
        for other in (self._listener, *(caller.socket for caller in self._callers())):
            if other:
                other.close()
