"""Syscalls that take a socket address."""

import ipaddress
import re

from tracewake.exchange._import.strace.model.resolver import ResolvedFile
from tracewake.exchange._import.strace.model.tasks import OpenFile
from tracewake.exchange._import.strace.parse import arguments
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.syscalls.metadata import require_connection
from tracewake.exchange._import.strace.syscalls.syscall import LoggedSyscall
from tracewake.records import Operation
from tracewake.records._format.syscalls import FollowMode
from tracewake.records._support.text import decode

_STRUCT = rb'\{(?:"[^"]*"|[^{}"]){1,600}\}'
_MESSAGE_NAME = re.compile(rb"%s|msg_name=(%s|\w+)" % (arguments.STRING, _STRUCT))
_FAMILY = re.compile(rb"\{(?:sa|nl)_family=AF_(\w+)")
_IP = re.compile(rb'sin6?_port=htons\((\d{1,5})\).{0,80}?(?:inet_addr\(|inet_pton\(AF_INET6, )("[^"]*")')
_UNIX = re.compile(rb'sun_path=(@?)("[^"]*"(?:\.\.\.)?)')
_NETLINK = re.compile(rb"nl_pid=(-?\d{1,10})")
_ANYWHERE = {b"AF_INET": b"0.0.0.0:0", b"AF_INET6": b"[::]:0"}
_OTHER_FAMILIES = {b"PACKET": 17, b"CAN": 29, b"TIPC": 30, b"BLUETOOTH": 31, b"ALG": 38, b"VSOCK": 40}


def make_socket(call: LoggedSyscall) -> None:
    if call.succeeded:
        call.set_fd(call.returned().number, OpenFile(unbound=_ANYWHERE.get(call.argument(0))))
        if call.argument(2) == b"IPPROTO_SCTP":
            raise NotInLogError("SCTP can connect with no call that names an address")


def connect(call: LoggedSyscall) -> None:
    if call.argument(1).startswith(b"{sa_family=AF_UNSPEC"):
        return  # AF_UNSPEC only disconnects the socket.
    address = _address(call, call.argument(1), FollowMode.FOLLOW)
    _now_bound(call)
    call.report(Operation.CONNECT, address)
    if call.errno in (None, "EINPROGRESS"):
        call.import_context.on_connect(address.path, call.task.process)


def bind(call: LoggedSyscall) -> None:
    address = _address(call, call.argument(1), FollowMode.NAME)
    call.report(Operation.BIND, address, by_name=True, creating=True)
    if call.succeeded:
        _now_bound(call)
        if address.name:
            call.names.make(address.name)


def listen(call: LoggedSyscall) -> None:
    """On a socket that was never bound, listen binds it to a port of the kernel's choice."""
    if call.succeeded and (anywhere := call.descriptor(0).unbound):
        _now_bound(call)
        call.report(Operation.BIND, _pathless(anywhere))


def send_to(call: LoggedSyscall) -> None:
    _send(call, [call.argument(4)])


def send_messages(call: LoggedSyscall) -> None:
    """Decode sendmsg and sendmmsg."""
    messages = call.argument(1)
    addresses = [match[1] for match in _MESSAGE_NAME.finditer(messages) if match[1]]
    if not addresses or messages.endswith(b"...]"):
        raise NotInLogError("the log does not show all its messages; use strace -v")
    _send(call, addresses)


def _send(call: LoggedSyscall, addresses: list[bytes]) -> None:
    for address in dict.fromkeys(addresses):
        if address == b"NULL":
            require_connection(call, 0)
        else:
            _now_bound(call)
            count = None if call.name == "sendmmsg" or call.value is None else min(abs(call.value), 2**62)
            call.report(Operation.SEND, _address(call, address, FollowMode.FOLLOW), count=count)


def _now_bound(call: LoggedSyscall) -> None:
    if opened := call.task.descriptors.files.get(arguments.descriptor(call.argument(0)).number):
        opened.unbound = None


def _address(call: LoggedSyscall, written: bytes, last: FollowMode) -> ResolvedFile:
    family = match[1] if (match := _FAMILY.match(written)) else None
    if family in (b"INET", b"INET6") and (match := _IP.search(written[:1000])):
        return _pathless(_endpoint(decode(arguments.whole_string(match[2])), int(match[1])))
    if family == b"NETLINK" and (match := _NETLINK.search(written)):
        return _pathless(b"netlink:%d" % (int(match[1]) & 0xFFFFFFFF))
    if family in _OTHER_FAMILIES:
        return _pathless(b"family:%d" % _OTHER_FAMILIES[family])
    if family not in (b"UNIX", b"LOCAL"):
        raise NotInLogError("the log does not show the address that it gave")
    match = _UNIX.search(written[:1000])
    if not match and written != b"{sa_family=AF_%s}" % family:
        raise NotInLogError("the log does not show the address that it gave")
    name = arguments.whole_string(match[2]) if match else b""
    if not match or match[1] or not name:
        return _pathless(b"@" + name.rstrip(b"\0"))
    start = call.names.root if name.startswith(b"/") else call.resolver.cwd()
    return call.resolver.resolve(start, name.partition(b"\0")[0], last)


def _endpoint(host: str, port: int) -> bytes:
    try:
        version = ipaddress.ip_address(host).version
    except ValueError:
        raise NotInLogError("the address that it gave cannot be read") from None
    return (f"{host}:{port}" if version == 4 else f"[{host}]:{port}").encode(errors="replace")


def _pathless(address: bytes) -> ResolvedFile:
    return ResolvedFile(OpenFile(label=address))
