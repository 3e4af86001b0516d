"""The ptrace loop: follows every task, passes signals on, and holds tasks when asked to."""

import errno
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from tracewake.records import Operation, TracewakeError
from tracewake.records._format.events import Extra
from tracewake.tracer._kernel import procfs, ptrace
from tracewake.tracer._observer.dispatch import SyscallDispatcher
from tracewake.tracer._observer.syscall_stepping import SyscallStepper
from tracewake.tracer._state.event_buffer import OBSERVER
from tracewake.tracer._state.tasks import TracedProcess, Tracee
from tracewake.tracer._syscalls.syscall import INTERRUPTED, Syscall, TraceContext

_FORKS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MAX_EXCLUSIVE_SECONDS = 2.0
"""A call that runs alone may turn out to wait for another task, as on a file lease."""
_AT_ENTRY = ptrace.EVENT_SECCOMP << 16 | signal.SIGTRAP << 8 | 0x7F
_AT_EXIT = ptrace.SYSCALL_STOP << 8 | 0x7F
_AT_DEATH = ptrace.EVENT_EXIT << 16 | signal.SIGTRAP << 8 | 0x7F
_SPINS = range(200)
"""Waking from a sleep costs more than asking this many times for the next stop."""
_SPINS_IN_VAIN = 8
"""After this many in a row the cores may all be busy, with the task waiting for ours. Only one wait in as
many then spins."""


class PtraceLoop:
    def __init__(
        self,
        context: TraceContext,
        on_exit: Callable[[TracedProcess, int], None],
        on_stop: Callable[[TracedProcess], None],
    ) -> None:
        """`on_exit` takes the exit code as a shell reports it. `on_stop` is for job control."""
        self.tasks: dict[int, Tracee] = {}
        self.has_children = False
        self.paused = False
        self.due = math.inf
        """When `serve` must next be called even if no task has stopped, by `time.monotonic`."""
        self._event_buffer = context.event_buffer
        self._context = context
        self._dispatcher = SyscallDispatcher(context)
        self._stepper = SyscallStepper(context, self._dispatcher)
        self._on_exit = on_exit
        self._on_stop = on_stop
        self._exclusive: Tracee | None = None
        self._deferred: dict[int, int] = {}
        """Stops that were reported but not yet looked at."""
        self._held: dict[int, tuple[int, int]] = {}
        """Tasks that were looked at but not yet resumed, with how to resume them."""
        self._doomed: set[int] = set()
        self._killing_all = False
        self._sleeps = 0

    @property
    def pids(self) -> tuple[int, ...]:
        return tuple(sorted({task.process.pid for task in self.tasks.values()}))

    def follow(self, pid: int, step: int) -> None:
        try:
            ptrace.seize(pid)
        except OSError as error:
            raise TracewakeError(
                f"the kernel refuses ptrace ({error.strerror}). Tracing needs kernel.yama.ptrace_scope "
                "below 3, a container that allows ptrace, and no other tracer or debugger above it"
            ) from error
        self.tasks[pid] = Tracee(pid, TracedProcess(pid, step, OBSERVER.program, is_first=True))
        self._context.membership.task_ids.add(pid)
        self._stepper.take_in(self.tasks[pid].process)
        self.has_children = True

    def serve(self, until: float) -> bool:
        """Handle stops until there is none, or until that time. True if more may be waiting."""
        waitpid, options = os.waitpid, ptrace.WAIT_ALL | os.WNOHANG
        while (now := time.monotonic()) < until:
            if now >= self.due:
                self._end_exclusive()
            if self._deferred and not self.paused and self._exclusive is None:
                tid = next(iter(self._deferred))
                self._stopped(tid, self._deferred.pop(tid))
                continue
            try:
                tid, status = waitpid(-1, options)
                if not tid and (self._sleeps <= _SPINS_IN_VAIN or not self._sleeps % _SPINS_IN_VAIN):
                    for _ in _SPINS:
                        tid, status = waitpid(-1, options)
                        if tid:
                            self._sleeps = 0
                            break
            except ChildProcessError:
                self.has_children = False
                return False
            if not tid:
                self._sleeps += 1
                return False
            if status & 0xFF != 0x7F:
                self._died(tid, status)
            elif status == _AT_DEATH:
                self._dying(tid)
            elif self.paused or (self._exclusive is not None and self._exclusive.tid != tid):
                self._deferred[tid] = status
            else:
                self._stopped(tid, status)
        return True

    def pause(self) -> None:
        self.paused = True
        for tid in self.tasks.keys() - self._deferred.keys() - self._held.keys():
            with suppress(ProcessLookupError):
                ptrace.interrupt(tid)

    def resume(self) -> None:
        self.paused = False
        held, self._held = self._held, {}
        for tid, (request, number) in held.items():
            ptrace.resume(request, tid, number)
        if self._exclusive is not None:
            self.due = time.monotonic() + _MAX_EXCLUSIVE_SECONDS
            if (status := self._deferred.pop(self._exclusive.tid, None)) is not None:
                self._stopped(self._exclusive.tid, status)

    def kill(self, step: int | None = None) -> None:
        """End the processes of one step, or all, along with any that they are just starting."""
        if step is None:
            self._killing_all = True
        else:
            self._doomed.add(step)
        for task in self.tasks.values():
            self._kill_if_doomed(task.process)

    def _kill_if_doomed(self, process: TracedProcess) -> None:
        if self._killing_all or process.step in self._doomed:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def _stopped(self, tid: int, status: int) -> None:
        task = self.tasks.get(tid) or self._adopt(tid, None)
        if task is None:
            return
        process, request, deliver = task.process, 0, 0
        try:
            if process.stepped and status in (_AT_ENTRY, _AT_EXIT) and self._stepper.takes(task):
                pass
            elif status == _AT_ENTRY:
                task.may_go_early = True
                exclusive = self._dispatcher.enter(task, ptrace.call_entry(tid))
                if not task.may_go_early:
                    return
                task.may_go_early = False
                if process.required_stage > process.stage:
                    task.finish = None  # The call starts again once the filter is in.
                    self._stepper.takes(task)
                elif exclusive:
                    self._exclusive, self.due = task, time.monotonic() + _MAX_EXCLUSIVE_SECONDS
            elif status == _AT_EXIT:
                # An event may pause the run only if someone listens, and then the task must still be here.
                early = task.may_go_early = self._event_buffer.on_event is None
                self._dispatcher.leave(task, ptrace.call_result(tid))
                if self._exclusive is task:
                    self._end_exclusive()
                if early and not task.may_go_early:
                    return
                task.may_go_early = False
            elif (event := status >> 16) in _FORKS:
                if (child := ptrace.event_message(tid)) not in self.tasks:
                    self._adopt(child, process)
            elif event == ptrace.EVENT_EXEC:
                task = self._replace_leader(task, ptrace.event_message(tid))
                process.open_in_doubt = False
                self._leave(task, 0)
            elif event != ptrace.EVENT_STOP:
                deliver = status >> 8 & 0xFF
            elif status >> 8 & 0xFF in _STOPPING:
                # A group-stop. LISTEN leaves the task stopped, as it would be untraced, until SIGCONT.
                request = ptrace.LISTEN
                if tid == process.pid:
                    self._on_stop(process)
            request = request or (ptrace.SYSCALL if task.finish or process.stepped else ptrace.CONT)
            if self.paused:
                self._held[tid] = request, deliver
            else:
                ptrace.resume(request, tid, deliver)
        except ProcessLookupError:
            task.may_go_early = False  # It was killed, and its death will be reported next.

    def _dying(self, tid: int) -> None:
        """Its descriptors are still open, so a call that it was killed in can be seen through."""
        self._deferred.pop(tid, None)
        self._held.pop(tid, None)
        if task := self.tasks.get(tid):
            self._stepper.refused(task, None)
            if task.finish:
                with suppress(ProcessLookupError):
                    if (result := ptrace.result_at_death(tid)) == -errno.ENOSYS:
                        self._dispatcher.never_made(task, None)
                    self._leave(task, None if result in INTERRUPTED else result)
        ptrace.resume(ptrace.CONT, tid, 0)

    def _cut_off(self, task: Tracee) -> None:
        """A call is still open here if the task was killed at its entry, and so never made it.

        Otherwise only a kill during another thread's exec can take a task past the stop at its death.
        """
        process = task.process
        if task.finish and process.fd_trackers and process.in_exec:
            process.open_in_doubt = True
        self._stepper.forget(task.tid)
        self._dispatcher.never_made(task, None)
        self._leave(task, None)
        self._context.resolver.forget(task)

    def _leave(self, task: Tracee, result: int | None) -> None:
        self._dispatcher.leave(task, result)
        if self._exclusive is task:
            self._end_exclusive()

    def _end_exclusive(self) -> None:
        self.due = math.inf
        self._context.changes += 1
        if not self.paused or self._exclusive is None or self._exclusive.finish is None:
            self._exclusive = None

    def _replace_leader(self, leader: Tracee, former_tid: int) -> Tracee:
        """A thread that calls exec takes over the process's id, and the leader vanishes unreported."""
        former = self.tasks.get(former_tid, leader)
        if former is leader or former.process is not leader.process:
            return leader
        self._cut_off(leader)
        leader.process.other_threads -= 1
        task = self.tasks[leader.tid] = self.tasks.pop(former_tid)
        self._context.resolver.forget(task)
        task.renumber(leader.tid)
        return task

    def _adopt(self, tid: int, parent: TracedProcess | None) -> Tracee | None:
        """Take in a new task, at its parent's fork event or at its own first stop, whichever comes first."""
        try:
            status = procfs.status(tid)
        except OSError:
            return None
        # A parent that is killed at its fork event tells its exit status in place of its child's id.
        if (
            int(procfs.field(status, b"TracerPid")) != os.getpid()
            or procfs.field(status, b"State")[:1] in b"ZX"
        ):
            return None
        pid = int(procfs.field(status, b"Tgid"))
        if pid != tid and pid in self.tasks:
            process = self.tasks[pid].process
            process.other_threads += 1
        else:
            known = self.tasks.get(int(procfs.field(status, b"PPid")))
            parent = parent or (known.process if known else OBSERVER)
            process = TracedProcess(pid, parent.step, parent.program, latent_mappings=parent.latent_mappings)
            self._stepper.take_in(process, status)
            self._event_buffer.event(parent, "clone", Operation.SPAWN, extra=Extra(child=pid))
        self.tasks[tid] = Tracee(tid, process)
        self._context.membership.task_ids.add(tid)
        self._kill_if_doomed(process)
        return self.tasks[tid]

    def _died(self, tid: int, status: int) -> None:
        self._deferred.pop(tid, None)
        self._held.pop(tid, None)
        task = self.tasks.pop(tid, None)
        if task is None:
            return  # An orphan, reported once to its tracer and now again to its new parent.
        self._cut_off(task)
        # The kernel reports a thread group's leader last.
        if tid != task.process.pid:
            task.process.other_threads -= 1
        else:
            if task.process.open_in_doubt:
                Syscall(self._context, task, "", ()).gap(
                    "was killed during an exec, with an open in another thread"
                )
            code = os.waitstatus_to_exitcode(status)
            extra = Extra(status=code) if code >= 0 else Extra(signal=_signal_name(-code))
            self._event_buffer.event(task.process, "exit", Operation.EXIT, extra=extra)
            self._on_exit(task.process, code if code >= 0 else 128 - code)


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
