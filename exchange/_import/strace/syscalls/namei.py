"""Syscalls that create, remove, link or rename directory entries."""

from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.model.tasks import OpenFile
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.syscalls import PathArg


def make_name(
    call: LoggedSyscall, operation: Operation, path_arg: PathArg, text_at: int | None = None
) -> None:
    """Decode mkdir, mknod and symlink. `text_at` is the position of a symlink's target."""
    file = call.locate(path_arg)
    text = None if text_at is None else call.string(text_at)
    call.report(operation, file, by_name=True, text=text, creating=True)
    if call.succeeded:
        call.names.make(_name(file), directory=operation is Operation.MKDIR, text=text)
        if text:
            call.note_redirect(_name(file))


def remove_name(call: LoggedSyscall, path_arg: PathArg) -> None:
    file = call.locate(path_arg)
    directory = call.name == "rmdir" or b"AT_REMOVEDIR" in call.parsed.arguments[2:]
    call.report(Operation.REMOVE, file, by_name=True, directory=directory)
    if call.succeeded:
        name = _name(file)
        call.names.remove(name)
        if name.file.text or name.file.linked or (name.file.moved and not name.file.made):
            call.note_redirect(name)


def link_name(call: LoggedSyscall, source_arg: PathArg, target_arg: PathArg) -> None:
    source, target = call.locate(source_arg), call.locate(target_arg)
    call.report(Operation.LINK, source, target.path)
    call.note_resolution(target)
    if call.succeeded:
        call.names.link(_name(source), _name(target))
        call.note_redirect(_name(target))


def rename_name(
    call: LoggedSyscall, source_arg: PathArg, target_arg: PathArg, flags_at: int | None = None
) -> None:
    source, target = call.locate(source_arg), call.locate(target_arg)
    old, new = _name(source), _name(target)
    exchange = flags_at is not None and b"RENAME_EXCHANGE" in call.argument(flags_at)
    same = old.file is new.file
    directory = old.file.directory
    swaps = exchange or same
    call.report(Operation.RENAME, source, target.path, by_name=True, directory=directory, exchange=swaps)
    call.note_resolution(target)
    if not call.succeeded or same:
        return
    if exchange or directory or not (old.file.made and old.file.not_symlink):
        call.note_redirect(old)
        call.note_redirect(new)
    for name in (old, new)[: 1 + exchange]:
        call.import_context.assumptions.assume_no_directory(name, call.source)
    carried = call.names.rename(old, new, exchange)
    vacated = {path for path, _ in carried}
    for path, name in carried:
        origin = ResolvedFile(OpenFile(label=path))
        is_dir, swapped = name.file.directory, name.path in vacated
        call.report(Operation.RENAME, origin, name.path, carried=True, directory=is_dir, exchange=swapped)


def _name(file: ResolvedFile) -> NameNode:
    if file.name is None:
        raise NotInLogError("the log does not show the file that it named")
    return file.name
