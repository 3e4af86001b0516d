"""Syscalls that read or change a file's metadata, change directory, or transfer bytes; and ioctl."""

import re
from contextlib import suppress

from tracewake.exchange._import.strace.model.assumptions import FILTERED
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls import descriptors
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format import linux_requests
from tracewake.records._format.linux_requests import ATTRIBUTE_IOCTLS, NAMESPACE_IOCTLS, READ_ONLY_IOCTLS
from tracewake.records._format.model import DetailLevel
from tracewake.records._format.syscalls import FD, FollowMode, PathArg

_KIND = re.compile(rb'\{[^"]{0,600}?\bstx?_mode=S_IF([A-Z]+)')
_HARD_LINKED = re.compile(rb'\{(?=[^"]{0,600}?_mode=S_IFREG)[^"]{0,600}?_nlink=(?![01]\b)')
_WRITE_FAILURES = ("ENOSPC", "EDQUOT", "EFBIG", "EIO")

_TERMINAL_OR_SOCKET = re.compile(r"TC[A-Z]+2?|TIOC\w+|SIOC\w+|FION\w+|FIO(CLEX|ASYNC|QSIZE)")
_UNNAMED_IOCTL = re.compile(rb"_IOC\(([A-Z_|]+), (\w+), (\w+), (\w+)\)")
_USERFAULTFD_IOCTLS = {linux_requests.USERFAULTFD_IOC_NEW: "USERFAULTFD_IOC_NEW"}
_IOCTL_NAMES = READ_ONLY_IOCTLS | NAMESPACE_IOCTLS | ATTRIBUTE_IOCTLS | _USERFAULTFD_IOCTLS
_READ_ONLY_NAMES = frozenset(READ_ONLY_IOCTLS.values())
_DESCRIPTOR_NAMES = frozenset({*NAMESPACE_IOCTLS.values(), "TIOCGPTPEER"})
_ATTRIBUTE_NAMES = frozenset(ATTRIBUTE_IOCTLS.values())


def read_metadata(call: LoggedSyscall, path_arg: PathArg) -> None:
    """Decode stat and its relatives. They always update the model, but give events only at detail `all`."""
    # A syscall that never returned has shown the program nothing, so it gives no event.
    if call.import_context.detail is DetailLevel.ALL and (call.succeeded or call.errno):
        file = _locate(call, path_arg)
        if file.named is not None or not call.import_context.is_runtime(file.path):
            call.report(Operation.METADATA, file)
    else:
        with suppress(NotInLogError):
            _locate(call, path_arg)


def _locate(call: LoggedSyscall, path_arg: PathArg) -> ResolvedFile:
    keeps = call.name == "inotify_add_watch" and b"IN_DONT_FOLLOW" in call.argument(2)
    file = call.locate(path_arg, FollowMode.KEEP if keeps else None)
    if file.name and file.named and not file.path.startswith((b"/proc/", b"/dev/")):
        _learn(call, path_arg, file.name, kept=file.name not in file.assumed)
    if file.name and any(map(_HARD_LINKED.match, call.parsed.arguments)):
        file.name.file.has_other_name = True
    return file


def _learn(call: LoggedSyscall, path_arg: PathArg, name: NameNode, kept: bool) -> None:
    file, reads_link = name.file, call.name.startswith("readlink")
    if call.errno == "ENOENT":
        call.note_missing(name)
    elif call.errno == "EINVAL" and reads_link:
        file.not_symlink = True
    if not call.succeeded:
        return
    call.import_context.assumptions.note_existence(name, True, call.source)
    call.names.found(name)
    if reads_link and not file.made:
        file.maybe_symlink = True
        with suppress(NotInLogError):
            position = (path_arg.name or 0) + 1
            if (call.value or 0) < arguments.number(call.argument(position + 1)):
                file.text = _link_text(call, name, position)
    elif kind := next(filter(None, map(_KIND.match, call.parsed.arguments)), None):
        file.directory = kind[1] == b"DIR"
        file.maybe_symlink |= kind[1] == b"LNK"
        file.not_symlink |= kept and kind[1] != b"LNK"


def _link_text(call: LoggedSyscall, name: NameNode, position: int) -> bytes:
    """Return readlink's result. If strace shortened it, use the link on disk if prefix and length match."""
    shown, disk = call.argument(position), call.import_context.assumptions.disk
    if disk and shown.endswith(b"..."):
        whole = disk.link(name)
        if len(whole) == call.value and whole.startswith(arguments.whole_string(shown.removesuffix(b"..."))):
            return whole
    return call.string(position)


def change_directory(call: LoggedSyscall, path_arg: PathArg) -> None:
    read_metadata(call, path_arg)
    if not call.succeeded:
        return
    folder = call.task.cwd
    if folder.shared and call.context.order:
        call.explain_gap("files from strace -ff with no -tt do not show when its other threads followed")
    try:
        file = call.locate(path_arg)
    except NotInLogError:
        folder.name = None  # This is a gap only once a relative path is used.
    else:
        call.note_resolution(file, trusting=False)
        folder.name = file.name


def get_cwd(call: LoggedSyscall) -> None:
    """Decode getcwd, which reveals the working directory."""
    with suppress(NotInLogError):
        if call.succeeded and (path := call.string(0)).startswith(b"/"):
            call.resolver.cwd(arguments.LoggedFd(arguments.AT_FDCWD, path, False))


def write_metadata(call: LoggedSyscall, operation: Operation, path_arg: PathArg) -> None:
    """Decode a change to a file's length or attributes that needs no open."""
    file = call.locate(path_arg)
    if file.path.startswith(b"/") or operation is Operation.METADATA_WRITE:
        call.report(operation, file)
    if file.name and call.succeeded and operation is not Operation.METADATA_WRITE:
        file.name.file.changed = True


def transfer_bytes(call: LoggedSyscall, source: int | None = None, sink: int | None = None) -> None:
    """Decode read, write and their relatives. `source` and `sink` are positions of fd arguments."""
    # A failed transfer is not reported as an attempt: the open was the attempt, and has been judged.
    moved = (call.value or 0) > 0
    if source is not None and moved:
        _moved(call, Operation.READ, ResolvedFile(call.descriptor(source)), call.value)
    unsure = not call.succeeded and call.errno in (None, *_WRITE_FAILURES)
    if sink is not None and (moved or unsure):
        require_connection(call, sink)
        _moved(call, Operation.WRITE, ResolvedFile(call.descriptor(sink)), call.value if moved else None)


def require_connection(call: LoggedSyscall, position: int) -> None:
    if call.succeeded and b"->" in call.argument(position) and call.descriptor(position).unbound:
        call.gap(f"{FILTERED}: a socket has a peer that no call has connected it to")


def _moved(call: LoggedSyscall, operation: Operation, file: ResolvedFile, count: int | None) -> None:
    if call.import_context.detail.includes(DetailLevel.IO) and not call.import_context.is_runtime(file.path):
        call.report(operation, file, count=count and min(count, 2**62))


def open_tree(call: LoggedSyscall) -> None:
    """Decode open_tree, which is like an open with O_PATH unless it clones or changes mounts."""
    flags = call.argument(2)
    changes = call.name == "open_tree_attr" and call.argument(3) != b"NULL"
    if changes or b"_CLONE" in flags or b"_NAMESPACE" in flags or arguments.unnamed_bits(flags):
        if not call.errno:
            raise NotInLogError("a log does not show what that does")
        return
    path_arg = PathArg(1, 0, flags=2)
    read_metadata(call, path_arg)
    if call.succeeded:
        call.set_fd(call.returned().number, call.locate(path_arg).opened)


def _ioctl_names(request: bytes) -> list[str]:
    """Return a request's names. strace joins several with "or", and prints an unknown one as _IOC(...)."""
    if not (parts := _UNNAMED_IOCTL.fullmatch(request)):
        return request[:500].decode("latin-1").split(" or ")
    direction = 2 * (b"_IOC_READ" in parts[1]) + (b"_IOC_WRITE" in parts[1])
    kind, number, size = map(arguments.number, parts.groups()[1:])
    return [_IOCTL_NAMES.get(direction << 30 | size << 16 | kind << 8 | number, "")]


def control(call: LoggedSyscall) -> None:
    """Decode ioctl."""
    request = call.argument(1)
    names = _ioctl_names(request)
    if _DESCRIPTOR_NAMES.intersection(names):
        descriptors.make(call)
    elif _ATTRIBUTE_NAMES.intersection(names):
        write_metadata(call, Operation.METADATA_WRITE, FD)
    elif call.errno or any(it in _READ_ONLY_NAMES or _TERMINAL_OR_SOCKET.fullmatch(it) for it in names):
        return
    elif "USERFAULTFD_IOC_NEW" in names:
        raise NotInLogError("userfaultfd can change memory after strace has read it")
    elif b"FICLONE" in request:
        if not (source := arguments.DESCRIPTOR.search(call.argument(2))):
            raise NotInLogError("the log does not show the file that it copied")
        call.report(Operation.READ, ResolvedFile(call.resolver.descriptor(arguments.descriptor(source[0]))))
        call.report(Operation.WRITE, call.locate(FD))
    elif (name := call.descriptor(0).name) and not call.import_context.is_runtime(name.path):
        raise NotInLogError(f"what the request {request[:60].decode('latin-1')} does to a file is not known")
