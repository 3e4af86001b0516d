"""Calls that make, remove or move names."""

from dataclasses import dataclass

from tracewake.exchange._import.strace.model.fs_model import Name
from tracewake.exchange._import.strace.model.resolver import Reached
from tracewake.exchange._import.strace.model.tasks import Held
from tracewake.exchange._import.strace.parse.arguments import Unshown
from tracewake.exchange._import.strace.syscalls.syscall import Call, Place
from tracewake.records import Operation


@dataclass(frozen=True, slots=True)
class Make:
    """mkdir, mknod and symlink."""

    operation: Operation
    place: Place
    text: int | None = None

    def __call__(self, call: Call) -> None:
        file = call.locate(self.place)
        text = None if self.text is None else call.string(self.text)
        call.report(self.operation, file, by_name=True, text=text, creating=True)
        if call.succeeded:
            call.names.make(_name(file), directory=self.operation is Operation.MKDIR, text=text)
            if text:
                call.redirects(_name(file))


@dataclass(frozen=True, slots=True)
class Remove:
    place: Place

    def __call__(self, call: Call) -> None:
        file = call.locate(self.place)
        directory = call.name == "rmdir" or b"AT_REMOVEDIR" in call.parsed.arguments[2:]
        call.report(Operation.REMOVE, file, by_name=True, directory=directory)
        if call.succeeded:
            name = _name(file)
            call.names.remove(name)
            if name.file.text or name.file.linked or (name.file.moved and not name.file.made):
                call.redirects(name)


@dataclass(frozen=True, slots=True)
class Link:
    source: Place
    target: Place

    def __call__(self, call: Call) -> None:
        source, target = call.locate(self.source), call.locate(self.target)
        call.report(Operation.LINK, source, target.path)
        call.rely_on(target)
        if call.succeeded:
            call.names.link(_name(source), _name(target))
            call.redirects(_name(target))


@dataclass(frozen=True, slots=True)
class Rename:
    source: Place
    target: Place
    flags: int | None = None

    def __call__(self, call: Call) -> None:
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
        call.rely_on(target)
        if not call.succeeded or same:
            return
        if exchange or directory or not (old.file.made and old.file.plain):
            call.redirects(old)
            call.redirects(new)
        for name in (old, new)[: 1 + exchange]:
            call.world.hindsight.moved(name, call.source)
        carried = call.names.rename(old, new, exchange)
        vacated = {path for path, _ in carried}
        for path, name in carried:
            call.report(
                Operation.RENAME,
                Reached(Held(label=path)),
                name.path,
                carried=True,
                directory=name.file.directory,
                exchange=name.path in vacated,
            )


def _name(file: Reached) -> Name:
    if file.name is None:
        raise Unshown("the log does not show the file that it named")
    return file.name
