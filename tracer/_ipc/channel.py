"""Messages on a stream of bytes, each with its length in front."""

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
    """Any thread may send. It never reads ahead, so `poll` on the wire tells the truth."""

    def __init__(self, wire: ByteStream, incoming: object, limit: int = MAX_MESSAGE_BYTES) -> None:
        self.wire = wire
        self._limit = limit
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(incoming)
        self._sending = threading.Lock()

    def send(self, message: msgspec.Struct) -> None:
        with self._sending:
            self.wire.sendall(frame(message))

    def receive(self) -> T:
        """Raises EOFError once the other side is gone, and ValueError if it talks nonsense."""
        (length,) = LENGTH.unpack(read_exactly(self.wire, LENGTH.size))
        if length > self._limit:
            raise ValueError(f"a message of {length:,} bytes is past the limit of {self._limit:,}")
        try:
            return self._decoder.decode(read_exactly(self.wire, length))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"a message makes no sense: {error!s:.200}") from error


def read_exactly(wire: ByteStream, length: int) -> bytearray:
    """Takes memory as the bytes arrive, and not on the sender's word."""
    data = bytearray()
    while len(data) < length:
        try:
            piece = wire.recv(min(length - len(data), _READ_SIZE))
        except ConnectionError:
            piece = b""
        if not piece:
            raise EOFError
        data += piece
    return data
