"""Forks a step's process, which waits until it is traced, installs the seccomp filter and execs."""

import errno
import os
import resource
import shutil
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from msgspec import Struct

from tracewake.records._support.text import printable
from tracewake.tracer._config.sandbox_paths import become
from tracewake.tracer._ipc.messages import ExecCommand, StartRun, StepEnded
from tracewake.tracer._kernel import libc, seccomp
from tracewake.tracer._observer.file_step import FileStep
from tracewake.tracer._sandbox.context import SandboxContext

NOT_RUNNABLE = 126
NOT_FOUND = 127
_IGNORED = [number for number in signal.valid_signals() if signal.getsignal(number) is signal.SIG_IGN]
"""Signals ignored by Python or by its parent. Unless they are reset, the command would ignore them too."""
_GLIBC_SIGNALS = (32, 33)
"""glibc's internal signals. posix_spawn leaves them ignored, and only the raw syscall can reset them."""

AttachCallback = Callable[[int], None]
StepOutcome = Callable[[int, bool], StepEnded]
"""Builds a step's result from its exit code and whether it timed out."""


class StepLauncher(Struct, frozen=True):
    sandbox: SandboxContext
    filter: bytes
    start: StartRun

    def launch(
        self, command: ExecCommand, streams: tuple[int, int, int], follow: AttachCallback
    ) -> tuple[int, StepOutcome]:
        """Start a command. Return its pid, and the function to call when it has exited."""
        error_reader, error_writer = os.pipe()
        pid = _fork(partial(self._run_command, command, streams, error_writer), follow)
        os.close(error_writer)
        os.set_blocking(error_reader, False)

        def outcome(exit_code: int, timed_out: bool) -> StepEnded:
            with open(error_reader, "rb", buffering=0) as file:
                return StepEnded(command.step, exit_code, timed_out, (file.read() or b"").decode() or None)

        return pid, outcome

    def launch_file_step(self, step: FileStep, follow: AttachCallback) -> int:
        return _fork(partial(self._run_file_step, step), follow)

    def _run_file_step(self, step: FileStep) -> int:
        # No exec will close the observer's fds here, and a path in /proc/self/fd could reach them.
        libc.close_from(0, keep=self.sandbox.root_fds)
        self._leave_process_group()
        self._become_candidate()
        self._enter_workspace()
        self._install_filter()
        return step.perform()

    def _run_command(self, command: ExecCommand, streams: tuple[int, int, int], error_writer: int) -> int:
        doing = "cannot start the command"
        environment = self.start.environment | command.environment
        place = "your system" if self.start.sandbox.mode.is_host else "the sandbox"
        try:
            self._leave_process_group()
            for number, fd in enumerate(streams):
                os.dup2(fd, number)
            if command.terminal:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
                os.tcsetpgrp(0, os.getpid())
            # Once this process has the candidate's rights, another step could open its fds through /proc.
            libc.close_from(len(streams), keep=(error_writer, *self.sandbox.root_fds))
            self._become_candidate()
            doing = f"cannot enter the folder {printable(command.directory)}"
            os.chdir(os.path.join(self.sandbox.workspace, command.directory))
            doing = f"cannot run {printable(command.argv[0])}"
            program = _find(command.argv[0], environment.get(b"PATH", os.fsencode(os.defpath)), place)
            try:
                self._install_filter()
            except OSError:
                doing = "the kernel refuses a seccomp filter, which tracing needs"
                raise
            _execute(program, command.argv, environment, place)
        except (OSError, ValueError) as error:
            # Truncate to fit the pipe's buffer: the observer reads it only after this process has exited.
            os.write(error_writer, f"{doing:.1000}: {getattr(error, 'strerror', error)!s:.1000}".encode())
            return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE

    def _leave_process_group(self) -> None:
        os.setpgid(0, 0)

    def _enter_workspace(self) -> None:
        os.chdir(self.sandbox.workspace)

    def _install_filter(self) -> None:
        seccomp.install(self.filter)

    def _become_candidate(self) -> None:
        if not self.start.sandbox.mode.is_host:
            self._drop_privileges()
        for number in _IGNORED:
            signal.signal(number, signal.SIG_DFL)
        for own in _GLIBC_SIGNALS:
            libc.syscall("rt_sigaction", own, bytes(32), None, 8)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _drop_privileges(self) -> None:
        # Disable core dumps. The kernel writes them without a syscall, so no event would explain the file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if self.start.spec.limits.memory_bytes:
            # Make the OOM killer choose the command, so that the observer survives to report the limit.
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")
        if self.sandbox.become_root:
            self.sandbox.become_root()
            return
        if self.sandbox.user is not None:
            become(self.sandbox.user)
        libc.drop_capabilities()


def _fork(child: Callable[[], int], follow: AttachCallback) -> int:
    start_reader, start_writer = os.pipe()
    if (pid := os.fork()) == 0:
        status = NOT_RUNNABLE
        try:
            os.close(start_writer)
            if os.read(start_reader, 1):
                status = child()
        finally:
            os._exit(status)
    os.close(start_reader)
    try:
        follow(pid)
        os.write(start_writer, b"!")
    finally:
        os.close(start_writer)
    return pid


def _find(name: bytes, search_path: bytes, place: str) -> bytes:
    found = name if b"/" in name else shutil.which(name, path=os.fsdecode(search_path))
    if found is None:
        raise OSError(errno.ENOENT, f"there is no such command on {place}'s PATH ({printable(search_path)})")
    return found


def _execute(
    program: bytes, argv: tuple[bytes, ...], environment: dict[bytes, bytes], place: str
) -> NoReturn:
    try:
        os.execve(program, argv, environment)
    except OSError as error:
        if error.errno == errno.ENOENT and os.path.exists(program):
            raise OSError(errno.ENOENT, f"the interpreter that it names is not in {place}") from None
        if error.errno != errno.ENOEXEC:
            raise
    # Like a shell, run a file that has no #! line as a shell script.
    os.execve(b"/bin/sh", (b"sh", program, *argv[1:]), environment)
