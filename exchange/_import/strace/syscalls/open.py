"""open and its relatives. With -y, events name the path that the kernel reported for the returned fd."""

import re

from tracewake.exchange._import.strace.model.fs_model import FileNode, NameNode
from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.model.tasks import OpenFile
from tracewake.exchange._import.strace.parse.arguments import NotInLogError, unnamed_bits
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.events import KERNEL_FILESYSTEMS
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


def open_path(call: LoggedSyscall, path_arg: PathArg, flags_at: int | None = None) -> None:
    """Decode open and its relatives. `flags_at` is the position of the flags, or None for creat."""
    written = b"O_WRONLY|O_CREAT|O_TRUNC" if flags_at is None else call.argument(flags_at)
    flags = set(_FLAG.findall(written[:1000]))
    if len(flags & _ACCESS.keys()) != 1:
        raise NotInLogError("the log does not name its flags, as with strace -X raw")
    if unnamed_bits(written) & O_EMPTYPATH:
        flags.add(b"O_EMPTYPATH")
    if b"O_PATH" in flags:
        flags = {b"O_RDONLY", *flags & {b"O_PATH", b"O_NOFOLLOW", b"O_DIRECTORY", b"O_EMPTYPATH"}}
    if call.succeeded:
        _opened(call, path_arg, flags)
    else:
        _attempted(call, _asked_for(call, path_arg, flags), flags)


def _asked_for(call: LoggedSyscall, path_arg: PathArg, flags: set[bytes]) -> ResolvedFile:
    if b"O_EMPTYPATH" in flags and path_arg.directory is not None and call.argument(1) == b'""':
        return ResolvedFile(call.descriptor(path_arg.directory))
    keeps_link = b"O_NOFOLLOW" in flags or {b"O_CREAT", b"O_EXCL"} <= flags
    last = FollowMode.KEEP if keeps_link else FollowMode.FOLLOW
    if b"RESOLVE_IN_ROOT" not in flags:
        return call.locate(path_arg, last)
    root = call.start(path_arg)
    return call.resolver.resolve(root, call.string(path_arg.name or 0), last, root)


def _opened(call: LoggedSyscall, path_arg: PathArg, flags: set[bytes]) -> None:
    file = _reached(call, path_arg, flags)
    call.set_fd(call.returned().number, file.opened)
    if name := file.name:
        _note_changes(call, file, name, flags)
        if _OTHERS_MEMORY.match(call.resolver.as_self(name.path)):
            call.explain_gap("it reached the memory of another process")
    for operation in _operations(file, flags):
        call.report(operation, file)


def _reached(call: LoggedSyscall, path_arg: PathArg, flags: set[bytes]) -> ResolvedFile:
    shown = call.returned()
    try:
        asked = _asked_for(call, path_arg, flags)
    except NotInLogError:
        if shown.label is None:
            raise
        return ResolvedFile(call.resolver.labelled(shown))
    if (stream := asked.opened.stream) is not None and (b"O_WRONLY" if stream else b"O_RDONLY") in flags:
        return asked
    if shown.label is None:
        if stream is not None:
            raise NotInLogError("the log does not show what its standard stream is")
        return _unnamed_in(asked, b"#") if b"O_TMPFILE" in flags else asked
    if b"O_TMPFILE" in flags:
        folder, _, part = shown.label.removesuffix(b" (deleted)").rpartition(b"/")
        return _unnamed_in(ResolvedFile(OpenFile(call.names.lookup_real(folder)), asked.named), part)
    same = asked.name and call.resolver.agrees(asked.opened, shown.label)
    opened = asked.opened if same else call.resolver.labelled(shown)
    if opened.name:
        call.names.lookup_real(opened.name.path)
        opened.name.file.not_symlink |= not {b"O_PATH", b"O_NOFOLLOW"} <= flags
        if asked.name and not same:
            call.resolver.learn(asked.name, opened.name)
    return ResolvedFile(opened, asked.named, asked.links)


def _unnamed_in(folder: ResolvedFile, part: bytes) -> ResolvedFile:
    if not folder.name:
        raise NotInLogError("the log does not show the folder of its temporary file")
    file = FileNode((), made=True, emptied=True, not_symlink=True)
    name = NameNode(folder.path.rstrip(b"/") + b"/" + part, folder.name, file, False)
    return folder._replace(opened=OpenFile(name))


def _note_changes(call: LoggedSyscall, file: ResolvedFile, name: NameNode, flags: set[bytes]) -> None:
    if b"O_TMPFILE" in flags:
        return
    in_kernel_fs = name.path.startswith(KERNEL_FILESYSTEMS)
    is_device = in_kernel_fs and call.import_context.is_runtime(name.path)
    # An unlinked file can be opened through /proc/PID/fd, so such an open does not show that a name exists.
    by_empty_path = b"O_EMPTYPATH" in flags and not file.named
    by_descriptor = file.links[-1][0].startswith(b"/proc/") if file.links else by_empty_path
    absent = not by_descriptor and (name.exists is False or (name.exists is None and name.listed))
    if b"O_CREAT" in flags and not is_device and (absent or b"O_EXCL" in flags):
        # If the order of tasks is unknown, another may have put a file here, whose origin must be kept.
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
            call.import_context.assumptions.note_existence(name, True, call.source)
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
        call.note_missing(file.name)


def _operations(file: ResolvedFile, flags: set[bytes]) -> tuple[Operation, ...]:
    only_looks = flags & {b"O_PATH", b"O_DIRECTORY"} or (file.name and file.name.file.directory)
    if only_looks and b"O_RDONLY" in flags:
        return (Operation.METADATA,)
    return next(operations for access, operations in _ACCESS.items() if access in flags)
