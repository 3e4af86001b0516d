"""Syscalls that create, duplicate and close fds.

Close-on-exec needs no tracking: a syscall on a closed fd fails, and the next fd with that number replaces it.
"""

import re
from contextlib import suppress

from tracewake.exchange._import.strace.model.tasks import FdTable, OpenFile
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records._format.linux_requests import KNOWN_FCNTLS, PROCESS_HANDLE_ROOTS

_PEER_PIDFD = re.compile(rb"SO_PEERPIDFD|0x4d\b")
_PASSED = re.compile(rb"%s|cmsg_type=SCM_(?:RIGHTS|PIDFD), cmsg_data=\[?" % arguments.STRING)


def make(call: LoggedSyscall) -> None:
    """Decode a syscall that returns an fd with no path, such as eventfd."""
    if call.succeeded:
        call.set_fd(call.returned().number, OpenFile())


def make_pair(call: LoggedSyscall, position: int) -> None:
    for match in arguments.DESCRIPTOR.finditer(call.argument(position)) if call.succeeded else ():
        call.set_fd(arguments.descriptor(match[0]).number, OpenFile())


def control(call: LoggedSyscall) -> None:
    """Decode fcntl."""
    if not call.succeeded:
        return
    command = call.argument(1)
    number = arguments.unnamed_bits(command)
    if command in (b"F_DUPFD", b"F_DUPFD_CLOEXEC"):
        duplicate(call)
    elif number and number not in KNOWN_FCNTLS:
        raise NotInLogError(f"what the command {number:#x} does is not known")


def socket_option(call: LoggedSyscall) -> None:
    """Decode getsockopt, which with SO_PEERPIDFD returns a pidfd of the peer."""
    asks = call.succeeded and call.argument(1) == b"SOL_SOCKET" and _PEER_PIDFD.match(call.argument(2))
    if asks and (given := re.match(rb"\[(\d{1,10})", call.argument(3))):
        call.set_fd(int(given[1]), OpenFile())


def open_by_handle(call: LoggedSyscall) -> None:
    if call.errno:
        return
    root = call.argument(0).decode("latin-1")
    if not any(root in (str(number), name) for number, name in PROCESS_HANDLE_ROOTS.items()):
        raise NotInLogError("the log does not show the file behind a handle")
    make(call)


def duplicate(call: LoggedSyscall) -> None:
    if not call.succeeded:
        return
    number = call.returned().number
    try:
        call.set_fd(number, call.descriptor(0))
    except NotInLogError:
        # A duplicate of an unknown fd is unknown too. That is a gap only if the duplicate is used.
        call.task.descriptors.files.pop(number, None)


def close(call: LoggedSyscall) -> None:
    # A shared table is left alone: another thread's reuse of the fd may be logged before this close.
    if call.succeeded and not call.task.descriptors.shared:
        with suppress(NotInLogError):
            call.descriptor(0)
        call.set_fd(arguments.descriptor(call.argument(0)).number, None)


def close_range(call: LoggedSyscall) -> None:
    if not call.succeeded:
        return
    if b"UNSHARE" in call.argument(2):
        unshare(call)
    table = call.task.descriptors
    if b"CLOEXEC" not in call.argument(2) and not table.shared:
        first, last = (arguments.number(call.argument(at)) & 0xFFFFFFFF for at in (0, 1))
        table.files.update({number: None for number in table.files if first <= number <= last})


def unshare(call: LoggedSyscall) -> None:
    if (table := call.task.descriptors).shared:
        call.context.live.take(len(table.files))
        call.task.cost += len(table.files)
        call.task.descriptors = FdTable(dict(table.files))


def receive(call: LoggedSyscall) -> None:
    """Decode recvmsg and recvmmsg, which can receive fds. Only -y shows which files those refer to."""
    message = call.argument(1) if call.succeeded else b""
    for start in _PASSED.finditer(message) if b"SCM_" in message else ():
        at = start.end()
        while not start[0].startswith(b'"') and (match := arguments.DESCRIPTOR.match(message, at)):
            shown, at = arguments.descriptor(match[0]), match.end() + len(b", ")
            if shown.label:
                call.set_fd(shown.number, call.resolver.labelled(shown))
            else:
                call.task.descriptors.files.pop(shown.number, None)
