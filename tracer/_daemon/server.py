"""The daemon's main process: admits clients, queues their runs, and starts a clean-up after each run."""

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
"""The most connections that one user may have open, apart from running and queued runs."""
_MAX_TOTAL_CALLERS = 512
_CLIENT_TIMEOUT_SECONDS = 60
"""How long a client may stall in the middle of sending or receiving a message."""
_SHUTDOWN_SECONDS = 20
_GRACE_SECONDS = 300
_SWEEP_SECONDS = 600


def serve(config: DaemonConfig) -> None:
    """Run the daemon. Returns after SIGTERM or SIGINT, once every run is closed."""
    if os.geteuid() != 0:
        message = "the daemon must run as root, so that its clients cannot reach its records and key"
        raise TracewakeError(message)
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
        describe_environment()  # Fill the cache before forking, so that no worker hashes the sources.
        self._children = ChildSupervisor(self._close_daemon_fds)
        self._handshaking: list[PendingClient] = []
        self._queue: list[tuple[PendingClient, messages.OpenRun]] = []
        reason = "the daemon was killed during the run"
        self._unclosed = [(open_run, reason) for open_run in self._state.open_runs()]
        self._stopping = False
        self._next_sweep = 0.0
        self._wakeup_read, self._wakeup_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wakeup_write, warn_on_full_buffer=False)
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        self._listener: socket.socket | None = None

    def run(self) -> None:
        while self._unclosed or self._children.living:
            self._poll_once()
        if self._stopping:
            return
        path, group = self._config.socket, self._config.access.group
        self._listener = listener.listen(path, group)
        log.info("listening on %s for group %d, with records in %s", path, group, self._config.state)
        if not self._cgroups:
            log.warning("runs in a namespace have no limit on processes or memory")
        while not self._stopping or self._unclosed or self._children.living:
            self._poll_once()
        log.info("stopped")

    def _poll_once(self) -> None:
        self._start_children()
        self._start_sweeper()
        callers = {caller.socket.fileno(): caller for caller in self._callers()}
        poll = select.poll()
        listening = [self._listener.fileno()] if self._listener else []
        for descriptor in (self._wakeup_read, *callers, *listening):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(1000):
            if descriptor in callers:
                self._read_hello(callers[descriptor])
        self._accept()
        with suppress(BlockingIOError):
            if set(os.read(self._wakeup_read, 4096)) - {signal.SIGCHLD} and not self._stopping:
                self._stop()
        for child, code in self._children.ended():
            self._on_child_exit(child, code)
        self._children.kill_overdue()
        for caller in [caller for caller in self._handshaking if time.monotonic() > caller.deadline]:
            self._reject(caller, "the client did not say what it wants")

    def _callers(self) -> list[PendingClient]:
        return [*self._handshaking, *(caller for caller, _ in self._queue)]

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
            handlers = self._children.uids(ChildRole.REQUEST_HANDLER)
            counts = Counter([*handlers, *(other.peer.uid for other in self._handshaking)])
            if not self._config.access.admits(caller.peer):
                self._reject(caller, f"uid {caller.peer.uid} is not in the daemon's group")
            elif counts[caller.peer.uid] >= MAX_CALLERS or counts.total() >= _MAX_TOTAL_CALLERS:
                self._reject(caller, f"too many connections are open; the limit is {MAX_CALLERS} a user")
            else:
                self._handshaking.append(caller)

    def _read_hello(self, caller: PendingClient) -> None:
        try:
            if caller not in self._handshaking:
                raise EOFError  # A queued client sends nothing, so it has hung up.
            request = caller.read_hello()
        except EOFError:
            self._forget(caller)
            caller.socket.close()
        except ValueError as error:
            self._reject(caller, str(error))
        else:
            if isinstance(request, messages.OpenRun):
                self._enqueue(caller, request)
            elif request is not None:
                channel: MessageChannel[None] = MessageChannel(caller.socket, None)
                handler = RequestHandler(self._state, self._config.access, caller.peer, channel)
                child = ChildProcess(ChildRole.REQUEST_HANDLER, caller.peer.uid, math.inf)
                self._fork_for(caller, child, partial(handler.answer, request))

    def _enqueue(self, caller: PendingClient, request: messages.OpenRun) -> None:
        self._forget(caller)
        self._queue.append((caller, request))
        self._start_children()
        if caller not in self._callers():
            return
        # A slot whose run is only being cleaned up will be free soon, so count it as free.
        closing = len(self._unclosed) + len(self._children.uids(ChildRole.CLEANUP))
        if (waiting := len(self._queue) - closing) > self._config.max_queue:
            self._shorten_queue()
            waiting -= 1
        if waiting > 0 and caller in self._callers():
            line = f"the daemon is busy; this run is number {waiting} in its queue"
            with suppress(OSError):
                caller.socket.send(frame(messages.ProgressLine(line)))

    def _shorten_queue(self) -> None:
        """Refuse the newest run of the user with the most queued, so that one user cannot fill the queue."""
        newest_first = [caller for caller, _ in reversed(self._queue)]
        counts = Counter(caller.peer.uid for caller in newest_first)
        refused = max(newest_first, key=lambda caller: counts[caller.peer.uid])
        self._reject(refused, f"the daemon is busy, and its queue of {self._config.max_queue} is full")

    def _start_children(self) -> None:
        while self._unclosed and self._busy().total() < self._config.max_runs:
            open_run, reason = self._unclosed[-1]
            child = ChildProcess(ChildRole.CLEANUP, open_run.uid, time.monotonic() + _GRACE_SECONDS, open_run)
            try:
                self._children.start(child, partial(close_run, self._state, open_run, reason))
            except OSError:
                return  # fork failed; try again later.
            self._unclosed.pop()
        while self._queue and (busy := self._busy()).total() < self._config.max_runs:
            # Admit the user with the fewest runs first, so that one backlog does not starve the others.
            self._admit(*min(self._queue, key=lambda waiting: busy[waiting[0].peer.uid]))

    def _start_sweeper(self) -> None:
        retention, now = self._config.retention, time.monotonic()
        sweeping = self._children.uids(ChildRole.SWEEPER)
        if retention and self._listener and now >= self._next_sweep and not sweeping:
            self._next_sweep = now + min(retention, _SWEEP_SECONDS)
            child = ChildProcess(ChildRole.SWEEPER, 0, math.inf)
            with suppress(OSError):  # fork failed; try again later.
                self._children.start(child, partial(delete_expired, self._state, retention))

    def _busy(self) -> Counter[int]:
        return Counter(self._children.uids(ChildRole.WORKER, ChildRole.CLEANUP))

    def _admit(self, caller: PendingClient, request: messages.OpenRun) -> None:
        run_id, uid = data_dir.new_run_id(), caller.peer.uid
        parents = () if request.docker else self._cgroups
        folders = tuple(str(parent / f"tracewake-{run_id}") for parent in parents)
        open_run = OpenRunEntry(run_id, uid, request.docker, folders)
        try:
            self._state.add_open_run(open_run)
        except OSError as error:
            self._reject(caller, f"the daemon cannot write in its folder: {error.strerror}")
            return
        longest = self._config.limits.seconds + self._config.max_pause + _GRACE_SECONDS
        child = ChildProcess(ChildRole.WORKER, uid, time.monotonic() + longest, open_run)
        worker = RunWorker(self._config, self._state, open_run, caller.socket)
        if pid := self._fork_for(caller, child, worker.run):
            log.info("run %s: for uid %d (pid %d), by worker %d", run_id, uid, caller.peer.pid, pid)
        else:
            self._state.remove_open_run(open_run)

    def _fork_for(self, caller: PendingClient, child: ChildProcess, work: Callable[[], None]) -> int | None:
        self._forget(caller)
        caller.socket.settimeout(_CLIENT_TIMEOUT_SECONDS)
        with caller.socket:
            try:
                return self._children.start(child, work, caller.socket)
            except OSError as error:
                self._reject(caller, f"the daemon cannot start a process: {error.strerror}")
        return None

    def _on_child_exit(self, child: ChildProcess, code: int) -> None:
        if child.open_run is None:
            return
        is_killed = -32 < code < 0
        how = f"was killed by {signal.Signals(-code).name}" if is_killed else "could not finish the record"
        if code:
            log.error("run %s: its %s %s", child.open_run.run_id, child.role.value, how)
        if child.role is ChildRole.WORKER:
            self._unclosed.append((child.open_run, f"the daemon's worker {how}"))

    def _stop(self) -> None:
        self._stopping = True
        if self._listener:
            self._listener.close()
            self._config.socket.unlink(missing_ok=True)
        self._listener = None
        log.info("stopping, with %d runs to end", self._busy().total())
        for caller in self._callers():
            self._reject(caller, STOPPED)
        for pid, child in self._children.living.items():
            if child.role in (ChildRole.WORKER, ChildRole.SWEEPER):
                os.kill(pid, signal.SIGTERM)
            child.deadline = min(child.deadline, time.monotonic() + _SHUTDOWN_SECONDS)

    def _reject(self, caller: PendingClient, reason: str) -> None:
        log.warning("uid %d (pid %d): %s", caller.peer.uid, caller.peer.pid, printable(reason))
        self._forget(caller)
        refuse(caller.socket, reason)

    def _forget(self, caller: PendingClient) -> None:
        self._handshaking = [other for other in self._handshaking if other is not caller]
        self._queue = [waiting for waiting in self._queue if waiting[0] is not caller]

    def _close_daemon_fds(self) -> None:
        for descriptor in (self._wakeup_read, self._wakeup_write, self._state.lock):
            os.close(descriptor)
        for other in (self._listener, *(caller.socket for caller in self._callers())):
            if other:
                other.close()
