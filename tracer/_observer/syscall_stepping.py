"""Stops a process at every syscall with PTRACE_SYSCALL, when its seccomp filters would miss one.

That is needed briefly while a later filter stage is waiting to be injected. It is needed permanently once the
process has its own filter, whose ERRNO, TRAP or KILL takes precedence over the observer's stop.
"""

import errno
import os
import signal

from tracewake.records._support.debug import debug_traceback
from tracewake.tracer._kernel import procfs, ptrace, seccomp
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._kernel.injection import FilterInjection
from tracewake.tracer._observer.dispatch import SyscallDispatcher, cause
from tracewake.tracer._state.tasks import FilterStage, TracedProcess, Tracee
from tracewake.tracer._syscalls import seccomp_stages
from tracewake.tracer._syscalls.syscall import TraceContext, succeeded


class SyscallStepper:
    def __init__(self, context: TraceContext, dispatcher: SyscallDispatcher) -> None:
        self._context = context
        self._dispatcher = dispatcher
        later = seccomp_stages.later(
            native(), context.detail, sockets=context.sockets is not None, fast_paths=context.fast_paths
        )
        self._later = later if context.adds_filters else []
        self._inherited = _count(procfs.read(b"/proc/self/status")) + 1
        self._injections: dict[int, FilterInjection] = {}
        self._entries: dict[int, tuple[int, ...]] = {}
        """Syscalls, by tid, that were entered but have not yet had the observer's seccomp stop."""
        if self._inherited > 1 and seccomp.has_listener():
            reason = "Tracewake runs under a seccomp filter with a listener, which can let calls pass unseen"
            context.event_buffer.gap(reason)

    def register(self, process: TracedProcess, status: bytes | None = None) -> None:
        """Set a new process's stage from the filter count in its /proc/PID/status, or else to the first."""
        added = 0 if status is None else _count(status) - self._inherited
        process.stage = self._stage_after(added)
        process.has_own_filter = process.stepped = added > len(self._later)

    def handle_stop(self, task: Tracee) -> bool:
        """Handle a syscall stop of a stepped process. Return False if it should go to the decoders."""
        tid, process = task.tid, task.process
        kind, entry, mark = ptrace.call_stop(tid)
        if tid in self._injections:
            if kind == ptrace.CALL_EXIT:
                result = ptrace.call_result(tid)
                self._injections.pop(tid).end()
                self._added(task, result)
            return True
        if kind == ptrace.CALL_EXIT:
            return self.report_if_refused(task, ptrace.call_result(tid))
        if process.required_stage > process.stage:
            return self._inject(task) if self._dispatcher.is_native(entry) else kind == ptrace.CALL_ENTRY
        if kind == ptrace.CALL_ENTRY:
            self._entries[tid] = entry
        elif mark == seccomp.MARK:
            self._entries.pop(tid, None)
            return False
        else:
            # The tracee's own filter returned SECCOMP_RET_TRACE. Untraced, that gives ENOSYS.
            ptrace.skip_call(tid, -errno.ENOSYS)
        return True

    def report_if_refused(self, task: Tracee, result: int | None) -> bool:
        """At a syscall's exit: if the tracee's own filter refused it, report the attempt and return True."""
        if (entry := self._entries.pop(task.tid, None)) is None:
            return False
        # The syscall never ran, so a success is false: SECCOMP_RET_ERRNO can return 0, and TRAP sets no
        # result.
        self._dispatcher.decode_refused(task, entry, -errno.EPERM if succeeded(result) else result)
        return True

    def forget(self, tid: int) -> None:
        self._injections.pop(tid, None)
        self._entries.pop(tid, None)

    def _inject(self, task: Tracee) -> bool:
        program = next(program for stage, program in self._later if stage > task.process.stage)
        try:
            self._injections[task.tid] = FilterInjection(task.tid, program)
        except OSError as error:
            if not ptrace.is_in_call(task.tid):
                raise ProcessLookupError from None
            debug_traceback(error)
            self._give_up(task, cause(error))
        return True

    def _added(self, task: Tracee, result: int) -> None:
        process = task.process
        if result:
            self._give_up(task, errno.errorcode.get(-result, str(result)))
        else:
            process.stage = self._stage_after(sum(stage <= process.stage for stage, _ in self._later) + 1)
            process.stepped = process.required_stage > process.stage

    def _give_up(self, task: Tracee, why: str) -> None:
        self._context.gap(task, f"could not be given a filter that the observer needs: {why}")
        if self._context.enforcer:  # The syscalls that the filter was to stop would run unchecked.
            os.kill(task.process.pid, signal.SIGKILL)
        task.process.stage, task.process.stepped = FilterStage.EVERYTHING, False

    def _stage_after(self, added: int) -> FilterStage:
        """Return the stage after `added` injections. A stage with no filter at this detail is skipped."""
        return FilterStage(self._later[added][0] - 1) if added < len(self._later) else FilterStage.EVERYTHING


def _count(status: bytes) -> int:
    return int(procfs.field(status, b"Seccomp_filters"))
