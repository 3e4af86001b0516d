"""Syscalls whose effects the observer cannot follow. Each is refused, or causes a gap."""

import errno

from msgspec import Struct

from tracewake.records import Event, Operation
from tracewake.records._format.events import Extra
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._state.tasks import ExitHandler
from tracewake.tracer._syscalls.syscall import Syscall, succeeded


class UncheckableCallError(Exception):
    """The policy is enforced, and a syscall could get around it. The arguments are an errno and a reason."""


def refuse_if_enforcing(call: Syscall, error: int, reason: str) -> None:
    if call.enforcer and call.enforcer.applies_to(call):
        raise UncheckableCallError(error, reason)


class UnsupportedSyscall(Struct, frozen=True):
    """Lets the syscall run, and records a gap if it succeeds. If the policy is enforced, refuses it."""

    reason: str
    error: int = errno.EPERM

    def __call__(self, call: Syscall) -> ExitHandler | None:
        refuse_if_enforcing(call, self.error, self.reason)

        def finish(result: int | None) -> None:
            if result is None or succeeded(result):
                call.gap(f"used {call.name}: {self.reason}")

        return finish


UNKNOWN_REQUEST = UnsupportedSyscall("the observer does not know what that request does", errno.EINVAL)
USERFAULTFD = UnsupportedSyscall("it can change memory after the observer has read it")


class RefusedSyscall(Struct, frozen=True):
    """Fails the syscall with ENOSYS, so that the program falls back as it would on an old kernel."""

    reason: str

    def __call__(self, call: Syscall) -> None:
        refuse(call, errno.ENOSYS, self.reason)


def refuse(call: Syscall, error: int, reason: str) -> Event:
    ptrace.skip_call(call.task.tid, -error)
    name, extra = errno.errorcode[error], Extra(reason=reason)
    return call.context.event_buffer.event(
        call.task.process, call.name, Operation.REFUSED, errno=name, extra=extra
    )


def foreign(call: Syscall) -> None:
    call.gap("made a 32-bit or x32 system call, which the observer does not decode")
    refuse_if_enforcing(call, errno.ENOSYS, "the observer does not decode 32-bit and x32 system calls")


class AccessProcessMemory(UnsupportedSyscall, frozen=True):
    def __call__(self, call: Syscall) -> ExitHandler | None:
        # A process may access its own memory. It passes its pid in its innermost PID namespace.
        own = call.integer(0) in (ids[-1] for ids in call.task.ids())
        return None if own else UnsupportedSyscall.__call__(self, call)
