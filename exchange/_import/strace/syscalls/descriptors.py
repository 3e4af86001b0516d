"""Calls that make, copy and free descriptors.

Close-on-exec needs no tracking: a call on a closed descriptor fails, and the next to get its number
replaces it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from tracewake.exchange._import.strace.model.tasks import FdTable, OpenFile
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records._format.linux_requests import KNOWN_FCNTLS, PROCESS_HANDLE_ROOTS

_PEER_PIDFD = re.compile(rb"SO_PEERPIDFD|0x4d\b")
_PASSED = re.compile(rb"%s|cmsg_type=SCM_(?:RIGHTS|PIDFD), cmsg_data=\[?" % arguments.STRING)


def make(call: LoggedSyscall) -> None:
    """The result is a descriptor of something that has no name."""
    if call.succeeded:
        call.hold(call.returned().number, OpenFile())


@dataclass(frozen=True, slots=True)
class MakePair:
    position: int

    def __call__(self, call: LoggedSyscall) -> None:
        for match in arguments.DESCRIPTOR.finditer(call.argument(self.position)) if call.succeeded else ():
            call.hold(arguments.descriptor(match[0]).number, OpenFile())


def control(call: LoggedSyscall) -> None:
    """fcntl."""
    if not call.succeeded:
        return
    command = call.argument(1)
    number = arguments.unnamed_bits(command)
    if command in (b"F_DUPFD", b"F_DUPFD_CLOEXEC"):
        duplicate(call)
    elif number and number not in KNOWN_FCNTLS:
        raise NotInLogError(f"what the command {number:#x} does is not known")


def socket_option(call: LoggedSyscall) -> None:
    """getsockopt, which with SO_PEERPIDFD gives a descriptor of the peer."""
    asks = call.succeeded and call.argument(1) == b"SOL_SOCKET" and _PEER_PIDFD.match(call.argument(2))
    if asks and (given := re.match(rb"\[(\d{1,10})", call.argument(3))):
        call.hold(int(given[1]), OpenFile())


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
        call.hold(number, call.descriptor(0))
    except NotInLogError:
        # A copy of an unknown descriptor is unknown, which matters only if it is used.
        call.task.descriptors.held.pop(number, None)


def close(call: LoggedSyscall) -> None:
    # Another thread's line about the number's next use may come before this one.
    if call.succeeded and not call.task.descriptors.shared:
        with suppress(NotInLogError):
            call.descriptor(0)
        call.hold(arguments.descriptor(call.argument(0)).number, None)


def close_range(call: LoggedSyscall) -> None:
    if not call.succeeded:
        return
    if b"UNSHARE" in call.argument(2):
        unshare(call)
    table = call.task.descriptors
    if b"CLOEXEC" not in call.argument(2) and not table.shared:
        first, last = (arguments.number(call.argument(at)) & 0xFFFFFFFF for at in (0, 1))
        table.held.update({number: None for number in table.held if first <= number <= last})


def unshare(call: LoggedSyscall) -> None:
    if (table := call.task.descriptors).shared:
        call.context.live.take(len(table.held))
        call.task.cost += len(table.held)
        call.task.descriptors = FdTable(dict(table.held))


def receive(call: LoggedSyscall) -> None:
    """recvmsg and recvmmsg, which can bring descriptors. Only -y says what those are."""
    message = call.argument(1) if call.succeeded else b""
    for start in _PASSED.finditer(message) if b"SCM_" in message else ():
        at = start.end()
        while not start[0].startswith(b'"') and (match := arguments.DESCRIPTOR.match(message, at)):
            shown, at = arguments.descriptor(match[0]), match.end() + len(b", ")
            if shown.label:
                call.hold(shown.number, call.resolver.labelled(shown))
            else:
                call.task.descriptors.held.pop(shown.number, None)
