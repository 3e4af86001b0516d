"""Takes the replies that a tracee is about to receive from the system's resolver.

Another thread could forge a reply in the tracee's buffer. So at the syscall's entry, the observer peeks at
the reply through its own copy of the socket. Only where it may not copy one does it read the buffer.
"""

import errno
import os
import select
import socket
import time
from contextlib import suppress

from msgspec import Struct

from tracewake.tracer._kernel import ptrace
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._kernel.injection import SyscallInjection
from tracewake.tracer._state.host_names import HostNames
from tracewake.tracer._state.tasks import ExitHandler
from tracewake.tracer._syscalls import dns_messages, network, socket_buffers
from tracewake.tracer._syscalls.syscall import Syscall

MAX_WAIT_SECONDS = 2.0
"""How long the observer, and with it the run, waits for the rest of what one blocking read could receive."""
_REST_WAIT_SECONDS = 0.2
"""How long to wait for further replies that the same syscall could receive."""
MAX_MESSAGE_BYTES = 1 << 17
_SO_PEEK_OFF = 42
_SO_NETNS_COOKIE = 71
_PEEK = socket.MSG_PEEK | socket.MSG_DONTWAIT


class ResolverSocket(Struct):
    """A socket that the run has used for the system's resolver, or to rank the addresses that it gave."""

    is_stream: bool
    peer: bytes | None
    """The address, if the socket is connected."""
    unanswered: int = 0
    unsent: bytes = b""
    """For TCP, the start of an incomplete query."""
    unparsed: bytes = b""
    """For TCP, the start of an incomplete reply."""
    is_lost: bool = False
    """For TCP: the tracee took bytes that the observer did not see, so the next reply's start is unknown."""


class ReplyReader:
    def __init__(self, names: HostNames) -> None:
        self._names = names
        with socket.socket(socket.AF_UNIX) as own:
            self._namespace = _namespace(own)

    def receiving(self, call: Syscall, watched: ResolverSocket) -> ExitHandler | None:
        flags = socket_buffers.receive_flags(call)
        is_probe = watched.peer and not self._names.is_resolver(watched.peer)
        if watched.is_lost or is_probe or flags & (socket.MSG_ERRQUEUE | socket.MSG_OOB):
            return None
        try:
            with network.borrowed_socket(call) as copy:
                # A tracee that has been resumed already may be receiving now.
                is_usable = call.task.may_resume_early and self._is_usable(copy)
                if is_usable and _would_block(copy, flags) and (waiting := _wait_in_tracee(call, watched)):
                    return waiting
                peeked = self._wait_and_peek(call, watched, copy, flags) if is_usable else []
        except PermissionError:  # Docker's default seccomp profile refuses pidfd_getfd.
            return lambda result: self._from_memory(call, watched, result)
        if not watched.is_stream:
            for data, source in peeked:
                self._learn(call, watched, [data], source)
            return None
        data, source = peeked[0] if peeked else (b"", b"")

        def finish(result: int | None) -> None:
            if result and result > 0 and not flags & socket.MSG_PEEK:
                taken = sum(socket_buffers.transferred(call, result))
                watched.is_lost |= taken > len(data)
                self._learn_from_stream(call, watched, data[:taken], source)

        return finish

    def _is_usable(self, copy: socket.socket) -> bool:
        """In its own network namespace the run can answer from any address."""
        with suppress(OSError):  # Before Linux 6.9, TCP has no peek offset.
            if copy.getsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF) >= 0:
                return False
        return _namespace(copy) == self._namespace

    def _wait_and_peek(
        self, call: Syscall, watched: ResolverSocket, copy: socket.socket, flags: int
    ) -> list[tuple[bytes, bytes]]:
        """Return what is waiting, with its source. No reply may arrive between the peek and the syscall."""
        blocks, is_batch, began = _blocks(copy, flags), socket_buffers.is_batch(call), time.monotonic()
        while True:
            try:
                peeked = _peek(copy, watched.is_stream, is_batch)
            except OSError as error:
                if error.errno != errno.EAGAIN or not blocks:
                    # The peek has taken the socket's pending error, so the tracee must get it from here.
                    ptrace.skip_call(call.task.tid, -(error.errno or errno.EIO))
                    return []
                peeked = []
            if watched.is_stream and peeked:
                whole = len(dns_messages.split_stream(watched.unparsed + peeked[0][0])[0])
                is_all = not peeked[0][0] or whole >= watched.unanswered
            else:
                is_all = len(peeked) >= (max(watched.unanswered, 1) if is_batch else 1)
            limit = _REST_WAIT_SECONDS if peeked and not blocks else MAX_WAIT_SECONDS
            if is_all or time.monotonic() - began > limit:
                return peeked
            time.sleep(0.001)

    def _from_memory(self, call: Syscall, watched: ResolverSocket, result: int | None) -> None:
        if not result or result < 0 or socket_buffers.receive_flags(call) & socket.MSG_PEEK:
            return
        read, sizes = call.task.read, socket_buffers.transferred(call, result)
        for message, size in zip(socket_buffers.messages(call, read), sizes, strict=False):
            data = message.content(read, min(size, MAX_MESSAGE_BYTES))
            if watched.is_stream:
                self._learn_from_stream(call, watched, data, watched.peer or b"")
            elif source := watched.peer or (message.peer and network.ip_address_at(call, message.peer)):
                self._learn(call, watched, [data], source)

    def _learn_from_stream(self, call: Syscall, watched: ResolverSocket, data: bytes, source: bytes) -> None:
        messages, watched.unparsed = dns_messages.split_stream(watched.unparsed + data)
        self._learn(call, watched, messages, source)

    def _learn(self, call: Syscall, watched: ResolverSocket, messages: list[bytes], source: bytes) -> None:
        for message in messages if self._names.is_resolver(source) else ():
            watched.unanswered = max(watched.unanswered - 1, 0)
            if found := dns_messages.answer(message):
                self._names.add(call.task.process.pid, *found)


def _blocks(copy: socket.socket, flags: int) -> bool:
    return os.get_blocking(copy.fileno()) and not flags & socket.MSG_DONTWAIT


def _would_block(copy: socket.socket, flags: int) -> bool:
    poll = select.poll()
    poll.register(copy, select.POLLIN)
    return _blocks(copy, flags) and not poll.poll(0)


def _wait_in_tracee(call: Syscall, watched: ResolverSocket) -> ExitHandler | None:
    """Have the tracee wait for the reply without taking it, and then enter its own syscall again.

    The run goes on meanwhile. A signal or the socket's timeout ends the wait as it would untraced.
    """
    process = call.task.process
    if native().layout is None or process.stepped or process.required_stage > process.stage:
        return None
    # With MSG_TRUNC, TCP copies nothing. It waits only if it is asked for at least one byte.
    arguments = call.integer(0), 0, int(watched.is_stream), socket.MSG_PEEK | socket.MSG_TRUNC, 0, 0
    peek = SyscallInjection(call.task.tid, "recvfrom", *arguments)

    def finish(result: int | None) -> None:
        with suppress(ProcessLookupError):
            if result is not None and result < 0:
                peek.fail(result)
            elif result is not None:
                peek.repeat()

    return finish


def _peek(copy: socket.socket, is_stream: bool, is_batch: bool) -> list[tuple[bytes, bytes]]:
    data, source = copy.recvfrom(MAX_MESSAGE_BYTES, _PEEK)
    if is_stream:
        with suppress(OSError):  # The connection has been reset since.
            return [(data, _endpoint(copy.getpeername()))]
        return [(data, b"")]
    if not is_batch:
        return [(data, _endpoint(source))]
    waiting = []
    copy.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, 0)
    with suppress(OSError):
        for _ in range(socket_buffers.MAX_MESSAGES):
            data, source = copy.recvfrom(MAX_MESSAGE_BYTES, _PEEK)
            waiting.append((data, _endpoint(source)))
    copy.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, -1)
    return waiting


def _endpoint(address: tuple[str, int] | None) -> bytes:
    return f"[{address[0].partition('%')[0]}]:{address[1]}".encode() if address else b""


def _namespace(copy: socket.socket) -> bytes | None:
    with suppress(OSError):  # The option came with Linux 5.14.
        return copy.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
    return None
