"""Syscalls that create, remove or move directory entries: mkdir, unlink, link, rename and the like.

They return no fd to show which file they acted on. So each runs exclusively, and is confirmed by lstat.
"""

import errno
import os
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tracewake.records import Event, Operation
from tracewake.records._format.model import FileState
from tracewake.records._format.syscalls import PathArg
from tracewake.tracer._fs.originals import PathEffect
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._kernel import tree
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler
from tracewake.tracer._syscalls.namespaces import expected_placeholder, is_building_sandbox, mark_placeholder
from tracewake.tracer._syscalls.syscall import Syscall, expected_result, succeeded

_RENAME_EXCHANGE = 2
_MAX_CARRIED_VERSIONS = 1000
"""In a renamed directory with more names than this, only the files that the run wrote get a version."""


class MakeName(Struct, frozen=True):
    """Decodes mkdir, mknod and symlink. `text` is the position of a symlink's target."""

    operation: Operation
    path_arg: PathArg
    text: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler:
        call.exclusive = True
        file = call.locate(self.path_arg)
        text = None if self.text is None else call.string(self.text)
        if call.enforcer:
            result = -errno.EEXIST if file.stat else 0
            is_new_folder = self.operation is Operation.MKDIR and not file.stat
            marked = expected_placeholder(call) if is_new_folder else None
            event = call.expect(
                self._operation(call, result), file, result, by_name=True, text=text, placeholder=marked
            )
            call.enforcer.check(call, [event])
        call.context.system.note(file)
        if file.stat is None:
            call.save_original(PathEffect.KEEP, file)

        def finish(result: int | None) -> None:
            call.resume_at_exit()
            made = lstat(file.handle) if succeeded(result) and file.stat is None else None
            if made:
                call.context.inodes.made(made, file.path)
            operation = self._operation(call, result)
            placeholder = mark_placeholder(call, made) if operation is Operation.MKDIR and made else None
            call.report(
                operation, file, result, by_name=True, text=text, creating=True, placeholder=placeholder
            )
            if result is not None:
                call.confirm(result < 0 or made is not None)

        return finish

    def _operation(self, call: Syscall, result: int | None) -> Operation:
        if self.operation is Operation.MKDIR and result == -errno.EEXIST and is_building_sandbox(call):
            return Operation.METADATA  # A nested sandbox only checked that a mount point exists.
        return self.operation


class RemoveName(Struct, frozen=True):
    path_arg: PathArg

    def __call__(self, call: Syscall) -> ExitHandler:
        call.exclusive = True
        file = call.locate(self.path_arg)
        history = call.context.inodes.find(file.stat)
        # A directory counts as empty, because rmdir fails otherwise.
        is_empty = file.is_directory or (file.stat is not None and not file.stat.st_size)
        placeholder = history.placeholder if history and is_empty and not history.moved else None
        if call.enforcer:
            facts = {"directory": file.is_directory, "placeholder": placeholder}
            call.enforce(Operation.REMOVE, file, expected_result(file), by_name=True, **facts)
        call.context.system.note(file)
        version = call.context.snapshotter.before_loss(file)
        call.save_original(PathEffect.REMOVE, file)

        def finish(result: int | None) -> None:
            call.resume_at_exit()
            call.context.snapshotter.record(version)
            is_dir = file.is_directory
            call.report(
                Operation.REMOVE, file, result, by_name=True, directory=is_dir, placeholder=placeholder
            )
            if succeeded(result):
                call.context.inodes.removed(file)
            if result is not None:
                call.confirm(result < 0 or (file.stat is not None and not file.is_same(lstat(file.handle))))

        return finish


class LinkName(Struct, frozen=True):
    source: PathArg
    target: PathArg

    def __call__(self, call: Syscall) -> ExitHandler:
        call.exclusive = True
        source, target = call.locate(self.source), call.locate(self.target)
        if call.enforcer:
            call.enforcer.check(
                call, [call.expect(Operation.LINK, source, expected_result(source), target.path)]
            )
        call.context.system.note(source, target)
        version = call.context.snapshotter.before_writing(source)
        source = call.context.snapshotter.before_link(source, target)
        if originals := call.context.originals:
            call.after_change = originals.before_link(*call.position, source, target)

        def finish(result: int | None) -> None:
            call.resume_at_exit()
            call.context.snapshotter.record(version)
            call.report(Operation.LINK, source, result, target.path)
            linked = target.stat is None and call.context.inodes.is_same(source, lstat(target.handle))
            if linked:
                call.context.inodes.linked(source, target.path)
            if result is not None:
                call.confirm(result < 0 or linked)

        return finish


class RenameName(Struct, frozen=True):
    source: PathArg
    target: PathArg
    flags: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler:
        call.exclusive = True
        source, target = call.locate(self.source), call.locate(self.target)
        exchange = self.flags is not None and bool(call.integer(self.flags) & _RENAME_EXCHANGE)
        same = source.is_same(target.stat)
        if call.enforcer:
            call.enforcer.check(call, _expected_renames(call, source, target, exchange, same))
        call.context.system.note(source, target)
        snapshotter = call.context.snapshotter
        versions = snapshotter.before_loss(source), snapshotter.before_loss(target)
        source = source if same else snapshotter.before_rename(source, target)
        target = snapshotter.before_rename(target, source) if exchange and not same else target
        if originals := call.context.originals:
            call.after_change = originals.before_rename(*call.position, source, target, exchange)

        def finish(result: int | None) -> None:
            for version in versions:
                snapshotter.record(version)
            _report_rename(call, source, result, target.path, exchange=exchange or same)
            now = lstat(target.handle)
            moved = source.is_same(now) or (
                not target.is_same(now) and call.context.inodes.is_same(source, now)
            )
            if moved and not same:
                _moved(call, source, target, versions[0], exchange)
            if result is not None:
                call.confirm(result < 0 or moved)

        return finish


def _expected_renames(
    call: Syscall, source: ResolvedFile, target: ResolvedFile, exchange: bool, same: bool
) -> Iterator[Event]:
    """Yield the event of a rename, and one for each name that would move with a directory."""
    result = expected_result(source)
    yield _report_rename(call, source, result, target.path, is_draft=True, exchange=exchange or same)
    for old, new in () if same else ((source, target), (target, source))[: 1 + exchange]:
        can_move = old.handle == old.path and not call.context.resolver.is_immutable(old.path + b"/")
        for handle, found in tree.walk(old.handle) if old.is_directory and can_move else ():
            file, moved = ResolvedFile(handle, found, handle), new.path + handle[len(old.path) :]
            yield _report_rename(call, file, 0, moved, is_draft=True, carried=True)


def _report_rename(
    call: Syscall, file: ResolvedFile, result: int | None, target: bytes, **extra: Any
) -> Event:
    return call.report(
        Operation.RENAME, file, result, target, by_name=True, directory=file.is_directory, **extra
    )


def _moved(
    call: Syscall, source: ResolvedFile, target: ResolvedFile, version: FileState | None, exchange: bool
) -> None:
    inodes = call.context.inodes
    # Renaming a directory renames everything in it, and the policy may cover any old or new path.
    carried = _below(source, target) | (_below(target, source) if exchange else {})
    if exchange:
        # A history may be known only by its name, so look each one up before another file takes that name.
        for file in (source, *(ResolvedFile(old, found, new) for old, (new, found) in carried.items())):
            inodes.of(file)
        inodes.renamed(target, source.path)
    else:
        inodes.removed(target)
    inodes.renamed(source, target.path)
    call.context.snapshotter.record(version and replace(version, path=target.path))
    for old, (new, found) in carried.items():
        file = ResolvedFile(old, found, new)
        call.context.system.note(file, replace(file, path=new))
        if len(carried) <= _MAX_CARRIED_VERSIONS or ((history := inodes.find(found)) and history.written):
            call.context.snapshotter.record(call.context.snapshotter.before_loss(file))
        _report_rename(call, file, 0, new, carried=True, exchange=new in carried)
        inodes.renamed(file, new)


def _below(old: ResolvedFile, new: ResolvedFile) -> dict[bytes, tuple[bytes, os.stat_result]]:
    """Map each old path under a directory that has just moved to its new path and its stat."""
    entries = tree.walk(new.handle) if old.is_directory and new.handle == new.path else ()
    return {old.path + path[len(new.handle) :]: (path, found) for path, found in entries}
