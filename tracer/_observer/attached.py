"""The observer in somebody else's container, where each step must behave as it would under `docker exec`."""

import errno
import os
import select
import signal
import stat
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from tracewake.records._format.model import HarnessPhase, ScorerInput, UntracedActivity
from tracewake.tracer._fs.snapshots_attached import AttachedSnapshotter
from tracewake.tracer._ipc import messages
from tracewake.tracer._kernel import libc, procfs, seccomp
from tracewake.tracer._observer.launch import NOT_RUNNABLE, StepLauncher
from tracewake.tracer._observer.observer import Observer, RunningStep
from tracewake.tracer._observer.untraced_processes import UntracedProcessScanner
from tracewake.tracer._sandbox import attached
from tracewake.tracer._sandbox.accounts import UserAccount, find_account
from tracewake.tracer._state.tasks import TracedProcess

_HEARTBEAT_SECONDS = 0.5
_OUTPUT_WAIT_SECONDS = 2.0
"""How long `docker exec` waits, after a command has exited, for its children to close its output."""
_KILL_AFTER_SECONDS = 5.0
_PR_SET_KEEPCAPS = 8
_STOPPED = "the observer was stopped by a signal during the run"


class _AccountLauncher(StepLauncher, frozen=True):
    """Starts a step as one of the container's users, with the capabilities that the container gives it."""

    account: UserAccount
    capabilities: int

    def _leave_process_group(self) -> None:
        os.setsid()

    def _enter_workspace(self) -> None:
        with suppress(FileNotFoundError):  # Docker reads and writes files after the directory has gone.
            super()._enter_workspace()

    def _drop_privileges(self) -> None:
        account = self.account
        attached.restore_oom_adjustment()
        for fd in range(3):
            with suppress(OSError):  # Let the user reopen its pipes, as `> /dev/stderr` does.
                if stat.S_ISFIFO(os.fstat(fd).st_mode):
                    os.fchown(fd, account.uid, -1)
        libc.prctl(_PR_SET_KEEPCAPS, 1)
        os.setgroups(account.groups)
        os.setresgid(account.gid, account.gid, account.gid)
        os.setresuid(account.uid, account.uid, account.uid)
        # Keep the capabilities until the filter is installed. Docker too enters the directory with them.
        libc.drop_capabilities(procfs.own_capabilities())

    def _install_filter(self) -> None:
        seccomp.install(self.filter, no_new_privs=False)
        libc.drop_capabilities(self.capabilities)


class AttachedObserver(Observer):
    def _serve(self) -> None:
        own = {os.getpid(), attached.loader_pid()}
        self._scanner = UntracedProcessScanner(
            self._context.membership.task_ids, own, self._secrets.in_command
        )
        self._scanner.scan(0)
        # An interval timer keeps going while a viewer has paused the run, unlike the event loop's timers.
        signal.setitimer(signal.ITIMER_REAL, _HEARTBEAT_SECONDS, _HEARTBEAT_SECONDS)
        for number, action in ((signal.SIGALRM, self._beat), (signal.SIGCONT, self._note_stop)):
            fd = libc.signalfd(number)
            self._event_loop.watch(fd, partial(action, fd))
        super()._serve()

    def _beat(self, signals: int) -> None:
        """Show the recorder that the observer is not stopped, and look for untraced processes."""
        os.read(signals, 1024)
        self._channel.send(messages.RecordBatch([], []))
        self._scanner.scan(self._event_buffer.next_seq)

    def _note_stop(self, signals: int) -> None:
        """SIGCONT is the only trace of a SIGSTOP that has already ended."""
        with suppress(BlockingIOError):  # A later stop signal discards a pending SIGCONT.
            os.read(signals, 1024)
        self._event_buffer.gap(_STOPPED)

    def _untraced(self) -> UntracedActivity:
        snapshotter = self._context.snapshotter
        assert isinstance(snapshotter, AttachedSnapshotter)
        self._scanner.scan(self._event_buffer.next_seq)
        return UntracedActivity(self._scanner.found, *snapshotter.find_other_changes())

    def _start_step(
        self,
        message: messages.StepCommand,
        duty: HarnessPhase | None = None,
        given: ScorerInput | None = None,
    ) -> None:
        start = self._bootstrap.start
        settings = start.sandbox.attach
        assert settings is not None
        try:
            account = find_account(message.user or settings.user, settings.groups)
        except LookupError as error:
            ended = messages.StepEnded(message.step, NOT_RUNNABLE, failure=str(error), errno=errno.EUSERS)
            self._event_buffer.send(ended)
            return
        capabilities = 0 if account.uid else settings.capabilities & procfs.own_capabilities()
        if isinstance(message, messages.ExecCommand) and not start.environment.get(b"HOME"):
            message = replace(message, environment={b"HOME": account.home} | message.environment)
        self._launcher = _AccountLauncher(
            self._sandbox_context, self._bootstrap.filter, start, account, capabilities
        )
        super()._start_step(message, duty, given)

    def _open_streams(self, command: messages.ExecCommand) -> tuple[int, int, int]:
        """Give the input through a pipe, because some programs treat a file differently."""
        source, *outputs = self._streams.open(replace(command, input=b""))
        if command.input:
            os.close(source)
            source, sink = os.pipe()
            os.set_blocking(sink, False)
            self._feed(sink, memoryview(command.input))
        return source, outputs[0], outputs[1]

    def _feed(self, sink: int, rest: memoryview) -> None:
        try:
            rest = rest[os.write(sink, rest) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            rest = rest[:0]
        if rest:
            self._event_loop.watch(sink, partial(self._feed, sink, rest), select.POLLOUT)
        else:
            self._event_loop.forget(sink)
            os.close(sink)

    def _time_out(self, step: RunningStep) -> None:
        """End the step as timeout(1) does, which spares a daemon or a tmux server that it has started."""
        pid = next(pid for pid, running in self._steps.items() if running is step)
        if step.timer:
            step.timer.cancel()
        if pid in self._tracer.tasks:
            number, step.timed_out = signal.SIGKILL if step.timed_out else signal.SIGTERM, True
            try:
                os.killpg(pid, number)
            except ProcessLookupError:  # The process has not made its session yet.
                os.kill(pid, signal.SIGKILL)
            step.timer = self._event_loop.after(_KILL_AFTER_SECONDS, partial(self._time_out, step))

    def _on_exit(self, process: TracedProcess, exit_code: int) -> None:
        if process.pid in self._steps:
            self._end_after_output(process, exit_code, time.monotonic())

    def _end_after_output(self, process: TracedProcess, exit_code: int, exited_at: float) -> None:
        self._streams.drain()
        waited = time.monotonic() - exited_at
        if waited < _OUTPUT_WAIT_SECONDS and self._streams.is_open(process.step) and not self._aborted:
            again = partial(self._end_after_output, process, exit_code, exited_at)
            self._event_loop.after(0.001 + waited / 20, again)
        else:
            super()._on_exit(process, exit_code)
