"""Syscalls that read or change a file's metadata or size: stat, chmod, xattrs, truncate and the like."""

import os
import stat

from msgspec import Struct

from tracewake.records import Operation
from tracewake.records._format.syscalls import FollowMode, PathArg
from tracewake.tracer._fs.originals import PathEffect
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._kernel import libc
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler
from tracewake.tracer._syscalls.syscall import Syscall, expected_result, succeeded

_FALLOC_FL_KEEP_SIZE = 1
_IN_DONT_FOLLOW = 0x2000000


class ReadMetadata(Struct, frozen=True):
    path_arg: PathArg

    def __call__(self, call: Syscall) -> ExitHandler | None:
        file = call.locate(self.path_arg)
        if file.named is None and call.context.is_runtime(file.path):
            return None  # An fstat of a runtime file adds nothing to the event of its open.
        if call.enforcer and call.enforcer.rules.restricts_metadata:
            call.enforce(Operation.METADATA, file, expected_result(file))

        def finish(result: int | None) -> None:
            call.task.resume_at_exit()
            call.report(Operation.METADATA, file, result)

        return finish


def watch(call: Syscall) -> ExitHandler | None:
    last = FollowMode.KEEP if call.integer(2) & _IN_DONT_FOLLOW else FollowMode.FOLLOW
    return ReadMetadata(PathArg(1, last=last))(call)


class WriteMetadata(Struct, frozen=True):
    """Decodes a change of mode, owner, times, flags or extended attributes."""

    path_arg: PathArg

    def __call__(self, call: Syscall) -> ExitHandler:
        call.exclusive = True
        file = call.locate(self.path_arg)
        if call.enforcer:
            call.enforce(Operation.METADATA_WRITE, file, expected_result(file))
        call.context.system.note(file)
        if file.stat:
            call.save_original(PathEffect.SET_TIMES if "utime" in call.name else PathEffect.KEEP, file)
        version = call.context.snapshotter.before_metadata_change(file)
        began = libc.file_clock_ns()

        def finish(result: int | None) -> None:
            call.context.snapshotter.record(version)
            modes = _mode_change(file, call.context.inodes.copies_up) if succeeded(result) else None
            # No inventory says which of the system's paths are directories.
            is_folder = call.context.system.is_writable and file.is_directory
            call.report(Operation.METADATA_WRITE, file, result, modes=modes, directory=is_folder)
            if result is not None:
                racy = call.task.process.other_threads and not call.context.is_runtime(file.path)
                call.confirm(result < 0 or (_changed_since(file, began) if racy else file.stat is not None))

        return finish


class TruncateFile(Struct, frozen=True):
    path_arg: PathArg
    length: int

    def __call__(self, call: Syscall) -> ExitHandler | None:
        file = call.locate(self.path_arg)
        if not file.path.startswith(b"/"):
            return None
        if call.enforcer:
            call.enforce(Operation.TRUNCATE, file, expected_result(file))
        call.exclusive = True
        call.context.system.note(file)
        length = call.arguments[self.length]
        shrinks = file.stat is not None and length < file.stat.st_size
        snapshotter = call.context.snapshotter
        version = snapshotter.before_loss(file) if shrinks else snapshotter.before_writing(file)
        if file.stat:
            call.save_original(PathEffect.WRITE, file)

        def finish(result: int | None) -> None:
            snapshotter.record(version)
            call.report(Operation.TRUNCATE, file, result)
            if succeeded(result) and file.stat is not None:
                history = call.context.inodes.of(file)
                history.written = True
                history.emptied |= length == 0
            if result is not None:
                call.confirm(result < 0 or file.stat is not None)

        return finish


def allocate(call: Syscall) -> ExitHandler | None:
    """Decode fallocate, which grows a file, or with most flags zeroes or removes a range of it."""
    file = call.locate(PathArg(directory=0))
    if not file.path.startswith(b"/"):
        return None
    call.enforce(Operation.WRITE, file)
    version = call.context.snapshotter.before_loss(file) if call.integer(1) & ~_FALLOC_FL_KEEP_SIZE else None
    call.follow_write(file)

    def finish(result: int | None) -> None:
        call.context.snapshotter.record(version)
        call.report(Operation.WRITE, file, result)

    return finish


def _mode_change(file: ResolvedFile, copies_up: bool) -> tuple[int, int] | None:
    now = lstat(file.path)
    # On overlayfs, a chmod gives a file with several hard links a new inode.
    is_copy = copies_up and file.stat is not None and file.stat.st_nlink > 1
    if file.stat and now and (is_copy or file.is_same(now)) and now.st_mode != file.stat.st_mode:
        return stat.S_IMODE(file.stat.st_mode), stat.S_IMODE(now.st_mode)
    return None


def _changed_since(file: ResolvedFile, began: int) -> bool:
    """Whether the file's ctime shows a change since `began`. ctime is only as fine as the kernel's tick."""
    now = lstat(file.path)
    if not file.is_same(now):
        try:
            now = os.stat(file.handle)
        except OSError:
            return file.stat is not None and file.named is None
    assert now is not None
    return file.stat is not None and (now.st_ctime_ns != file.stat.st_ctime_ns or now.st_ctime_ns >= began)
