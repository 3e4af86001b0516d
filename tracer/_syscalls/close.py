"""Calls that free a descriptor's number: close, close_range, dup2 and dup3.

An open is judged by the descriptor that it returned. Another thread could use that descriptor and put a
harmless file in its place before the observer has looked. These calls are the only way to do that, so
in a process with threads each runs alone, and shows the opens in progress what it displaces.
"""

import fcntl
import os
from dataclasses import dataclass, field

from tracewake.tracer._fs.resolver import Reached
from tracewake.tracer._state.tasks import Finish, Unreadable
from tracewake.tracer._syscalls.syscall import Call

ACCESS_FLAGS = os.O_ACCMODE | os.O_PATH


@dataclass(slots=True, eq=False)
class Lookout:
    """What other threads did to descriptors while one open was in progress."""

    displaced: dict[int, dict[tuple[bytes, int], Reached]] = field(default_factory=dict)
    """For each number, the files that it stood for, by path and `ACCESS_FLAGS`."""
    unseen: set[range] = field(default_factory=set)
    """Numbers that were freed with no look at what they stood for."""


@dataclass(frozen=True, slots=True)
class Close:
    """Each field is the position of an argument."""

    first: int
    last: int | None = None

    def __call__(self, call: Call) -> Finish | None:
        if not call.task.process.other_threads:
            return None
        call.exclusive = True
        lookouts = list(call.task.process.lookouts)
        first = call.arguments[self.first] & 0xFFFFFFFF
        last = first if self.last is None else call.arguments[self.last] & 0xFFFFFFFF
        found = _look(call, first) if lookouts and first == last else None

        def finish(result: int | None) -> None:
            for lookout in lookouts:
                if found:
                    lookout.displaced.setdefault(first, {})[found[0].path, found[1]] = found[0]
                elif result is None or result >= 0:
                    lookout.unseen.add(range(first, last + 1))

        return finish


def access_flags(call: Call, descriptor: int) -> int:
    return fcntl.fcntl(call.scene.view.borrow(call.task, descriptor), fcntl.F_GETFL) & ACCESS_FLAGS


def _look(call: Call, descriptor: int) -> tuple[Reached, int] | None:
    try:
        return call.scene.view.descriptor(call.task, descriptor), access_flags(call, descriptor)
    except (Unreadable, OSError):
        return None
