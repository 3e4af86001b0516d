"""Syscalls whose effects the observer cannot follow. Each is refused, or causes a gap."""

import errno
from dataclasses import dataclass

from tracewake.records import Operation
from tracewake.records._format.events import Extra
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._state.tasks import ExitHandler
from tracewake.tracer._syscalls.syscall import Syscall, succeeded


@dataclass(frozen=True, slots=True)
class UnsupportedSyscall:
    """Lets the syscall run, and records a gap if it succeeds."""

    reason: str

    def __call__(self, call: Syscall) -> ExitHandler | None:
        def finish(result: int | None) -> None:
            if result is None or succeeded(result):
                call.gap(f"used {call.name}: {self.reason}")

        return finish


UNKNOWN_REQUEST = UnsupportedSyscall("the observer does not know what that request does")
USERFAULTFD = UnsupportedSyscall("it can change memory after the observer has read it")


@dataclass(frozen=True, slots=True)
class RefusedSyscall:
    """Fails the syscall with ENOSYS, so that the program falls back as it would on an old kernel."""

    reason: str

    def __call__(self, call: Syscall) -> None:
        ptrace.skip_call(call.task.tid, -errno.ENOSYS)
        event_buffer, extra = call.context.event_buffer, Extra(reason=self.reason)
        event_buffer.event(call.task.process, call.name, Operation.REFUSED, errno="ENOSYS", extra=extra)


def foreign(call: Syscall) -> None:
    call.gap("made a 32-bit or x32 system call, which the observer does not decode")


class AccessProcessMemory(UnsupportedSyscall):
    def __call__(self, call: Syscall) -> ExitHandler | None:
        # A process may access its own memory. It passes its pid in its innermost PID namespace.
        own = call.integer(0) in (ids[-1] for ids in call.task.ids())
        return None if own else UnsupportedSyscall.__call__(self, call)
