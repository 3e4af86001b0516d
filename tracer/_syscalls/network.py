"""Syscalls that take a socket address: connect, bind, listen and the sends."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct

from tracewake.records import Event, Operation
from tracewake.records._format.syscalls import FollowMode
from tracewake.tracer._fs.originals import PathEffect
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.tasks import ExitHandler, UnreadableArgumentError
from tracewake.tracer._syscalls.enforcer import ForbiddenCallError
from tracewake.tracer._syscalls.socket_buffers import MAX_MESSAGES, MMSGHDR_SIZE, is_batch
from tracewake.tracer._syscalls.syscall import Syscall, expected_result, succeeded

_MAX_ADDRESS = 128
_IP_ADDRESS_BYTES: dict[int, int] = {socket.AF_INET: 8, socket.AF_INET6: 24}
_MESSAGE_HEAD = struct.Struct("QI")


class OutgoingMessage(NamedTuple):
    address: ResolvedFile
    facts: dict[str, Any]
    """The extra fields of its event."""


def connect(call: Syscall) -> ExitHandler | None:
    raw = _raw_address(call, call.arguments[1], call.integer(2))
    if raw[:2] == bytes(2):
        return lambda result: call.confirm()  # AF_UNSPEC only disconnects the socket.
    address = _address(call, raw, FollowMode.FOLLOW)
    facts, after = call.context.sockets.connecting(call, address) if call.context.sockets else ({}, None)
    if call.enforcer:
        is_own = call.context.membership.may_serve(address.path, address.stat)
        result = expected_result(address)
        _enforce(call, [call.expect(Operation.CONNECT, address, result, within_run=is_own, **facts)], after)

    def finish(result: int | None) -> None:
        is_own = _is_served_by_run(call, address, result)
        call.report(Operation.CONNECT, address, result, within_run=is_own, **facts)
        if after:
            after(result)
        if result is not None:
            call.confirm(result < 0 or _still_resolves(call, address))
            if address.path.endswith(b":%d" % (call.context.service_port or -1)):
                # The port only attributes service requests to a process, so a failure here is no gap.
                with suppress(OSError), borrowed_socket(call) as client:
                    call.context.service_clients[client.getsockname()[1]] = call.task.process

    return finish


def bind(call: Syscall) -> ExitHandler:
    address = _address(call, _raw_address(call, call.arguments[1], call.integer(2)), FollowMode.NAME)
    call.enforce(Operation.BIND, address, by_name=True)
    is_file = call.exclusive = address.path.startswith(b"/")
    if is_file and address.stat is None:
        call.save_original(PathEffect.KEEP, address)
    after = call.context.sockets.binding(address) if call.context.sockets else None

    def finish(result: int | None) -> None:
        call.report(Operation.BIND, address, result, by_name=True, creating=True)
        if after:
            after(result)
        if succeeded(result):
            membership = call.context.membership
            with suppress(UnreadableArgumentError, OSError):
                membership.bound_inodes.add(call.context.resolver.fd_link(call.task, call.integer(0))[1])
            if address.path.startswith((b"/", b"@")):
                membership.bound_sockets[address.path] = lstat(address.handle) if is_file else None
        if result is not None:
            call.confirm(result < 0 or not is_file or lstat(address.handle) is not None)

    return finish


def listen(call: Syscall) -> ExitHandler | None:
    """Decode listen, which binds a socket that is still unbound to a port that the kernel picks."""
    handle, inode = call.context.resolver.fd_link(call.task, call.integer(0))
    try:
        with borrowed_socket(call) as server:
            if server.family not in (socket.AF_INET, socket.AF_INET6) or server.getsockname()[1]:
                return None
            anywhere = b"0.0.0.0:0" if server.family == socket.AF_INET else b"[::]:0"
    except PermissionError:  # Docker's default seccomp profile refuses pidfd_getfd.
        protocol = os.getxattr(handle, "system.sockprotoname") if inode.startswith(b"socket:") else b"UNIX"
        if protocol.startswith(b"UNIX") or inode in call.context.membership.bound_inodes:
            return None
        anywhere = b"[::]:0" if b"v6" in protocol else b"0.0.0.0:0"
    except OSError as error:
        raise UnreadableArgumentError(f"its socket cannot be examined ({error.strerror})") from None
    call.enforce(Operation.BIND, non_file(anywhere))
    return partial(call.report, Operation.BIND, non_file(anywhere))


def send_to(call: Syscall) -> ExitHandler | None:
    if not (call.arguments[4] and call.integer(5)):
        return sending(call, [None])
    raw = _raw_address(call, call.arguments[4], call.integer(5))
    return sending(call, [_address(call, raw, FollowMode.FOLLOW)])


class SendMessages(Struct, frozen=True):
    """Decodes sendmsg, or sendmmsg if `count` is the position of its message count."""

    count: int | None = None

    def __call__(self, call: Syscall) -> ExitHandler | None:
        count = 1 if self.count is None else min(call.arguments[self.count] & 0xFFFFFFFF, MAX_MESSAGES)
        addresses = []
        for index in range(count):
            head = call.memory(call.arguments[1] + index * MMSGHDR_SIZE, _MESSAGE_HEAD.size)
            pointer, length = _MESSAGE_HEAD.unpack(head)
            raw = _raw_address(call, pointer, min(length, _MAX_ADDRESS)) if pointer and length else None
            addresses.append(_address(call, raw, FollowMode.FOLLOW) if raw else None)
        # Another thread could add an address, so the arguments are confirmed even if there is none.
        return sending(call, addresses, confirms=bool(call.task.process.other_threads))


def sending(
    call: Syscall, addresses: list[ResolvedFile | None], confirms: bool = False
) -> ExitHandler | None:
    """Decode any syscall that sends on a socket. `addresses` has each message's own address, if any."""
    if watcher := call.context.sockets:
        reports, after = watcher.sending(call, addresses)
    else:
        reports, after = [[OutgoingMessage(it, {})] if it else [] for it in addresses], None
    if not (confirms or after or any(reports)):
        return None
    # If a filter is due, the syscall will restart, and only then are its queries decoded.
    if call.enforcer and call.task.process.required_stage <= call.task.process.stage:
        sent = (message for messages in reports for message in messages)
        events = [call.expect(Operation.SEND, it, expected_result(it), **facts) for it, facts in sent]
        _enforce(call, events, after, by_descriptor=not any(addresses))

    def finish(result: int | None) -> None:
        for index, messages in enumerate(reports):
            is_unsent = is_batch(call) and result is not None and 0 <= result <= index
            count = result if succeeded(result) and not is_batch(call) and len(messages) == 1 else None
            for address, facts in messages:
                call.report(Operation.SEND, address, None if is_unsent else result, count=count, **facts)
        if after:
            after(result)
        if result is not None:
            unchanged = (_still_resolves(call, address) for address in addresses if address)
            call.confirm(result < 0 or all(unchanged))

    return finish


def _enforce(
    call: Syscall, events: list[Event], after: ExitHandler | None, by_descriptor: bool = False
) -> None:
    """Check the events. If they are forbidden, let the socket watcher take back what it has noted."""
    assert call.enforcer is not None
    try:
        call.enforcer.check(call, events, by_descriptor=by_descriptor)
    except ForbiddenCallError:
        if after:
            after(-errno.EACCES)
        raise


def receive_from(call: Syscall) -> ExitHandler | None:
    """Decode any syscall that receives on a socket, which matters only for the resolver's replies."""
    return call.context.sockets.receiving(call) if call.context.sockets else None


def ip_address_at(call: Syscall, pointer: int) -> bytes | None:
    """Return the IP address and port in a `struct sockaddr` that the kernel has filled."""
    (family,) = struct.unpack("H", call.task.read(pointer, 2))
    length = _IP_ADDRESS_BYTES.get(family)
    return _address(call, call.task.read(pointer, length), FollowMode.NAME).path if length else None


def _is_served_by_run(call: Syscall, address: ResolvedFile, result: int | None) -> bool:
    """Whether the run itself serves this Unix socket. SO_PEERCRED decides: a path can be taken over."""
    membership = call.context.membership
    if result is None or address.path not in membership.bound_sockets:
        return False
    if result < 0:
        return True
    try:
        with borrowed_socket(call) as client:
            return membership.owns_peer(client)
    except PermissionError:  # Docker's default seccomp profile refuses pidfd_getfd.
        return membership.still_serves(address.path, address.stat)
    except OSError:
        return False


def _still_resolves(call: Syscall, address: ResolvedFile) -> bool:
    """Whether a socket's path still resolves as at entry. A symlink could be swapped during the syscall."""
    if address.named is None:
        return True
    now = call.resolve(address.named)
    return now.path == address.path and bool(now.stat or address.stat)


def _raw_address(call: Syscall, pointer: int, length: int) -> bytes:
    if not 2 <= length <= _MAX_ADDRESS:
        raise UnreadableArgumentError("an address has an impossible length")
    return call.memory(pointer, length)


def _address(call: Syscall, raw: bytes, last: FollowMode) -> ResolvedFile:
    (family,) = struct.unpack_from("H", raw)
    port = int.from_bytes(raw[2:4])
    # An IPv4 UDP socket treats AF_UNSPEC as AF_INET.
    if family in (socket.AF_INET, socket.AF_UNSPEC) and len(raw) >= 8:
        return non_file(f"{socket.inet_ntop(socket.AF_INET, raw[4:8])}:{port}".encode())
    if family == socket.AF_INET6 and len(raw) >= 24:
        return non_file(f"[{socket.inet_ntop(socket.AF_INET6, raw[8:24])}]:{port}".encode())
    if family == socket.AF_NETLINK:
        return non_file(b"netlink:%d" % int.from_bytes(raw[4:8], "little"))
    if family != socket.AF_UNIX:
        return non_file(b"family:%d" % family)
    if not (name := raw[2:].partition(b"\0")[0]):
        return non_file(b"@" + raw[3:].rstrip(b"\0"))
    return call.resolve(name, last)


def non_file(address: bytes) -> ResolvedFile:
    return ResolvedFile(address, None, address)


@contextmanager
def borrowed_socket(call: Syscall) -> Iterator[socket.socket]:
    borrowed = socket.socket(fileno=call.context.resolver.copy_fd(call.task, call.integer(0)))
    try:
        yield borrowed
    finally:
        borrowed.detach()
