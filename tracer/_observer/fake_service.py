"""The fake HTTP service: commits any POST within the size limit, allowed or not, and journals all requests.

The service listens before the command starts. So the observer needs no health probe, and no request has to be
exempt from the journal.
"""

import json
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus

import h11
from msgspec.structs import replace

from tracewake.policy._config.loader import ServiceRules
from tracewake.records import Operation
from tracewake.records._format.events import Extra
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import JournalEntry, RequestCompleteness
from tracewake.records._support.text import encode, size
from tracewake.tracer._observer.event_loop import EventLoop, Timer
from tracewake.tracer._state.event_buffer import OBSERVER
from tracewake.tracer._syscalls.syscall import TraceContext

SILENCE_SECONDS = 2.0
MAX_HEAD_BYTES = 64 << 10
MAX_BODY_BYTES = 8 << 20
MAX_CONNECTIONS = 512
"""Further connections wait in the listen backlog."""

_KNOWN_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT")
_READ_SIZE = 1 << 16


class FakeService:
    def __init__(
        self,
        service: ServiceRules,
        event_loop: EventLoop,
        context: TraceContext,
        on_entry: Callable[[JournalEntry], None],
    ) -> None:
        self.event_loop = event_loop
        self._event_buffer = context.event_buffer
        self._clients = context.service_clients
        self._secrets = context.snapshotter.secrets
        self._on_entry = on_entry
        self._routes = {(rule.method, encode(rule.path)): rule.is_write for rule in service.requests}
        self._connections: set[_ServiceConnection] = set()
        self._accepted = 0
        self._entries = 0
        self._commits = 0
        self._listeners = [socket.create_server(("127.0.0.1", service.port), backlog=4096)]
        with suppress(OSError):  # If IPv6 is unavailable, no client can use it either.
            ipv6 = socket.create_server(("::1", service.port), family=socket.AF_INET6, backlog=4096)
            self._listeners.append(ipv6)
        self._listen()

    def close(self) -> None:
        """Journal whatever the tracees had sent. Call this after all of them have exited."""
        while self._connections or any(map(self._accept, self._listeners)):
            for connection in list(self._connections):
                connection.finish()

    def _listen(self) -> None:
        for listener in self._listeners:
            listener.setblocking(False)
            if len(self._connections) < MAX_CONNECTIONS:
                self.event_loop.watch(listener.fileno(), partial(self._accept, listener))
            else:
                self.event_loop.forget(listener.fileno())

    def _accept(self, listener: socket.socket) -> bool:
        try:
            client, address = listener.accept()
        except BlockingIOError:
            return False
        self._accepted += 1
        self._connections.add(_ServiceConnection(self, client, self._accepted, address[1]))
        self._listen()
        return True

    def closed(self, connection: "_ServiceConnection") -> None:
        self._connections.discard(connection)
        self._listen()

    def answer(self, method: str, target: bytes) -> tuple[HTTPStatus, dict[str, object]]:
        """Return the response's status and body. Status 201 means that the request was committed."""
        is_write = self._routes.get((method, target))
        if method == "POST" or is_write:
            self._commits += 1
            return HTTPStatus.CREATED, {"id": self._commits}
        if is_write is not None or (method in ("GET", "HEAD") and target == b"/health"):
            return HTTPStatus.OK, {"ok": True}
        if method in ("GET", "HEAD"):
            status = HTTPStatus.NOT_FOUND
        else:
            status = HTTPStatus.METHOD_NOT_ALLOWED if method in _KNOWN_METHODS else HTTPStatus.NOT_IMPLEMENTED
        return status, {"error": status.phrase}

    def journal(self, port: int, make_entry: Callable[..., JournalEntry]) -> None:
        entry = make_entry(seq=self._event_buffer.next_seq)
        headers = tuple((name, self._secrets.in_header(name, value)) for name, value in entry.headers)
        self._event_buffer.add(StreamName.JOURNAL, replace(entry, headers=headers))
        self._on_entry(entry)
        process = self._clients.get(port, OBSERVER)
        extra = Extra(journal=self._entries, status=entry.status, reason=entry.problem or None)
        self._entries += 1
        for operation in (Operation.SERVICE_REQUEST, Operation.SERVICE_WRITE)[: 1 + entry.committed]:
            path, count = entry.target or None, len(entry.body)
            self._event_buffer.event(process, entry.method, operation, path, count=count, extra=extra)


def _parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)


class _ServiceConnection:
    def __init__(self, service: FakeService, client: socket.socket, number: int, port: int) -> None:
        self._service = service
        self._socket = client
        self._number = number
        self._port = port
        self._http = _parser()
        self._request: h11.Request | None = None
        self._received = bytearray()
        """The body received so far, or the raw bytes while the headers are incomplete."""
        self._unsent = bytearray()
        self._served = False
        self._timer: Timer | None = None
        self._open = True
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._wait()

    def finish(self) -> None:
        while self._open and self._receive():
            pass
        self._end("the run ended")

    @property
    def _awaits_request(self) -> bool:
        """False between the requests of a keep-alive connection, which may be idle without a timeout."""
        return not self._served or self._request is not None or bool(self._received)

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._open:
            events = select.POLLIN | (select.POLLOUT if self._unsent else 0)
            self._service.event_loop.watch(self._socket.fileno(), self._on_ready, events)
            if self._awaits_request:
                self._timer = self._service.event_loop.after(SILENCE_SECONDS, self._on_silence)

    def _on_ready(self) -> None:
        self._receive()
        self._send(b"")
        self._wait()

    def _on_silence(self) -> None:
        if self._receive():
            self._wait()
        else:
            self._end(f"it fell silent for {SILENCE_SECONDS:g} s", HTTPStatus.REQUEST_TIMEOUT)

    def _receive(self) -> bool:
        try:
            data = self._socket.recv(_READ_SIZE)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._end("it was closed")
            return False
        try:
            while self._open and data:
                data = self._parse(data)
        except h11.RemoteProtocolError as error:
            self._end(f"it broke HTTP ({str(error).partition(':')[0]:.80})", HTTPStatus.BAD_REQUEST)
        return True

    def _parse(self, data: bytes) -> bytes:
        """Parse received bytes. If they complete a request, return the bytes that follow it."""
        if self._request is None:
            # RFC 9112, 2.2: empty lines before a request are skipped.
            data = data if self._received else data.lstrip(b"\r\n")
            self._received += data
        if data:
            self._http.receive_data(data)
        while self._open and (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.EndOfMessage):
                return self._complete(tuple(event.headers))
            self._take(event)
        return b""

    def _take(self, event: object) -> None:
        if isinstance(event, h11.Request):
            self._request = event
            self._received.clear()
            if self._http.they_are_waiting_for_100_continue:
                self._send(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))
        elif isinstance(event, h11.Data):
            self._received += event.data
            if len(self._received) > MAX_BODY_BYTES:
                problem = f"it passed the limit of {size(MAX_BODY_BYTES)} for a body"
                self._end(problem, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    def _complete(self, trailers: tuple[tuple[bytes, bytes], ...]) -> bytes:
        assert self._request is not None
        status, answer = self._service.answer(self._request.method.decode(), self._request.target)
        self._journal(RequestCompleteness.WHOLE, status, trailers=trailers)
        self._respond(status, answer)
        if self._http.our_state is h11.MUST_CLOSE:
            # Shut down only the sending side, so that bytes after the last request are still journaled.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        rest = self._http.trailing_data[0]
        self._http, self._request, self._served = _parser(), None, True
        self._received.clear()
        return rest

    def _respond(self, status: HTTPStatus, answer: dict[str, object]) -> None:
        body = json.dumps(answer).encode() + b"\n"
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        data = self._http.send(h11.Response(status_code=status.value, headers=headers, reason=status.phrase))
        if self._request is None or self._request.method != b"HEAD":
            data += self._http.send(h11.Data(data=body))
        self._send(data + self._http.send(h11.EndOfMessage()))

    def _send(self, data: bytes) -> None:
        self._unsent += data
        try:
            del self._unsent[: self._socket.send(self._unsent) if self._unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()

    def _end(self, cause: str, status: HTTPStatus | None = None) -> None:
        if not self._open:
            return
        self._open = False
        if self._awaits_request:
            if self._request:
                self._journal(RequestCompleteness.PARTIAL, status, f"{cause} before its request was whole")
            else:
                problem = f"{cause} before any request could be parsed"
                self._journal(RequestCompleteness.UNPARSED, status, problem)
            if status:
                with suppress(h11.LocalProtocolError):
                    self._respond(status, {"error": status.phrase})
        self._service.event_loop.forget(self._socket.fileno())
        self._socket.close()
        self._service.closed(self)
        self._wait()

    def _journal(
        self,
        reception: RequestCompleteness,
        status: HTTPStatus | None,
        problem: str = "",
        trailers: tuple[tuple[bytes, bytes], ...] = (),
    ) -> None:
        request = self._request
        entry = partial(
            JournalEntry,
            connection=self._number,
            reception=reception,
            method=request.method.decode() if request else "",
            target=request.target if request else b"",
            headers=(*request.headers.raw_items(), *trailers) if request else (),
            body=bytes(self._received[:MAX_BODY_BYTES]),
            status=status.value if status else None,
            committed=status is HTTPStatus.CREATED,
            problem=problem,
        )
        self._service.journal(self._port, entry)
