"""Starts the observer's process. Keep the imports light: `fork_ahead` runs before the rest is loaded."""

import atexit
import fcntl
import gc
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

_PASSED_ON = ("PYTHON", "LD_LIBRARY_PATH", "LANG", "LC_", "HOME", "TRACEWAKE_DEBUG", "TRACEWAKE_FAST_PATHS")
"""Prefixes of the variables that Python may need to start. The caller's other variables may be secrets."""
_DESCRIPTOR = 3
"""The lowest number for the observer's end of the socket: the first after the standard streams."""
_SHARED_MODULES = (
    "tracewake.policy._config.sensitive_paths",
    "tracewake.policy._judging.rules",
    "tracewake.records._originals.store",
    "tracewake.tracer._ipc.channel",
    "tracewake.tracer._ipc.messages",
    "tracewake.tracer._kernel.libc",
)
"""Both processes need these, and what they import. Loading them before the fork halves that work."""


class ObserverProcess:
    """The observer's process, held by a pidfd so that a reused pid is never signalled."""

    def __init__(self, pid: int, wire: socket.socket) -> None:
        # libc loads only on Linux, and other systems must import this module to reach the error message.
        from tracewake.tracer._kernel import libc

        self.wire = wire
        self.pid = pid
        self._handle = open(libc.pidfd_open(pid), "rb", buffering=0)  # noqa: SIM115
        self._send_signal = libc.pidfd_send_signal

    def kill(self) -> None:
        with suppress(ProcessLookupError, ValueError):
            self._send_signal(self._handle.fileno(), signal.SIGKILL)

    def wait(self, timeout: float) -> int:
        """Return the exit code or negated signal number. The process is killed after `timeout` seconds."""
        if self._handle.closed:
            return 0
        ended = select.poll()
        ended.register(self._handle)
        if not ended.poll(timeout * 1000):
            self.kill()
        with self._handle, suppress(ChildProcessError):  # The caller may be ignoring SIGCHLD.
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return 0


_waiting: dict[bool, ObserverProcess] = {}
"""The observer that was forked ahead, by whether it shares the caller's standard input."""


def fork_ahead(*, share_input: bool, in_place: bool) -> None:
    """Fork the next run's observer now, so that it loads its modules while the caller loads its own.

    Loading takes most of a short run's time. Call this only in a program that has just started: it must
    have one thread, and must not have loaded a key or the Docker SDK. `in_place` is a hint of what to load.
    """
    for name in _SHARED_MODULES:
        import_module(name)
    gc.freeze()  # A collection would write to every object, and so copy the pages that the processes share.
    ours, theirs = socket.socketpair()
    with theirs:
        if (pid := os.fork()) == 0:
            ours.close()
            _become_observer(theirs.fileno(), share_input, in_place)
    _waiting[share_input] = ObserverProcess(pid, ours)
    atexit.register(_end_unused_observer)


def _end_unused_observer() -> None:
    """It holds the caller's standard error open, so whoever reads that would wait for it."""
    for process in _waiting.values():
        process.wait(0)


def start_observer(*, share_input: bool) -> ObserverProcess:
    if share_input in _waiting:
        return _waiting.pop(share_input)
    ours, theirs = socket.socketpair()
    # If the caller has closed a standard stream, the socket has that number and would be overwritten.
    with theirs, socket.socket(fileno=fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTOR)) as passed:
        process = subprocess.Popen(
            # -P: the working folder may be the candidate's, and must not supply the observer's modules.
            [sys.executable, "-P", "-m", "tracewake.tracer._observer", str(passed.fileno())],
            env={name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)},
            stdin=None if share_input else subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[passed.fileno()],
            start_new_session=True,
        )
    process.returncode = 0  # ObserverProcess reaps it. Otherwise Popen would, and the status would be lost.
    return ObserverProcess(process.pid, ours)


def _become_observer(descriptor: int, share_input: bool, in_place: bool) -> NoReturn:
    status = 1
    try:
        gc.disable()  # Until it has loaded its modules.
        os.setsid()
        os.dup2(descriptor, _DESCRIPTOR)
        for number in (1,) if share_input else (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
        from tracewake.tracer._observer.__main__ import main

        status = main([str(_DESCRIPTOR)], expects_host=in_place)
    finally:
        os._exit(status)
