"""The ptrace loop: follows every task, passes signals on, and holds tasks when asked to."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from tracewake.records import Operation, TracewakeError
from tracewake.records._events import Extra
from tracewake.tracer._calls.call import Scene
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._observer.dispatch import Dispatcher
from tracewake.tracer._reporter import OBSERVER
from tracewake.tracer._tasks import Process, Task

_FORKS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MAX_EXCLUSIVE_SECONDS = 2.0
"""A call that runs alone may turn out to wait for another task, as on a file lease."""
_SPINS = 100
"""Waking from a sleep costs more than asking this many times for the next stop."""


class Tracer:
    def __init__(
        self, scene: Scene, on_exit: Callable[[Process, int], None], on_stop: Callable[[Process], None]
    ) -> None:
        """`on_exit` takes the exit code as a shell reports it. `on_stop` is for job control."""
        self.tasks: dict[int, Task] = {}
        self.has_children = False
        self.paused = False
        self.due = math.inf
        """When `serve` must next be called even if no task has stopped, by `time.monotonic`."""
        self._reporter = scene.reporter
        self._dispatcher = Dispatcher(scene)
        self._on_exit = on_exit
        self._on_stop = on_stop
        self._exclusive: Task | None = None
        self._deferred: dict[int, int] = {}
        """Stops that were reported but not yet looked at."""
        self._held: dict[int, tuple[int, int]] = {}
        """Tasks that were looked at but not yet resumed, with how to resume them."""
        self._doomed: set[int] = set()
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
        self.tasks[pid] = Task(pid, Process(pid, step, OBSERVER.program))
        self.has_children = True

    def serve(self, until: float) -> bool:
        """Handle stops until there is none, or until that time. True if more may be waiting."""
        waitpid, options, idle = os.waitpid, ptrace.WAIT_ALL | os.WNOHANG, 0
        while (now := time.monotonic()) < until:
            if now >= self.due:
                self._end_exclusive()
            if self._deferred and not self.paused and self._exclusive is None:
                tid = next(iter(self._deferred))
                self._stopped(tid, self._deferred.pop(tid))
                continue
            try:
                tid, status = waitpid(-1, options)
            except ChildProcessError:
                self.has_children = False
                return False
            if not tid:
                idle += 1
                if idle > _SPINS:
                    return False
            elif status & 0xFF != 0x7F:
                self._died(tid, status)
            elif self.paused or (self._exclusive is not None and self._exclusive.tid != tid):
                self._deferred[tid] = status
            else:
                idle = 0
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

    def _kill_if_doomed(self, process: Process) -> None:
        if self._killing_all or process.step in self._doomed:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)

    def _stopped(self, tid: int, status: int) -> None:
        event, number = status >> 16, status >> 8 & 0xFF
        task = self.tasks.get(tid) or self._adopt(tid, None)
        if task is None:
            return
        request, deliver = None, 0
        try:
            if event == ptrace.EVENT_SECCOMP:
                if self._dispatcher.enter(task):
                    self._exclusive, self.due = task, time.monotonic() + _MAX_EXCLUSIVE_SECONDS
            elif number == ptrace.SYSCALL_STOP:
                # An event may pause the run only if someone listens, and then the task must still be here.
                early = task.may_go_early = self._reporter.on_event is None
                self._leave(task, ptrace.call_result(tid))
                if early and not task.may_go_early:
                    return
                task.may_go_early = False
            elif event in _FORKS:
                if (child := ptrace.event_message(tid)) not in self.tasks:
                    self._adopt(child, task.process)
            elif event == ptrace.EVENT_EXEC:
                task = self._replace_leader(task, ptrace.event_message(tid))
                self._leave(task, 0)
            elif event != ptrace.EVENT_STOP:
                deliver = number
            elif number in _STOPPING:
                # A group-stop. LISTEN leaves the task stopped, as it would be untraced, until SIGCONT.
                request = ptrace.LISTEN
                if tid == task.process.pid:
                    self._on_stop(task.process)
            request = request or (ptrace.CONT if task.finish is None else ptrace.SYSCALL)
            if self.paused:
                self._held[tid] = request, deliver
            else:
                ptrace.resume(request, tid, deliver)
        except ProcessLookupError:
            task.may_go_early = False  # It was killed, and its death will be reported next.

    def _leave(self, task: Task, result: int | None) -> None:
        self._dispatcher.leave(task, result)
        if self._exclusive is task:
            self._end_exclusive()

    def _end_exclusive(self) -> None:
        self.due = math.inf
        if not self.paused or self._exclusive is None or self._exclusive.finish is None:
            self._exclusive = None

    def _replace_leader(self, leader: Task, former_tid: int) -> Task:
        """A thread that calls exec takes over the process's id, and the leader vanishes unreported."""
        if former_tid == leader.tid or former_tid not in self.tasks:
            return leader
        self._leave(leader, None)
        task = self.tasks[leader.tid] = self.tasks.pop(former_tid)
        task.renumber(leader.tid)
        return task

    def _adopt(self, tid: int, parent: Process | None) -> Task | None:
        """Take in a new task, at its parent's fork event or at its own first stop, whichever comes first."""
        try:
            with open(f"/proc/{tid}/status", "rb") as file:
                status = dict(line.partition(b":\t")[::2] for line in file.read().split(b"\n"))
        except OSError:
            return None
        if status[b"State"].startswith((b"Z", b"X")):
            return None
        pid = int(status[b"Tgid"])
        if pid != tid and pid in self.tasks:
            process = self.tasks[pid].process
            process.threaded = True
        else:
            known = self.tasks.get(int(status[b"PPid"]))
            parent = parent or (known.process if known else OBSERVER)
            process = Process(pid, parent.step, parent.program, latent_mappings=parent.latent_mappings)
            self._reporter.event(parent, "clone", Operation.SPAWN, extra=Extra(child=pid))
        self.tasks[tid] = Task(tid, process)
        self._kill_if_doomed(process)
        return self.tasks[tid]

    def _died(self, tid: int, status: int) -> None:
        self._deferred.pop(tid, None)
        self._held.pop(tid, None)
        task = self.tasks.pop(tid, None)
        if task is None:
            return  # An orphan, reported once to its tracer and now again to its new parent.
        self._leave(task, None)
        # The kernel reports a thread group's leader last.
        if tid == task.process.pid:
            code = os.waitstatus_to_exitcode(status)
            extra = Extra(status=code) if code >= 0 else Extra(signal=_signal_name(-code))
            self._reporter.event(task.process, "exit", Operation.EXIT, extra=extra)
            self._on_exit(task.process, code if code >= 0 else 128 - code)


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
