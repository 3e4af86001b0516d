"""A poll loop over fds, with timers whose clock stops while the run is paused."""

import heapq
import itertools
import math
import select
import time
from collections.abc import Callable

from msgspec import Struct


class Timer(Struct, order=True):
    due: float
    number: int
    action: Callable[[], None] | None

    def cancel(self) -> None:
        self.action = None


class EventLoop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self.ready = self._poll.poll
        """Waits up to so many milliseconds, and returns the ready fds without running their actions."""
        self._actions: dict[int, Callable[[], object]] = {}
        self._timers: list[Timer] = []
        self._numbers = itertools.count()
        self._stopped_at: float | None = None
        self._stopped_for = 0.0

    def watch(self, fd: int, action: Callable[[], object], events: int = select.POLLIN) -> None:
        self._actions[fd] = action
        self._poll.register(fd, events)

    def forget(self, fd: int) -> None:
        if self._actions.pop(fd, None):
            self._poll.unregister(fd)

    def after(self, seconds: float, action: Callable[[], None]) -> Timer:
        timer = Timer(self._now() + seconds, next(self._numbers), action)
        heapq.heappush(self._timers, timer)
        return timer

    def stop_clock(self) -> None:
        self._stopped_at = self._stopped_at or time.monotonic()

    def start_clock(self) -> None:
        if self._stopped_at is not None:
            self._stopped_for += time.monotonic() - self._stopped_at
            self._stopped_at = None

    def turn(self, wait: float) -> None:
        """Wait up to `wait` seconds, then run the actions of the ready fds and of the timers that are due."""
        if self._timers and self._stopped_at is None:
            wait = min(wait, self._timers[0].due - self._now())
        for fd, _ in self._poll.poll(math.ceil(max(0, min(wait, 60)) * 1000)):
            if on_ready := self._actions.get(fd):
                on_ready()
        while self._timers and self._timers[0].due <= self._now():
            if action := heapq.heappop(self._timers).action:
                action()

    def _now(self) -> float:
        return (self._stopped_at or time.monotonic()) - self._stopped_for
