"""Calls that free a descriptor's number: close, close_range, dup2 and dup3.

An open is judged by the descriptor that it returned. Another thread could use that descriptor and put a
harmless file in its place before the observer has looked. These calls are the only way to do that, so
in a process with threads each runs alone, and shows the opens in progress what it displaces.
"""

import fcntl
import os
from dataclasses import dataclass

from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, UnreadableArgumentError
from tracewake.tracer._syscalls.syscall import Syscall

ACCESS_FLAGS = os.O_ACCMODE | os.O_PATH


@dataclass(frozen=True, slots=True)
class CloseFd:
    """Each field is the position of an argument."""

    first: int
    last: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler | None:
        if not call.task.process.other_threads:
            return None
        call.exclusive = True
        fd_trackers = list(call.task.process.fd_trackers)
        first = call.arguments[self.first] & 0xFFFFFFFF
        last = first if self.last is None else call.arguments[self.last] & 0xFFFFFFFF
        found = _look(call, first) if fd_trackers and first == last else None

        def finish(result: int | None) -> None:
            for fd_tracker in fd_trackers:
                if found:
                    fd_tracker.displaced.setdefault(first, {})[found[0].path, found[1]] = found[0]
                elif result is None or result >= 0:
                    fd_tracker.unseen.add(range(first, last + 1))

        return finish


def access_flags(call: Syscall, descriptor: int) -> int:
    return fcntl.fcntl(call.context.resolver.borrow(call.task, descriptor), fcntl.F_GETFL) & ACCESS_FLAGS


def _look(call: Syscall, descriptor: int) -> tuple[ResolvedFile, int] | None:
    try:
        return call.context.resolver.descriptor(call.task, descriptor), access_flags(call, descriptor)
    except (UnreadableArgumentError, OSError):
        return None
