"""Syscalls that free an fd number: close, close_range, dup2 and dup3.

The observer identifies an opened file by the returned fd. Before it looks, another thread could use that fd
and replace it with a harmless file. Only these syscalls can do that, so in a multi-threaded process each runs
exclusively, and tells the opens in progress which file it closed.
"""

import fcntl
import os

from msgspec import Struct

from tracewake.tracer._kernel import procfs
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, UnreadableArgumentError
from tracewake.tracer._syscalls.syscall import Syscall

ACCESS_FLAGS = os.O_ACCMODE | os.O_PATH


class CloseFd(Struct, frozen=True):
    """Decodes the closing of an fd, or of a range of fds. Each field is the position of an argument."""

    first: int
    last: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler | None:
        if not call.task.process.other_threads:
            return None
        call.exclusive = True
        fd_trackers = list(call.task.process.fd_trackers)
        first = call.arguments[self.first] & 0xFFFFFFFF
        last = first if self.last is None else call.arguments[self.last] & 0xFFFFFFFF
        found = _examine(call, first) if fd_trackers and first == last else None

        def finish(result: int | None) -> None:
            for fd_tracker in fd_trackers:
                if found:
                    fd_tracker.displaced.setdefault(first, {})[found[0].path, found[1]] = found[0]
                elif result is None or result >= 0:
                    fd_tracker.unseen.add(range(first, last + 1))

        return finish


def access_flags(call: Syscall, fd: int) -> int:
    try:
        return fcntl.fcntl(call.context.resolver.copy_fd(call.task, fd), fcntl.F_GETFL) & ACCESS_FLAGS
    except PermissionError:  # Docker's default seccomp profile refuses pidfd_getfd.
        info = procfs.read(b"/proc/%d/fdinfo/%d" % (call.task.tid, fd))
        return int(procfs.field(info, b"flags"), 8) & ACCESS_FLAGS


def _examine(call: Syscall, fd: int) -> tuple[ResolvedFile, int] | None:
    try:
        return call.context.resolver.resolve_fd(call.task, fd), access_flags(call, fd)
    except (UnreadableArgumentError, OSError):
        return None
