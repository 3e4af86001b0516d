"""Gets the next wait status of any tracee, with as little delay as the scheduler allows.

Waking a sleeping process on an idle CPU can cost more than decoding a syscall. On such a machine, a tracee
that makes stop after stop shares the observer's CPU. Otherwise the observer busy-waits before it sleeps.
"""

import os
import select
import signal
from contextlib import suppress

from tracewake.tracer._kernel import libc, ptrace
from tracewake.tracer._observer.compiled_stops import CompiledStops
from tracewake.tracer._observer.event_loop import EventLoop
from tracewake.tracer._observer.sharing_trials import SharingTrials
from tracewake.tracer._state.cpu_sharing import CpuSharing
from tracewake.tracer._state.tasks import Tracee

HANDLED = -1
"""In place of a tid: there was a stop, the C module has handled it, and more may be pending."""
_OPTIONS = ptrace.WAIT_ALL | os.WNOHANG
_NONE = (0, 0)
_SYSCALL_STOPS = (ptrace.AT_ENTRY, ptrace.AT_EXIT)
_SPINS, _COMPILED_SPINS = range(200), 150
"""Poll waitpid this many times before sleeping. Either takes about 150 µs."""
_MAX_IDLE_SPINS = 8
"""After 8 fruitless busy-waits, spin on only every 8th wait: the tracee may need this CPU."""
_FEWEST_STOPS, _MOST_STOPS = 4, 32
"""Pin a tracee after this many stops in a row. The number grows while other tracees keep interrupting."""
_WORTHWHILE_STOPS = 16
_QUIET_MILLISECONDS = 5
"""Unpin a tracee that has not stopped for this long. A timer shorter than the kernel's tick is costly."""
_MAX_PINNED_SECONDS = 0.025
"""Unpin at least this often, so that the scheduler can move the two away from a busy CPU."""
_STOPS_BETWEEN_CHECKS = 4
"""waitpid may always prefer the pinned tracee, so ask for the others after this many of its stops."""


class StopWaiter:
    def __init__(
        self,
        event_loop: EventLoop,
        sharing: CpuSharing,
        tasks: dict[int, Tracee],
        compiled: CompiledStops | None = None,
    ) -> None:
        self._compiled = compiled
        self._sharing, self._tasks, self._poll = sharing, tasks, event_loop.ready
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        self._signals = libc.signalfd(signal.SIGCHLD)
        self._only_signals = [(self._signals, select.POLLIN)]
        event_loop.watch(self._signals, self._drain_signals)
        self._waiting = _NONE
        """A status that was collected while looking for other tracees' stops."""
        self._last_tid = self._streak = self._sleeps = self._uncounted = 0
        self._stops_needed = _FEWEST_STOPS
        self._pinned_until = 0.0
        self._trials = SharingTrials()

    def next(self, now: float, handle_until: float = 0) -> tuple[int, int]:
        """Return a tid and its status, or a tid of 0 if there is none. Can raise ChildProcessError.

        Until the time `handle_until`, the C module may handle stops meanwhile. The tid can then be `HANDLED`.
        """
        compiled, trials = self._compiled, self._trials
        if not compiled:
            return self._next_status(now)
        if self._uncounted:  # The last call's stops are counted only now, when no tracee waits for that.
            trials.count_stops(now, self._uncounted, False)
            self._uncounted = 0
        if self._sharing.tid or self._waiting[0] or (trials.should_share and self._sharing.is_enabled):
            found = self._next_status(now)
            return (HANDLED, 0) if handle_until and compiled.handle(*found) else found
        # The trials cannot limit the time of each of these stops, so leave out a sleep before them.
        trials.last_stop = now
        spins = _COMPILED_SPINS if not self._sleeps or self._should_spin() else 0
        # The stop that is returned counts towards the trial's period too.
        tid, status, handled = compiled.serve(trials.stops_left - 1, spins, handle_until)
        self._uncounted = handled + 1 if tid else handled
        self._sleeps = 0 if self._uncounted else self._sleeps + 1
        return tid, status

    def _next_status(self, now: float) -> tuple[int, int]:
        if self._waiting is not _NONE:
            found, self._waiting = self._waiting, _NONE
        elif self._sharing.tid:
            found = self._next_while_pinned(now)
            if not found[0]:
                return found
            if self._sharing.tid:
                self._trials.count_stops(now, 1, True)
                return found
        elif not (found := os.waitpid(-1, _OPTIONS))[0] and not (found := self._spin())[0]:
            return _NONE
        tid, status = found
        self._streak = self._streak + 1 if tid == self._last_tid else 1
        self._last_tid = tid
        self._trials.count_stops(now, 1, False)
        if self._streak >= self._stops_needed and self._trials.should_share and status in _SYSCALL_STOPS:
            task = self._tasks.get(tid)
            if self._sharing.is_enabled and task and not task.process.reads_affinity:
                self._sharing.pin(tid)
                self._pinned_until = now + _MAX_PINNED_SECONDS
        return found

    def _next_while_pinned(self, now: float) -> tuple[int, int]:
        found = os.waitpid(-1, _OPTIONS)
        while not found[0]:
            if (ready := self._poll(_QUIET_MILLISECONDS)) != self._only_signals:
                if not ready or now > self._pinned_until:
                    self._end_pinning()
                return _NONE
            os.read(self._signals, 1024)
            found = os.waitpid(-1, _OPTIONS)
        self._streak += 1
        tid, status = found
        is_ending = status == ptrace.AT_DEATH or status & 0xFF != 0x7F
        if tid != self._sharing.tid or is_ending or now > self._pinned_until or not self._trials.should_share:
            self._end_pinning()
        elif not self._streak % _STOPS_BETWEEN_CHECKS and (other := os.waitpid(-1, _OPTIONS))[0]:
            self._waiting = other
            self._end_pinning()
        return found

    def _end_pinning(self) -> None:
        self._sharing.unpin()
        has_paid = self._streak >= self._stops_needed + _WORTHWHILE_STOPS
        self._stops_needed = _FEWEST_STOPS if has_paid else min(2 * self._stops_needed, _MOST_STOPS)
        self._streak = 0

    def _should_spin(self) -> bool:
        return self._sleeps <= _MAX_IDLE_SPINS or not self._sleeps % _MAX_IDLE_SPINS

    def _spin(self) -> tuple[int, int]:
        if self._should_spin():
            waitpid = os.waitpid
            for _ in _SPINS:
                if (found := waitpid(-1, _OPTIONS))[0]:
                    self._sleeps = 0
                    return found
        self._sleeps += 1
        return _NONE

    def _drain_signals(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._signals, 1024)
