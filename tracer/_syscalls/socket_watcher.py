"""Gives addresses their names, by following what the run says to the system's resolver and to proxies.

Every fact is known at a syscall's entry: the names of an address, and the name that a query asks about.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tracewake.policy._matching.addresses import parse_endpoint
from tracewake.records import Operation
from tracewake.tracer._fs.membership import has_own_namespace
from tracewake.tracer._state.files import ResolvedFile
from tracewake.tracer._state.host_names import DNS_PORT, HostNames
from tracewake.tracer._state.tasks import ExitHandler, FilterStage, UnreadableArgumentError
from tracewake.tracer._syscalls import dns_messages, proxy_requests, socket_buffers
from tracewake.tracer._syscalls.dns_replies import MAX_MESSAGE_BYTES, ReplyReader, ResolverSocket
from tracewake.tracer._syscalls.network import OutgoingMessage, non_file
from tracewake.tracer._syscalls.syscall import INTERRUPTED, Syscall, TraceContext

MAX_RESOLVER_SOCKETS = 1 << 17
"""Past this many, a new socket's traffic is judged by the resolver's address, and gives no names."""
_MAX_NEW_CONNECTIONS = 4096
_PROBED_PORTS = (b":9", b":53", b":65535")
"""To rank a host's addresses, Go and musl connect a UDP socket to each, on one of these ports."""
_MAY_CONNECT = frozenset({None, 0, -errno.EINPROGRESS, *INTERRUPTED})


class SocketWatcher:
    def __init__(self, context: TraceContext) -> None:
        def is_changed(file: ResolvedFile) -> bool:
            return context.inodes.named(file) is not None or file.path in context.system.paths

        self._names = HostNames(is_changed)
        self._replies = ReplyReader(self._names)
        self._resolver_sockets: dict[bytes, ResolverSocket] = {}
        """By the target of the socket's link in /proc, which dup and fork leave the same."""
        self._new_connections: dict[bytes, OutgoingMessage] = {}
        """The TCP connections whose next bytes may be a request to a proxy."""
        context.event_buffer.listen(self._names.on_event, [Operation.OPEN_READ])

    def connecting(self, call: Syscall, address: ResolvedFile) -> tuple[dict[str, Any], ExitHandler | None]:
        """Return the extra fields for a connect's event, and what to call when the syscall ends."""
        if not _is_ip(address):
            return {}, None
        handle, link = call.context.resolver.fd_link(call.task, call.integer(0))
        earlier = self._resolver_sockets.get(link)
        facts: dict[str, Any] = {"resolver": True}
        if not (watched := self._watch_if_resolver(call, address, handle, link)):
            facts = self._name_facts(call, address)
            if _is_stream(handle):
                call.task.process.require_stage(FilterStage.WRITING)
                self._new_connections[link] = OutgoingMessage(address, facts)
                if len(self._new_connections) > _MAX_NEW_CONNECTIONS:
                    del self._new_connections[next(iter(self._new_connections))]
            elif facts and address.path.endswith(_PROBED_PORTS) and _protocol(handle) in (b"UDP", b"UDPv6"):
                watched = self._watch(call, handle, link)
                facts["route_probe"] = watched is not None
        # Only the kernel knows where a second connect leaves a socket, so that waits for the result.
        if watched and earlier is None:
            watched.peer = address.path

        def finish(result: int | None) -> None:
            if result in _MAY_CONNECT and watched:
                watched.peer = address.path
            elif watched and earlier is None:
                self._resolver_sockets.pop(link, None)
            elif result == 0 and earlier and not earlier.is_stream:
                earlier.peer = None

        return facts, finish

    def binding(self, address: ResolvedFile) -> ExitHandler | None:
        """A server of the run's own on the resolver's address is not the system's resolver."""
        endpoint = parse_endpoint(address.path)
        if endpoint is None or endpoint[1] != DNS_PORT:
            return None
        self._names.own_servers.append(endpoint[0])
        return lambda result: self._names.own_servers.remove(endpoint[0]) if result else None

    def sending(
        self, call: Syscall, addresses: Sequence[ResolvedFile | None]
    ) -> tuple[list[list[OutgoingMessage]], ExitHandler | None]:
        """Return what to report for each message of a send, and what to call when the syscall ends."""
        if not (addresses and (self._resolver_sockets or self._new_connections or any(addresses))):
            return [], None
        handle, link = call.context.resolver.fd_link(call.task, call.integer(0))
        to_resolver = [
            it if it and self._watch_if_resolver(call, it, handle, link) else None for it in addresses
        ]
        named = [[OutgoingMessage(it, self._name_facts(call, it))] if it else [] for it in addresses]
        if (watched := self._resolver_sockets.get(link)) is None:
            if (proxy := self._new_connections.get(link)) is None:
                return named, None
            named[0] += (requests := self._proxy_request(call, link))
            return named, partial(self._expect_request_again, link, proxy) if requests else None
        if call.task.process.required_stage > call.task.process.stage:
            return named, None  # The syscall will restart once the filter is there.
        messages, unsent = socket_buffers.messages(call, call.memory), watched.unsent
        for index, message in enumerate(messages[: len(addresses)]):
            resolver = to_resolver[index]
            if resolver and watched.is_stream:
                watched.peer = watched.peer or resolver.path  # TCP Fast Open connects as it sends.
            if resolver and not watched.is_stream:
                named[index] = self._queries(call, watched, message, resolver)
            elif watched.peer and (watched.is_stream or not addresses[index]):
                # Except with Fast Open, TCP ignores the address.
                others = [] if resolver else named[index]
                named[index] = others + self._queries(call, watched, message, non_file(watched.peer))

        def is_whole(result: int) -> bool:
            return sum(socket_buffers.transferred(call, result)) == sum(it.size for it in messages)

        def finish(result: int | None) -> None:
            if result is not None and result < 0:
                watched.unsent = unsent
            elif result is not None and watched.is_stream and not is_whole(result):
                self._report_other_data(call, watched)

        return named, finish

    def receiving(self, call: Syscall) -> ExitHandler | None:
        watched = self._watched(call, 0)
        return self._replies.receiving(call, watched) if watched else None

    def copying(self, call: Syscall, source: int | None, sink: int | None) -> None:
        """Note a transfer, such as splice, whose bytes the observer does not read. Takes fds' positions."""
        if source is not None and (watched := self._watched(call, source)):
            watched.is_lost = watched.is_stream
        if sink is not None and (watched := self._watched(call, sink)):
            if watched.peer:
                call.enforce(Operation.SEND, non_file(watched.peer))
            self._report_other_data(call, watched)

    def _watched(self, call: Syscall, position: int) -> ResolverSocket | None:
        if not self._resolver_sockets:
            return None
        return self._resolver_sockets.get(call.context.resolver.fd_link(call.task, call.integer(position))[1])

    def _watch_if_resolver(
        self, call: Syscall, address: ResolvedFile, handle: bytes, link: bytes
    ) -> ResolverSocket | None:
        is_resolver = self._names.is_resolver(address.path) and not has_own_namespace(call.task, "net")
        return self._watch(call, handle, link) if is_resolver else None

    def _watch(self, call: Syscall, handle: bytes, link: bytes) -> ResolverSocket | None:
        """Start following a socket, if all that is sent on it can be seen."""
        if link not in self._resolver_sockets:
            if len(self._resolver_sockets) >= MAX_RESOLVER_SOCKETS or _has_unwatched_holder(call, link):
                return None
            self._resolver_sockets[link] = ResolverSocket(_is_stream(handle), None)
        call.task.process.require_stage(FilterStage.WRITING)
        call.task.process.recorded_fds.pop(call.integer(0), None)
        return self._resolver_sockets[link]

    def _name_facts(self, call: Syscall, address: ResolvedFile) -> dict[str, Any]:
        names = self._names.of(call.task.process.pid, address.path) if _is_ip(address) else ()
        # In the run's own network namespace, the same address is another host.
        return {"hosts": names} if names and not has_own_namespace(call.task, "net") else {}

    def _queries(
        self,
        call: Syscall,
        watched: ResolverSocket,
        message: socket_buffers.SocketMessage,
        peer: ResolvedFile,
    ) -> list[OutgoingMessage]:
        packets = [message.content(call.memory, MAX_MESSAGE_BYTES)]
        if watched.is_stream:
            packets, watched.unsent = dns_messages.split_stream(watched.unsent + packets[0])
        if not self._names.is_resolver(peer.path):
            return [OutgoingMessage(peer, self._name_facts(call, peer))]
        names = [*map(dns_messages.question, packets), *[None] * (message.size > MAX_MESSAGE_BYTES)]
        watched.unanswered += len(packets)
        return [OutgoingMessage(peer, {"lookup": self._names.spellings(it)} if it else {}) for it in names]

    def _proxy_request(self, call: Syscall, link: bytes) -> list[OutgoingMessage]:
        proxy, read = self._new_connections[link], call.task.read
        try:
            data = socket_buffers.messages(call, read)[0].content(read, proxy_requests.MAX_BYTES)
        except UnreadableArgumentError:
            return []
        if data and not proxy_requests.may_precede_request(data):
            del self._new_connections[link]
        host = proxy_requests.requested(data)
        return [OutgoingMessage(proxy.address, proxy.facts | {"requested": host})] if host else []

    def _expect_request_again(self, link: bytes, proxy: OutgoingMessage, result: int | None) -> None:
        """After a send that failed or was blocked, the next bytes are still the connection's first."""
        if result is not None and result < 0:
            self._new_connections[link] = proxy

    def _report_other_data(self, call: Syscall, watched: ResolverSocket) -> None:
        """Report bytes for the resolver that are no known query, so that they are judged by its address."""
        if watched.peer:
            call.report(Operation.SEND, non_file(watched.peer), None)


def _is_ip(address: ResolvedFile) -> bool:
    return address.path[:1] in b"[0123456789"


def _is_stream(handle: bytes) -> bool:
    return b"TCP" in _protocol(handle)


def _protocol(handle: bytes) -> bytes:
    with suppress(OSError):
        return os.getxattr(handle, "system.sockprotoname").rstrip(b"\0")
    return b""


def _has_unwatched_holder(call: Syscall, link: bytes) -> bool:
    """Whether another process has this socket, and could write to it without being stopped."""
    for task in call.context.tasks.values():
        if task.process is not call.task.process and task.process.stage < FilterStage.WRITING:
            with suppress(OSError):
                for number in os.listdir(task.fd_directory):
                    with suppress(OSError):
                        if os.readlink(task.fd_directory + number) == link:
                            return True
    return False
