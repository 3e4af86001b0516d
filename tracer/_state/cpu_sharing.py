"""Pins the observer and one tracee to the same CPU.

The two take turns, so they need only one CPU. The scheduler would wake each of them on an idle CPU instead,
which on some machines takes twice as long. The tracee must not be able to tell: its decoders unpin it before
it reads, sets or hands on its affinity.
"""

import os
from contextlib import suppress

from tracewake.tracer._config.attach_settings import capability_mask
from tracewake.tracer._kernel import libc, procfs

REAL_TIME_POLICIES = (os.SCHED_FIFO, os.SCHED_RR)
"""A pinned observer cannot take its CPU back from a task with one of these, so every tracee would wait."""


class CpuSharing:
    def __init__(self, is_enabled: bool = False) -> None:
        self._own_cpus = os.sched_getaffinity(0)
        self.is_enabled = is_enabled and len(self._own_cpus) > 1 and _can_always_unpin()
        self.tid = 0
        """The pinned tracee, or 0."""
        self._shared_cpu: set[int] = set()
        self._tracee_cpus: set[int] = set()
        if self.is_enabled:
            os.register_at_fork(before=self.unpin)  # A new step would inherit the observer's affinity.

    def pin(self, tid: int) -> None:
        """Move a stopped tracee to the observer's CPU, if its own affinity allows that CPU."""
        try:
            self._shared_cpu, self._tracee_cpus = {libc.current_cpu()}, os.sched_getaffinity(tid)
            if self._shared_cpu <= self._tracee_cpus:
                os.sched_setaffinity(tid, self._shared_cpu)
                self.tid = tid
                os.sched_setaffinity(0, self._shared_cpu)
        except OSError:
            pass  # The tracee was killed, or a security module forbids the move.

    def disable(self) -> None:
        self.unpin()
        self.is_enabled = False

    def unpin(self) -> None:
        if not (tid := self.tid):
            return
        self.tid = 0
        with suppress(OSError):
            # Keep an affinity that a program outside the run has set in the meantime.
            if os.sched_getaffinity(tid) == self._shared_cpu:
                os.sched_setaffinity(tid, self._tracee_cpus)
        with suppress(OSError):
            os.sched_setaffinity(0, self._own_cpus)


def _can_always_unpin() -> bool:
    if os.sched_getscheduler(0) in REAL_TIME_POLICIES:  # The tracees inherit it.
        return False
    # A pinned tracee may become another user, and only CAP_SYS_NICE can then restore its affinity.
    held = procfs.own_capabilities()
    return bool(held & capability_mask("SYS_NICE")) or not held & capability_mask("SETUID")
