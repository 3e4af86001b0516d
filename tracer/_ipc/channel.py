"""Length-prefixed msgpack messages on a byte stream."""

import struct
import threading
from typing import Generic, Protocol, TypeVar

import msgspec

T = TypeVar("T")

LENGTH = struct.Struct("<I")
MAX_MESSAGE_BYTES = 256 << 20
_READ_SIZE = 1 << 20


class ByteStream(Protocol):
    """A socket, or whatever acts like one."""

    def recv(self, count: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...


def frame(message: msgspec.Struct) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


class MessageChannel(Generic[T]):
    """Sends and receives messages. Any thread may send. Nothing is read ahead, so `wire` can be polled."""

    def __init__(self, wire: ByteStream, incoming: object, limit: int = MAX_MESSAGE_BYTES) -> None:
        self.wire = wire
        self._limit = limit
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(incoming)
        self._sending = threading.Lock()

    def send(self, message: msgspec.Struct) -> None:
        with self._sending:
            self.wire.sendall(frame(message))

    def receive(self) -> T:
        """Return the next message. Raises EOFError if the peer has gone, and ValueError if it is invalid."""
        (length,) = LENGTH.unpack(read_exactly(self.wire, LENGTH.size))
        if length > self._limit:
            raise ValueError(f"a message of {length:,} bytes is past the limit of {self._limit:,}")
        try:
            return self._decoder.decode(read_exactly(self.wire, length))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"a message makes no sense: {error!s:.200}") from error


def read_exactly(wire: ByteStream, length: int) -> bytearray:
    """Read `length` bytes. The buffer grows as they arrive, so a false length cannot exhaust memory."""
    data = bytearray()
    while len(data) < length:
        try:
            chunk = wire.recv(min(length - len(data), _READ_SIZE))
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise EOFError
        data += chunk
    return data
