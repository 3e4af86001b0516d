"""Syscalls that create, remove, link or rename directory entries."""

from dataclasses import dataclass

from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.model.tasks import OpenFile
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.syscalls import PathArg


@dataclass(frozen=True, slots=True)
class MakeName:
    """Decodes mkdir, mknod and symlink. `text` is the position of a symlink's target."""

    operation: Operation
    path_arg: PathArg
    text: int | None = None

    def __call__(self, call: LoggedSyscall) -> None:
        file = call.locate(self.path_arg)
        text = None if self.text is None else call.string(self.text)
        call.report(self.operation, file, by_name=True, text=text, creating=True)
        if call.succeeded:
            call.names.make(_name(file), directory=self.operation is Operation.MKDIR, text=text)
            if text:
                call.note_redirect(_name(file))


@dataclass(frozen=True, slots=True)
class RemoveName:
    path_arg: PathArg

    def __call__(self, call: LoggedSyscall) -> None:
        file = call.locate(self.path_arg)
        directory = call.name == "rmdir" or b"AT_REMOVEDIR" in call.parsed.arguments[2:]
        call.report(Operation.REMOVE, file, by_name=True, directory=directory)
        if call.succeeded:
            name = _name(file)
            call.names.remove(name)
            if name.file.text or name.file.linked or (name.file.moved and not name.file.made):
                call.note_redirect(name)


@dataclass(frozen=True, slots=True)
class LinkName:
    source: PathArg
    target: PathArg

    def __call__(self, call: LoggedSyscall) -> None:
        source, target = call.locate(self.source), call.locate(self.target)
        call.report(Operation.LINK, source, target.path)
        call.note_resolution(target)
        if call.succeeded:
            call.names.link(_name(source), _name(target))
            call.note_redirect(_name(target))


@dataclass(frozen=True, slots=True)
class RenameName:
    source: PathArg
    target: PathArg
    flags: int | None = None

    def __call__(self, call: LoggedSyscall) -> None:
        source, target = call.locate(self.source), call.locate(self.target)
        old, new = _name(source), _name(target)
        exchange = self.flags is not None and b"RENAME_EXCHANGE" in call.argument(self.flags)
        same = old.file is new.file
        directory = old.file.directory
        call.report(
            Operation.RENAME,
            source,
            target.path,
            by_name=True,
            directory=directory,
            exchange=exchange or same,
        )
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
            call.report(
                Operation.RENAME,
                ResolvedFile(OpenFile(label=path)),
                name.path,
                carried=True,
                directory=name.file.directory,
                exchange=name.path in vacated,
            )


def _name(file: ResolvedFile) -> NameNode:
    if file.name is None:
        raise NotInLogError("the log does not show the file that it named")
    return file.name
