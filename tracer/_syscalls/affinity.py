"""Syscalls that read, set, hand on or depend on a CPU affinity. `CpuSharing` must unpin before each."""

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


def use_real_time(call: Syscall) -> None:
    """Decode sched_setscheduler with a real-time policy, or sched_setattr, whose policy is in memory."""
    call.context.cpu_sharing.disable()
