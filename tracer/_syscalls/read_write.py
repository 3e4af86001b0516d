"""Syscalls that move bytes through fds: reads, writes, copies within the kernel, and ioctls."""

import errno
import os
import struct

from msgspec import Struct

from tracewake.records import Operation
from tracewake.records._format.linux_requests import (
    ATTRIBUTE_IOCTLS,
    NAMESPACE_IOCTLS,
    READ_ONLY_IOCTLS,
    USERFAULTFD_IOC_NEW,
)
from tracewake.records._format.syscalls import PathArg
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, FilterStage
from tracewake.tracer._syscalls import network
from tracewake.tracer._syscalls.close import access_flags
from tracewake.tracer._syscalls.metadata import WriteMetadata
from tracewake.tracer._syscalls.syscall import Syscall, succeeded
from tracewake.tracer._syscalls.unsupported import USERFAULTFD, refuse_if_enforcing

_READ, _WRITE = Operation.READ, Operation.WRITE
_WRITE_FAILURES = frozenset({-errno.ENOSPC, -errno.EDQUOT, -errno.EFBIG, -errno.EIO})

_SOCKET_TRANSFERS = frozenset({"read", "readv", "write", "writev"})

_FICLONE = 0x40049409
_FICLONERANGE = 0x4020940D
_write_metadata = WriteMetadata(PathArg(directory=0))


class TransferBytes(Struct, frozen=True):
    """Decodes a read, a write or a copy. Each field is the position of an fd argument."""

    source: int | None = None
    sink: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler | None:
        source = None if self.source is None else _recorded_file(call, self.source)
        sink = None if self.sink is None else _recorded_file(call, self.sink)
        if enforcer := call.enforcer:
            if source and source is not enforcer.last_permitted.get(_READ):
                _enforce_transfer(call, _READ, source, self.source)
            if sink and sink is not enforcer.last_permitted.get(_WRITE):
                _enforce_transfer(call, _WRITE, sink, self.sink)
        if watcher := call.context.sockets:
            if call.name not in _SOCKET_TRANSFERS:
                watcher.copying(call, self.source, self.sink)
            elif source is None and sink is None:
                return network.receive_from(call) if self.sink is None else network.sending(call, [None])
        if source is None and sink is None:
            return None
        if sink:
            call.follow_write(sink)
        if enforcer:
            call.task.resume_at_entry()
        return PendingTransfer(call, source, sink)


class PendingTransfer(Struct):
    """A transfer between its entry and its exit."""

    call: Syscall
    source: ResolvedFile | None
    sink: ResolvedFile | None

    def __call__(self, result: int | None) -> None:
        self.call.task.resume_at_exit()
        # Most failures are not reported: the open that gave this fd was already judged as the attempt.
        moved = result is not None and result > 0
        if self.source and moved:
            self.call.report(_READ, self.source, result, None, result)
        if self.sink and (moved or result is None or result in _WRITE_FAILURES):
            self.call.report(_WRITE, self.sink, result, None, result if moved else None)


def _enforce_transfer(call: Syscall, operation: Operation, file: ResolvedFile, position: int | None) -> None:
    """Check a read or a write: the fd may have been passed in, or have come from a lost race."""
    assert call.enforcer is not None and position is not None
    event = call.report(operation, file, 0, is_draft=True)
    if call.enforcer.rules.ruling(event).permitted:
        call.enforcer.last_permitted[operation] = file
    elif call.enforcer.forbids(event):
        # With the wrong access mode the kernel refuses, and the attempt gives no event.
        flags = access_flags(call, call.integer(position))
        if not file.is_directory and flags in (os.O_RDWR, os.O_RDONLY if operation is _READ else os.O_WRONLY):
            call.enforcer.check(call, [event], by_descriptor=True)


def _recorded_file(call: Syscall, position: int) -> ResolvedFile | None:
    context, task, fd = call.context, call.task, call.arguments[position] & 0xFFFFFFFF
    recorded = task.process.recorded_fds
    if (known := recorded.get(fd)) and not call.enforcer:
        task.resume_at_entry()
    handle, text = context.resolver.fd_link(task, fd)
    if known and known[1] == context.changes and known[0].path == text:
        return known[0]
    if not context.is_runtime(text):
        file = context.resolver.follow_link(task, handle, text)
        if file.path is text or not context.is_runtime(file.path):
            recorded[fd] = file, context.changes
            return file
    recorded.pop(fd, None)
    return None


def receive(call: Syscall) -> ExitHandler | None:
    """Decode recvmsg, which can deliver any fd (SCM_RIGHTS), so reads and writes are traced from now on."""
    process = call.task.process
    process.require_stage(FilterStage.WRITING)
    return network.receive_from(call) if process.stage >= FilterStage.WRITING else None


def control(call: Syscall) -> ExitHandler | None:
    """Decode ioctl. Terminal and socket requests do not get here: the seccomp filter allows them."""
    request = call.arguments[1] & 0xFFFFFFFF
    if request in ATTRIBUTE_IOCTLS:
        return _write_metadata(call)
    if request in READ_ONLY_IOCTLS or request in NAMESPACE_IOCTLS:
        return None
    if request == USERFAULTFD_IOC_NEW:
        return USERFAULTFD(call)
    file = call.locate(PathArg(directory=0))
    if request == _FICLONE:
        return _clone(call, call.integer(2), file)
    if request == _FICLONERANGE:
        return _clone(call, struct.unpack("q", call.memory(call.arguments[2], 8))[0], file)
    if not (file.is_file or file.is_directory) or not file.path.startswith(b"/"):
        return None
    refuse_if_enforcing(call, errno.ENOTTY, f"the observer does not know what the request {request:#x} does")

    def finish(result: int | None) -> None:
        if result is None or succeeded(result):
            call.gap(f"used the ioctl {request:#x} on a file, and the observer does not know what that does")

    return finish


def _clone(call: Syscall, fd: int, sink: ResolvedFile) -> ExitHandler:
    source = call.context.resolver.resolve_fd(call.task, fd)
    if call.enforcer:
        call.enforcer.check(call, [call.expect(_READ, source), call.expect(_WRITE, sink)], by_descriptor=True)
    version = call.context.snapshotter.before_loss(sink)
    call.follow_write(sink)
    count = source.stat.st_size if source.stat and call.arguments[1] & 0xFFFFFFFF == _FICLONE else None

    def finish(result: int | None) -> None:
        if result is None or succeeded(result):
            call.context.snapshotter.record(version)
            call.report(Operation.READ, source, result, count=count)
            call.report(Operation.WRITE, sink, result, count=count)

    return finish
