"""Syscalls that read, set or hand on a CPU affinity, which must never be the one of `CpuSharing`."""

from tracewake.tracer._state.tasks import ExitHandler
from tracewake.tracer._syscalls.syscall import Syscall


def fork(call: Syscall) -> None:
    call.context.cpu_sharing.unpin()


def use_affinity(call: Syscall) -> ExitHandler | None:
    """Decode sched_getaffinity or sched_setaffinity, whose first argument is 0 for the caller itself."""
    call.context.cpu_sharing.unpin()
    if not call.integer(0):
        return None
    call.exclusive = True
    return lambda result: None
