"""The daemon's child processes. Each dies with the daemon, and has a time after which it is killed."""

import logging
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

from tracewake.records import TracewakeError
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import printable
from tracewake.tracer._daemon.state_dir import OpenRunEntry
from tracewake.tracer._ipc.channel import frame
from tracewake.tracer._ipc.messages import ObserverFailed
from tracewake.tracer._kernel import libc

log = logging.getLogger("tracewake")

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)


class ChildRole(Enum):
    """What a child process does. The value names it in the daemon's log."""

    WORKER = "worker"
    REQUEST_HANDLER = "clerk"
    CLEANUP = "closer"
    SWEEPER = "retention sweeper"


@dataclass
class ChildProcess:
    role: ChildRole
    uid: int
    deadline: float
    open_run: OpenRunEntry | None = None


class ChildSupervisor:
    def __init__(self, close_daemon_fds: Callable[[], None]) -> None:
        """`close_daemon_fds` is called in each new child, to close the fds that only the daemon may hold."""
        self.living: dict[int, ChildProcess] = {}
        self._close_daemon_fds = close_daemon_fds

    def start(
        self, child: ChildProcess, work: Callable[[], None], client: socket.socket | None = None
    ) -> int:
        """Fork a child that runs `work`, and return its pid. If `work` raises, the client is told why."""
        daemon = os.getpid()
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            if (pid := os.fork()) == 0:
                try:
                    self._detach(daemon)
                    _run_reporting_errors(child, work, client)
                finally:
                    os._exit(0)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self.living[pid] = child
        return pid

    def uids(self, *roles: ChildRole) -> list[int]:
        """Return the uid that each living child in one of these roles works for."""
        return [child.uid for child in self.living.values() if child.role in roles]

    def ended(self) -> Iterator[tuple[ChildProcess, int]]:
        """Reap and yield the children that have exited, each with its exit code or negated signal number."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self.living.pop(found[0], None):
                    yield child, os.waitstatus_to_exitcode(found[1])

    def kill_overdue(self) -> None:
        for pid, child in self.living.items():
            if time.monotonic() > child.deadline:
                role = child.role.value
                log.error("the %s with pid %d, for uid %d, is overdue: killing it", role, pid, child.uid)
                os.kill(pid, signal.SIGKILL)
                child.deadline = math.inf

    def _detach(self, daemon: int) -> None:
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != daemon:
            os._exit(1)
        os.setsid()  # Keep Ctrl-C from the child: the daemon stops its children itself.
        signal.set_wakeup_fd(-1)
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self._close_daemon_fds()


def refuse(client: socket.socket, reason: str) -> None:
    with client, suppress(OSError):
        client.sendall(frame(ObserverFailed(printable(reason))))


def _run_reporting_errors(
    child: ChildProcess, work: Callable[[], None], client: socket.socket | None
) -> None:
    subject = f"run {child.open_run.run_id}" if child.open_run else f"uid {child.uid}"
    try:
        work()
        return
    except (ConnectionError, TimeoutError):
        return
    except TracewakeError as error:
        debug_traceback(error)
        reason = str(error)
        log.warning("%s: %s", subject, printable(reason))
    except Exception as error:
        reason = f"the daemon failed: {getattr(error, 'strerror', None) or type(error).__name__}"
        log.exception("%s: the %s failed", subject, child.role.value)
    if client:
        refuse(client, reason)
