"""Starts one step's command, held back until it is traced and filtered."""

import errno
import os
import resource
import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from tracewake.records._text import printable
from tracewake.tracer._kernel import libc, seccomp
from tracewake.tracer._protocol import Exec

NOT_RUNNABLE = 126
NOT_FOUND = 127


@dataclass(frozen=True)
class Launcher:
    workspace: bytes
    user: int | None
    """The user and group to become. None keeps the observer's."""
    filter: bytes

    def launch(
        self, order: Exec, streams: tuple[int, int, int], follow: Callable[[int], None]
    ) -> tuple[int, int]:
        """Returns the child's id, and a pipe on which it says why, if it cannot run the command."""
        gate, opener = os.pipe()
        complaints, complainer = os.pipe()
        if (pid := os.fork()) == 0:
            os.close(opener)
            self._become_candidate(order, streams, gate, complainer)
        os.close(gate)
        os.close(complainer)
        try:
            follow(pid)
            os.write(opener, b"!")
        finally:
            os.close(opener)
        os.set_blocking(complaints, False)
        return pid, complaints

    def _become_candidate(
        self, order: Exec, streams: tuple[int, int, int], gate: int, complainer: int
    ) -> NoReturn:
        status, doing = NOT_RUNNABLE, "cannot start the command"
        try:
            if not os.read(gate, 1):
                os._exit(status)
            self._prepare(order, streams)
            doing = f"cannot enter the folder {printable(order.directory)}"
            os.chdir(os.path.join(self.workspace, order.directory))
            doing = f"cannot run {printable(order.argv[0])}"
            program = _find(order.argv[0], order.environment.get(b"PATH", b""))
            try:
                seccomp.install(self.filter)
            except OSError:
                doing = "the kernel refuses a seccomp filter, which tracing needs"
                raise
            _execute(program, order)
        except OSError as error:
            status = NOT_FOUND if error.errno == errno.ENOENT else NOT_RUNNABLE
            os.write(complainer, f"{doing}: {error.strerror}".encode())
        except ValueError as error:
            os.write(complainer, f"{doing}: {error}".encode())
        finally:
            os._exit(status)

    def _prepare(self, order: Exec, streams: tuple[int, int, int]) -> None:
        os.setpgid(0, 0)
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        if order.terminal:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            os.tcsetpgrp(0, os.getpid())
        # The kernel writes a core file with no system call, so no event could explain it.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if self.user is not None:
            os.setgroups([])  # setgid and setuid would leave these.
            os.setresgid(self.user, self.user, self.user)
            os.setresuid(self.user, self.user, self.user)
        libc.drop_capabilities()
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _find(name: bytes, search_path: bytes) -> bytes:
    found = name if b"/" in name else shutil.which(name, path=os.fsdecode(search_path))
    if found is None:
        raise OSError(
            errno.ENOENT, f"there is no such command on the sandbox's PATH ({printable(search_path)})"
        )
    return found


def _execute(program: bytes, order: Exec) -> NoReturn:
    try:
        os.execve(program, order.argv, order.environment)
    except OSError as error:
        if error.errno == errno.ENOENT and os.path.exists(program):
            raise OSError(errno.ENOENT, "the interpreter that it names is not in the sandbox") from None
        if error.errno != errno.ENOEXEC:
            raise
    # Like a shell, take a file with no #! line for a shell script.
    os.execve(b"/bin/sh", (b"sh", program, *order.argv[1:]), order.environment)
