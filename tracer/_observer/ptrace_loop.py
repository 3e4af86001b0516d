"""The waitpid loop: follows every tracee, forwards signals, and pauses tracees on request."""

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
from tracewake.tracer._observer import compiled_stops
from tracewake.tracer._observer.dispatch import EntryAction, SyscallDispatcher
from tracewake.tracer._observer.event_loop import EventLoop
from tracewake.tracer._observer.stop_waiter import HANDLED, StopWaiter
from tracewake.tracer._observer.syscall_stepping import SyscallStepper
from tracewake.tracer._state.event_buffer import OBSERVER
from tracewake.tracer._state.tasks import TracedProcess, Tracee
from tracewake.tracer._syscalls.syscall import INTERRUPTED, TraceContext

_FORKS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MAX_EXCLUSIVE_SECONDS = 2.0
"""How long other tracees wait for an exclusive syscall. It may be waiting for one, as on a file lease."""
_AT_ENTRY, _AT_EXIT, _AT_DEATH = ptrace.AT_ENTRY, ptrace.AT_EXIT, ptrace.AT_DEATH
_RESUME_ALONE, _SKIP, _WAIT = EntryAction.RESUME_ALONE, EntryAction.SKIP, EntryAction.WAIT


class PtraceLoop:
    def __init__(
        self,
        context: TraceContext,
        event_loop: EventLoop,
        on_exit: Callable[[TracedProcess, int], None],
        on_stop: Callable[[TracedProcess], None],
        read_output: Callable[[], None],
    ) -> None:
        """`on_exit` gets the exit code as a shell reports it. `on_stop` reports a job-control stop.

        `read_output` is called while a process is stopped at its start, exec or exit. What was printed
        before that moment is then recorded before its event, which tells whose output it is.
        """
        self.tasks = context.tasks
        self.has_children = False
        self.paused = False
        self.due = math.inf
        """When the exclusive syscall times out, by `time.monotonic`. `serve` must be called by then."""
        self._event_buffer = context.event_buffer
        self._context = context
        self._dispatcher = SyscallDispatcher(context)
        self._stepper = SyscallStepper(context, self._dispatcher)
        compiled = compiled_stops.set_up(context, self._dispatcher)
        self._waiter = StopWaiter(event_loop, context.cpu_sharing, context.tasks, compiled)
        self._on_exit = on_exit
        self._on_stop = on_stop
        self._read_output = read_output
        self._exclusive: Tracee | None = None
        self._deferred: dict[int, int] = {}
        """Wait statuses, by tid, that were put off by a pause or by an exclusive syscall."""
        self._held: dict[int, tuple[int, int]] = {}
        """Tracees whose stop was handled during a pause, with the request and signal to resume them."""
        self._killed_steps: set[int] = set()
        self._killing_all = False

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
        self._stepper.register(self.tasks[pid].process)
        self.has_children = True

    def serve(self, until: float) -> bool:
        """Handle stops until none is pending or the time is `until`. Return True if more may be pending."""
        next_stop = self._waiter.next
        while (now := time.monotonic()) < until:
            if now >= self.due:
                self._context.changes += 1
                self._end_exclusive()
            is_free = not self.paused and self._exclusive is None
            if self._deferred and is_free:
                tid = next(iter(self._deferred))
                self._stopped(tid, self._deferred.pop(tid))
                continue
            try:
                tid, status = next_stop(now, until if is_free else 0)
            except ChildProcessError:
                self.has_children = False
                return False
            if not tid:
                return bool(self._context.cpu_sharing.tid)
            if tid == HANDLED:
                continue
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

    def release(self, task: Tracee) -> None:
        """Handle the entry stop of a tracee that has waited for an answer again, at the next `serve`."""
        self._deferred[task.tid] = _AT_ENTRY

    def kill(self, step: int | None = None) -> None:
        """Kill the processes of one step, or of all, and any child of theirs that appears later."""
        if step is None:
            self._killing_all = True
        else:
            self._killed_steps.add(step)
        for task in self.tasks.values():
            self._kill_if_due(task.process)

    def _kill_if_due(self, process: TracedProcess) -> None:
        if self._killing_all or process.step in self._killed_steps:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def _stopped(self, tid: int, status: int) -> None:
        task = self.tasks.get(tid) or self._adopt(tid, None)
        if task is None:
            return
        process, request, deliver = task.process, 0, 0
        if process.hook:
            process.hook.on_stop(status)
            return
        try:
            if process.stepped and status in (_AT_ENTRY, _AT_EXIT) and self._stepper.handle_stop(task):
                pass
            elif status == _AT_ENTRY:
                task.may_resume_early = True
                action = self._dispatcher.enter(task, ptrace.call_entry(tid))
                if not task.may_resume_early:
                    return
                task.may_resume_early = False
                if action is _WAIT:
                    return
                if process.required_stage > process.stage and action is not _SKIP:
                    task.finish = None  # The syscall restarts after the filter is injected.
                    self._stepper.handle_stop(task)
                elif action is _RESUME_ALONE:
                    self._exclusive, self.due = task, time.monotonic() + _MAX_EXCLUSIVE_SECONDS
            elif status == _AT_EXIT:
                # A listener may pause the run at this event, so resume early only if there is no listener.
                early = task.may_resume_early = self._event_buffer.on_event is None
                self._leave(task, ptrace.call_result(tid))
                if early and not task.may_resume_early:
                    return
                task.may_resume_early = False
            elif (event := status >> 16) in _FORKS:
                process.has_own_memory &= event == ptrace.EVENT_FORK
                if (child := ptrace.event_message(tid)) not in self.tasks:
                    self._adopt(child, process)
            elif event == ptrace.EVENT_EXEC:
                task = self._replace_leader(task, ptrace.event_message(tid))
                process.open_unconfirmed = False
                self._read_output()
                self._leave(task, 0)
                if process.hook:
                    return  # It stays stopped until its payload has been read.
            elif event != ptrace.EVENT_STOP:
                deliver = status >> 8 & 0xFF
            elif status >> 8 & 0xFF in _STOPPING:
                # A group-stop. PTRACE_LISTEN leaves the tracee stopped until SIGCONT, as if it were untraced.
                request = ptrace.LISTEN
                if tid == process.pid:
                    self._on_stop(process)
            request = request or (ptrace.SYSCALL if task.finish or process.stepped else ptrace.CONT)
            if self.paused:
                self._held[tid] = request, deliver
            else:
                ptrace.resume(request, tid, deliver)
        except ProcessLookupError:
            task.may_resume_early = False  # The tracee was killed, and waitpid will report that next.

    def _dying(self, tid: int) -> None:
        """At PTRACE_EVENT_EXIT, finish decoding the tracee's last syscall while its fds are still open."""
        self._deferred.pop(tid, None)
        self._held.pop(tid, None)
        if task := self.tasks.get(tid):
            self._stepper.report_if_refused(task, None)
            if task.finish:
                with suppress(ProcessLookupError):
                    if (result := ptrace.result_at_death(tid)) == -errno.ENOSYS:
                        self._dispatcher.leave_unexecuted(task, None)
                    self._leave(task, None if result in INTERRUPTED else result)
        self._read_output()
        ptrace.resume(ptrace.CONT, tid, 0)

    def _clean_up(self, task: Tracee) -> None:
        """Clean up after a dead tracee, and end any syscall that it was still in.

        That happens if it was killed at the entry, or if a kill during an exec skipped PTRACE_EVENT_EXIT.
        """
        process = task.process
        if task.finish and process.fd_trackers and process.in_exec:
            process.open_unconfirmed = True
        self._stepper.forget(task.tid)
        self._dispatcher.leave_unexecuted(task, None)
        self._leave(task, None)
        self._context.resolver.forget(task)

    def _leave(self, task: Tracee, result: int | None) -> None:
        if self._exclusive is not task:
            self._dispatcher.leave(task, result)
            return
        # Count the change before the exit handler caches a new file's fd, or that entry is stale at once.
        self._context.changes += 1
        self._dispatcher.leave(task, result)
        self._end_exclusive()

    def _end_exclusive(self) -> None:
        self.due = math.inf
        if not self.paused or self._exclusive is None or self._exclusive.finish is None:
            self._exclusive = None

    def _replace_leader(self, leader: Tracee, former_tid: int) -> Tracee:
        """Handle an exec by a non-leader thread: it takes the leader's tid, and no exit is reported."""
        former = self.tasks.get(former_tid, leader)
        if former is leader or former.process is not leader.process:
            return leader
        self._clean_up(leader)
        leader.process.other_threads -= 1
        task = self.tasks[leader.tid] = self.tasks.pop(former_tid)
        self._context.resolver.forget(task)
        task.renumber(leader.tid)
        return task

    def _adopt(self, tid: int, parent: TracedProcess | None) -> Tracee | None:
        """Register a new tracee, at its parent's fork event or its own first stop, whichever is first."""
        try:
            status = procfs.status(tid)
        except (FileNotFoundError, ProcessLookupError):  # After any other error it would stay stopped.
            return None
        # Check that `tid` is a live tracee: a parent killed at its fork event reports its exit status
        # instead.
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
            self._stepper.register(process, status)
            self._read_output()
            self._event_buffer.event(parent, "clone", Operation.SPAWN, extra=Extra(child=pid))
        self.tasks[tid] = Tracee(tid, process)
        self._context.membership.task_ids.add(tid)
        self._kill_if_due(process)
        return self.tasks[tid]

    def _died(self, tid: int, status: int) -> None:
        self._deferred.pop(tid, None)
        self._held.pop(tid, None)
        task = self.tasks.pop(tid, None)
        if task is None:
            return  # An orphan's exit is reported twice: to its tracer, and to its new parent.
        self._clean_up(task)
        # The kernel reports a thread group's leader last.
        if tid != task.process.pid:
            task.process.other_threads -= 1
        else:
            if task.process.hook:
                task.process.hook.on_death()
            if known := self._context.known_results:
                known.forget(tid)
            if task.process.open_unconfirmed:
                self._context.gap(task, "was killed during an exec, with an open in another thread")
            code = os.waitstatus_to_exitcode(status)
            extra = Extra(status=code) if code >= 0 else Extra(signal=_signal_name(-code))
            self._event_buffer.event(task.process, "exit", Operation.EXIT, extra=extra)
            self._on_exit(task.process, code if code >= 0 else 128 - code)


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
