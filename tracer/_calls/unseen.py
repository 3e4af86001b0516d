"""Calls whose effects the observer cannot follow. Each is refused, or makes the evidence invalid."""

import errno
from dataclasses import dataclass

from tracewake.records import Operation
from tracewake.records._events import Extra
from tracewake.tracer._calls.call import Call, succeeded
from tracewake.tracer._kernel import ptrace
from tracewake.tracer._kernel.libc import CLONE_UNTRACED, PR_SET_SECCOMP
from tracewake.tracer._tasks import Finish

OWN_FILTER = "a seccomp filter of its own outranks the observer's"
NEW_NAMESPACE = "in a new namespace, names and addresses mean something else"


@dataclass(frozen=True, slots=True)
class Unsupported:
    """The call runs, and if it succeeds there is a gap."""

    reason: str

    def __call__(self, call: Call) -> Finish:
        def finish(result: int | None) -> None:
            if result is None or succeeded(result):
                call.gap(f"used {call.name}: {self.reason}")

        return finish


@dataclass(frozen=True, slots=True)
class Refuse:
    """The call gets ENOSYS, which programs take for an old kernel and fall back from."""

    reason: str

    def __call__(self, call: Call) -> None:
        ptrace.skip_call(call.task.tid, -errno.ENOSYS)
        extra = Extra(reason=self.reason)
        call.scene.reporter.event(
            call.task.process, call.name, Operation.REFUSED, errno="ENOSYS", extra=extra
        )


def foreign(call: Call) -> None:
    call.gap("made a 32-bit or x32 system call, which the observer does not decode")


def clone(call: Call) -> Finish | None:
    if call.arguments[0] & CLONE_UNTRACED:
        return Refuse("a child made with CLONE_UNTRACED could not be followed")(call)
    return Unsupported(NEW_NAMESPACE)(call)


def prctl(call: Call) -> Finish:
    if call.integer(0) == PR_SET_SECCOMP:
        return Unsupported(OWN_FILTER)(call)
    return Unsupported("PR_SET_MM changes what the kernel reports about a process")(call)


def reach_memory(call: Call) -> Finish | None:
    if call.integer(0) in (call.task.tid, call.task.process.pid):
        return None
    return Unsupported("it reaches the memory of another process")(call)
