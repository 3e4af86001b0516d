"""open and its relatives. With -y the file is the one that the kernel names, whatever was asked for."""

import re
from dataclasses import dataclass

from tracewake.exchange._import.strace.model.fs_model import FileNode, NameNode
from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.model.tasks import OpenFile
from tracewake.exchange._import.strace.parse.arguments import NotInLogError, unnamed_bits
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.linux_requests import O_EMPTYPATH
from tracewake.records._format.syscalls import FollowMode, PathArg

_FLAG = re.compile(rb"(?:O|RESOLVE)_[A-Z_]+")
_OTHERS_MEMORY = re.compile(rb"/proc/\d+(/task/\d+)?/mem\Z")
_ACCESS: dict[bytes, tuple[Operation, ...]] = {
    b"O_RDONLY": (Operation.OPEN_READ,),
    b"O_WRONLY": (Operation.OPEN_WRITE,),
    b"O_RDWR": (Operation.OPEN_READ, Operation.OPEN_WRITE),
    b"O_ACCMODE": (Operation.OPEN_READ, Operation.OPEN_WRITE),
}


@dataclass(frozen=True, slots=True)
class OpenPath:
    place: PathArg
    flags: int | None = None
    """The argument that holds them. Without one, the call is creat."""

    def __call__(self, call: LoggedSyscall) -> None:
        written = b"O_WRONLY|O_CREAT|O_TRUNC" if self.flags is None else call.argument(self.flags)
        flags = set(_FLAG.findall(written[:1000]))
        if len(flags & _ACCESS.keys()) != 1:
            raise NotInLogError("the log does not name its flags, as with strace -X raw")
        if unnamed_bits(written) & O_EMPTYPATH:
            flags.add(b"O_EMPTYPATH")
        if b"O_PATH" in flags:
            flags = {b"O_RDONLY", *flags & {b"O_PATH", b"O_NOFOLLOW", b"O_DIRECTORY", b"O_EMPTYPATH"}}
        if call.succeeded:
            self._opened(call, flags)
        else:
            _attempted(call, self._asked_for(call, flags), flags)

    def _asked_for(self, call: LoggedSyscall, flags: set[bytes]) -> ResolvedFile:
        if b"O_EMPTYPATH" in flags and self.place.directory is not None and call.argument(1) == b'""':
            return ResolvedFile(call.descriptor(self.place.directory))
        last = (
            FollowMode.KEEP
            if b"O_NOFOLLOW" in flags or {b"O_CREAT", b"O_EXCL"} <= flags
            else FollowMode.FOLLOW
        )
        if b"RESOLVE_IN_ROOT" not in flags:
            return call.locate(self.place, last)
        root = call.start(self.place)
        return call.resolver.resolve(root, call.string(self.place.name or 0), last, root)

    def _opened(self, call: LoggedSyscall, flags: set[bytes]) -> None:
        file = self._reached(call, flags)
        call.hold(call.returned().number, file.held)
        if name := file.name:
            _note_changes(call, file, name, flags)
            if _OTHERS_MEMORY.match(call.resolver.as_self(name.path)):
                call.unshown("it reached the memory of another process")
        for operation in _operations(file, flags):
            call.report(operation, file)

    def _reached(self, call: LoggedSyscall, flags: set[bytes]) -> ResolvedFile:
        shown = call.returned()
        try:
            asked = self._asked_for(call, flags)
        except NotInLogError:
            if shown.label is None:
                raise
            return ResolvedFile(call.resolver.labelled(shown))
        if (stream := asked.held.stream) is not None and (b"O_WRONLY" if stream else b"O_RDONLY") in flags:
            return asked
        if shown.label is None:
            if stream is not None:
                raise NotInLogError("the log does not show what its standard stream is")
            return _unnamed_in(asked, b"#") if b"O_TMPFILE" in flags else asked
        if b"O_TMPFILE" in flags:
            folder, _, part = shown.label.removesuffix(b" (deleted)").rpartition(b"/")
            return _unnamed_in(ResolvedFile(OpenFile(call.names.real(folder)), asked.named), part)
        same = asked.name and call.resolver.agrees(asked.held, shown.label)
        held = asked.held if same else call.resolver.labelled(shown)
        if held.name:
            call.names.real(held.name.path)
            held.name.file.plain |= not {b"O_PATH", b"O_NOFOLLOW"} <= flags
            if asked.name and not same:
                call.resolver.learn(asked.name, held.name)
        return ResolvedFile(held, asked.named, asked.links)


def _unnamed_in(folder: ResolvedFile, part: bytes) -> ResolvedFile:
    if not folder.name:
        raise NotInLogError("the log does not show the folder of its temporary file")
    file = FileNode((), made=True, emptied=True, plain=True)
    return folder._replace(
        held=OpenFile(NameNode(folder.path.rstrip(b"/") + b"/" + part, folder.name, file, False))
    )


def _note_changes(call: LoggedSyscall, file: ResolvedFile, name: NameNode, flags: set[bytes]) -> None:
    if b"O_TMPFILE" in flags:
        return
    is_device = name.path.startswith((b"/dev/", b"/proc/", b"/sys/")) and call.import_context.is_runtime(
        name.path
    )
    # Through a descriptor's link in /proc, a file can be opened that has lost its name.
    by_descriptor = (
        file.links[-1][0].startswith(b"/proc/") if file.links else b"O_EMPTYPATH" in flags and not file.named
    )
    absent = not by_descriptor and (name.exists is False or (name.exists is None and name.listed))
    if b"O_CREAT" in flags and not is_device and (absent or b"O_EXCL" in flags):
        # Where the order is not known, another task may have put a file there, and it keeps its origin.
        if b"O_EXCL" in flags or not call.context.order:
            call.names.make(name)
        call.report(Operation.CREATE, file)
    elif b"O_TRUNC" in flags and not is_device:
        name.file.emptied, name.file.head = True, None
        call.report(Operation.TRUNCATE, file)
    elif {b"O_CREAT", b"O_RDONLY"} <= flags and not name.exists:
        call.report(Operation.CREATE, file, unconfirmed=True)
    name.file.changed |= b"O_RDONLY" not in flags or b"O_TRUNC" in flags
    name.file.directory |= b"O_DIRECTORY" in flags
    if not by_descriptor:
        if b"O_CREAT" not in flags:
            call.import_context.assumptions.saw(name, True, call.source)
        call.names.found(name)


def _attempted(call: LoggedSyscall, file: ResolvedFile, flags: set[bytes]) -> None:
    if b"O_TMPFILE" in flags:
        file = _unnamed_in(file, b"#")
    operations = _operations(file, flags)
    may_create = b"O_CREAT" in flags and not (file.name and file.name.exists)
    if (may_create or b"O_TRUNC" in flags) and Operation.OPEN_WRITE not in operations:
        operations = (*operations, Operation.OPEN_WRITE)
    for operation in operations:
        call.report(operation, file, creating=b"O_CREAT" in flags)
    if call.errno == "ENOENT" and file.name:
        call.missed(file.name)


def _operations(file: ResolvedFile, flags: set[bytes]) -> tuple[Operation, ...]:
    only_looks = flags & {b"O_PATH", b"O_DIRECTORY"} or (file.name and file.name.file.directory)
    if only_looks and b"O_RDONLY" in flags:
        return (Operation.METADATA,)
    return next(operations for access, operations in _ACCESS.items() if access in flags)
