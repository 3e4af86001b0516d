"""Syscalls that start, change, end and wait for processes."""

import re

from tracewake.exchange._import import limits
from tracewake.exchange._import.strace.model import tasks
from tracewake.exchange._import.strace.model.assumptions import FILTERED
from tracewake.exchange._import.strace.model.tasks import LoggedTask, OpenFile
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls import descriptors
from tracewake.exchange._import.strace.syscalls.metadata import read_metadata
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.events import Extra
from tracewake.records._format.linux_requests import AT_EXECVE_CHECK, KNOWN_PRCTLS
from tracewake.records._format.syscalls import PathArg

_FLAGS = re.compile(rb"\bflags=([\w|]+)")
_HARMLESS_NEW_CLONE_FLAGS = 0b11111 << 32
"""CLONE_CLEAR_SIGHAND to CLONE_PIDFD_AUTOKILL, which an older strace prints as a number."""
_PIDFD = re.compile(rb"\b(?:pidfd|parent_tid)=\[(\d{1,10})")
_REAPED = re.compile(rb"WIFEXITED|WIFSIGNALED|\ANULL\Z")
_NEW_LISTENER, _PR_SET_MM = 8, 35
_NEW_NAMESPACE = "in a new namespace, names and addresses mean something else"


def spawn(call: LoggedSyscall) -> None:
    if call.errno:
        return
    if not call.value or not 0 < call.value < 10**7:
        # The fork never returned a pid. If it made a child anyway, that child's first line is a gap.
        return
    written = b", ".join(call.parsed.arguments)
    found = _FLAGS.search(written)
    flags, parent, context = set(found[1].split(b"|") if found else ()), call.task, call.context
    if b"CLONE_PIDFD" in flags and (pidfd := _PIDFD.search(written)):
        call.set_fd(int(pidfd[1]), OpenFile())
    child = _child(parent, call.value, flags)
    child.last_line = call.source
    context.live.take(child.cost)
    if known := context.tasks.get(child.tid):
        context.live.give(known.cost)
        call.gap(f"the log does not show the end of process {child.tid}, whose number is used again")
    context.tasks[child.tid] = child
    if child.process is not parent.process:
        context.unreaped[child.tid] = child if context.order else None
        extra = Extra(child=child.tid)
        call.import_context.sink.event(parent.process, call.source, call.name, Operation.SPAWN, extra=extra)
    child.parent = parent if context.order else None
    if call.name.startswith("clone") and not found:
        raise NotInLogError("the log does not show its flags")
    if any(flag.startswith((b"CLONE_NEW", b"CLONE_EMPTY_MNTNS")) for flag in flags):
        raise NotInLogError(_NEW_NAMESPACE)
    if found and arguments.unnamed_bits(found[1]) & ~_HARMLESS_NEW_CLONE_FLAGS:
        raise NotInLogError("the log does not name all its flags, as with strace -X raw")


def _child(parent: LoggedTask, tid: int, flags: set[bytes]) -> LoggedTask:
    process, table, folder, cost = parent.process, parent.descriptors, parent.cwd, limits.TASK_ITEMS
    if b"CLONE_THREAD" not in flags:
        mappings = process.mappings if b"CLONE_VM" in flags else list(process.mappings)
        process = tasks.LoggedProcess(tid, process.program, process.executable, mappings)
        cost += len(mappings)
    if b"CLONE_FILES" in flags:
        table.shared = True
    else:
        table, cost = tasks.FdTable(dict(table.files), table.shared), cost + len(table.files)
    if b"CLONE_FS" in flags:
        folder.shared = True
    else:
        folder = tasks.WorkingDirectory(folder.name)
    return LoggedTask(tid, process, table, folder, parent.last_line, cost=cost)


def only_checks(call: LoggedSyscall) -> bool:
    """Whether this is execveat with AT_EXECVE_CHECK, which checks permission and runs nothing."""
    flags = b"".join(call.parsed.arguments[4:5]) if call.name == "execveat" else b""
    return b"AT_EXECVE_CHECK" in flags or bool(arguments.unnamed_bits(flags) & AT_EXECVE_CHECK)


def execute_program(call: LoggedSyscall, path_arg: PathArg) -> None:
    if only_checks(call):
        read_metadata(call, path_arg)
        return
    process, file = call.task.process, None
    try:
        file = call.locate(path_arg)
        argv = arguments.strings(call.argument((path_arg.name or 0) + 1)) if call.succeeded else ()
        call.report(Operation.EXECUTE, file, argv=call.import_context.secrets.in_command(argv))
    finally:
        if call.succeeded:
            descriptors.unshare(call)
            process.program = (file.named or file.path).rpartition(b"/")[2][:255] if file else b"?"
            process.executable = file.name if file else None
            process.mappings, process.last_mapped = [], None


def exit_task(call: LoggedSyscall) -> None:
    """Decode exit and exit_group."""
    call.task.process.called_exit = True
    call.task.process.exiting |= call.name == "exit_group"


def wait(call: LoggedSyscall) -> None:
    """Decode wait4."""
    if not call.value or not _REAPED.search(call.argument(1)):
        return
    if call.value not in call.context.unreaped:
        call.gap(f"{FILTERED}: a child is waited for that no call has started")
    elif child := call.context.unreaped.pop(call.value):
        child.reaped = child.parent is call.task


def unshare(call: LoggedSyscall) -> None:
    if call.errno:
        return
    flags = set(call.argument(0).split(b"|"))
    if b"CLONE_FILES" in flags:
        descriptors.unshare(call)
    if b"CLONE_FS" in flags:
        call.task.cwd = tasks.WorkingDirectory(call.task.cwd.name)
    if flags - {b"CLONE_FILES", b"CLONE_FS", b"CLONE_SYSVSEM", b"0"}:
        raise NotInLogError(_NEW_NAMESPACE)


def seccomp(call: LoggedSyscall) -> None:
    """Decode seccomp. strace sees a syscall before any filter does, so only a listener is a gap."""
    flags = call.argument(1)
    if not call.errno and (b"NEW_LISTENER" in flags or arguments.unnamed_bits(flags) & _NEW_LISTENER):
        raise NotInLogError("a listener can carry out calls in another's name")


def prctl(call: LoggedSyscall) -> None:
    if call.errno:
        return
    option = call.argument(0)
    number = arguments.unnamed_bits(option)
    if option == b"PR_SET_MM" or number == _PR_SET_MM:
        raise NotInLogError("it changes what the kernel says of a process")
    if number and number not in KNOWN_PRCTLS:
        raise NotInLogError(f"what the option {number:#x} does is not known")


def access_memory(call: LoggedSyscall) -> None:
    if not call.errno and arguments.number(call.argument(0)) not in (call.task.tid, call.task.process.pid):
        raise NotInLogError("it reached the memory of another process")
