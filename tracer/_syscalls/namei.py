"""Calls that make, remove or move names.

Each runs alone, and its effect is confirmed afterwards: the kernel does not say which name it used.
"""

import errno
import os
from dataclasses import dataclass

from msgspec.structs import replace

from tracewake.records import Operation
from tracewake.records._format.model import FileState
from tracewake.tracer._fs.resolver import Reached, lstat
from tracewake.tracer._kernel import tree
from tracewake.tracer._state.tasks import Finish
from tracewake.tracer._syscalls.syscall import Call, Place, succeeded

_RENAME_EXCHANGE = 2


@dataclass(frozen=True, slots=True)
class Make:
    """mkdir, mknod and symlink."""

    operation: Operation
    place: Place
    text: int | None = None

    def __call__(self, call: Call) -> Finish:
        call.exclusive = True
        file = call.locate(self.place)
        text = None if self.text is None else call.string(self.text)

        def finish(result: int | None) -> None:
            call.let_go()
            made = lstat(file.handle) if succeeded(result) and file.stat is None else None
            if made:
                call.scene.identities.made(made)
            operation, placeholder = self.operation, None
            if operation is Operation.MKDIR and made:
                placeholder = call.mark_placeholder(made)
            elif operation is Operation.MKDIR and result == -errno.EEXIST and call.is_building_sandbox():
                operation = Operation.METADATA  # The sandbox only made sure of a folder to mount over.
            call.report(
                operation, file, result, by_name=True, text=text, creating=True, placeholder=placeholder
            )
            if result is not None:
                call.confirm(result < 0 or made is not None)

        return finish


@dataclass(frozen=True, slots=True)
class Remove:
    place: Place

    def __call__(self, call: Call) -> Finish:
        call.exclusive = True
        file = call.locate(self.place)
        version = call.scene.keeper.before_loss(file)
        identity = call.scene.identities.find(file.stat)
        # A folder can be removed only when it is empty.
        is_empty = file.is_directory or (file.stat is not None and not file.stat.st_size)
        placeholder = identity.placeholder if identity and is_empty and not identity.moved else None

        def finish(result: int | None) -> None:
            call.let_go()
            call.scene.keeper.record(version)
            call.report(
                Operation.REMOVE,
                file,
                result,
                by_name=True,
                directory=file.is_directory,
                placeholder=placeholder,
            )
            if succeeded(result):
                call.scene.identities.removed(file)
            if result is not None:
                call.confirm(result < 0 or (file.stat is not None and not file.is_same(lstat(file.handle))))

        return finish


@dataclass(frozen=True, slots=True)
class Link:
    source: Place
    target: Place

    def __call__(self, call: Call) -> Finish:
        call.exclusive = True
        source, target = call.locate(self.source), call.locate(self.target)

        def finish(result: int | None) -> None:
            call.let_go()
            call.report(Operation.LINK, source, result, target.path)
            linked = target.stat is None and source.is_same(lstat(target.handle))
            if linked:
                call.scene.identities.linked(source)
            if result is not None:
                call.confirm(result < 0 or linked)

        return finish


@dataclass(frozen=True, slots=True)
class Rename:
    source: Place
    target: Place
    flags: int | None = None

    def __call__(self, call: Call) -> Finish:
        call.exclusive = True
        source, target = call.locate(self.source), call.locate(self.target)
        exchange = self.flags is not None and bool(call.integer(self.flags) & _RENAME_EXCHANGE)
        same = source.is_same(target.stat)
        keeper = call.scene.keeper
        versions = _if_written(call, source), keeper.before_loss(target)

        def finish(result: int | None) -> None:
            for version in versions:
                keeper.record(version)
            call.report(
                Operation.RENAME,
                source,
                result,
                target.path,
                by_name=True,
                directory=source.is_directory,
                exchange=exchange or same,
            )
            moved = source.is_same(lstat(target.handle))
            if moved and not same:
                _moved(call, source, target, versions[0], exchange)
            if result is not None:
                call.confirm(result < 0 or moved)

        return finish


def _moved(call: Call, source: Reached, target: Reached, version: FileState | None, exchange: bool) -> None:
    identities = call.scene.identities
    if exchange:
        identities.renamed(target, source.path)
    else:
        identities.removed(target)
    identities.renamed(source, target.path)
    call.scene.keeper.record(version and replace(version, path=target.path))
    # What a folder holds changes its name too, and the policy may say something of either name.
    carried = _below(source, target) | (_below(target, source) if exchange else {})
    for old, (new, found) in carried.items():
        file = Reached(old, found, new)
        version = _if_written(call, file)
        call.scene.keeper.record(version)
        call.report(
            Operation.RENAME,
            file,
            0,
            new,
            by_name=True,
            carried=True,
            directory=file.is_directory,
            exchange=new in carried,
        )
        identities.renamed(file, new)


def _below(old: Reached, new: Reached) -> dict[bytes, tuple[bytes, os.stat_result]]:
    """For a folder that has just moved, each former name below it, with the name and file of now."""
    entries = tree.walk(new.handle) if old.is_directory and new.handle == new.path else ()
    return {old.path + path[len(new.handle) :]: (path, found) for path, found in entries}


def _if_written(call: Call, file: Reached) -> FileState | None:
    identity = call.scene.identities.find(file.stat)
    return call.scene.keeper.before_loss(file) if identity and identity.written else None
