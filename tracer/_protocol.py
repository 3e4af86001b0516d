"""What a run's two processes say to each other.

The *observer* lives in the sandbox, follows the candidate and reports facts. The *recorder*, which
is the caller's process, stores them. The observer is never given the record's folder or a key.
"""

import socket
import struct
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from tracewake.records._layout import StreamName
from tracewake.records._live import Request
from tracewake.records._model import Detail, Limits

T = TypeVar("T")

_LENGTH = struct.Struct("<I")
MAX_MESSAGE_BYTES = 256 << 20


class Sandbox(Struct, frozen=True, kw_only=True):
    """Paths here are the caller's, absolute and free of symlinks."""

    workspace: bytes
    mounts: tuple[bytes, ...] = ()
    aliases: tuple[tuple[bytes, bytes], ...] = ()
    """A symlink by which the user named a mount, and where it leads."""
    hidden: tuple[bytes, ...] = ()
    """The observer's own folders, which stay out even if they lie in the workspace or a mount."""
    export: bytes | None = None


class Start(Struct, frozen=True, kw_only=True, tag=True):
    sandbox: Sandbox
    policy: bytes
    toolchains: tuple[bytes, ...]
    detail: Detail
    limits: Limits
    hold_on_violation: bool


class Terminal(Struct, frozen=True):
    rows: int
    columns: int
    modes: tuple[int, ...]
    """The flags and speeds of termios."""
    characters: bytes


class Exec(Struct, frozen=True, kw_only=True, tag=True):
    step: int
    argv: tuple[bytes, ...]
    environment: dict[bytes, bytes]
    directory: bytes = b"."
    input: bytes | None = b""
    """None gives the candidate the observer's own standard input."""
    merge_output: bool = False
    """One pipe, or the terminal, serves as both standard output and standard error."""
    terminal: Terminal | None = None
    timeout: float | None = None


class Keys(Struct, frozen=True, tag=True):
    data: bytes


class Resize(Struct, frozen=True, tag=True):
    rows: int
    columns: int


class Wake(Struct, frozen=True, tag=True):
    """Continue the job that `Suspended` told of."""


class CloseOutput(Struct, frozen=True, tag=True):
    """Nobody reads this stream any more, so the candidate should get its SIGPIPE."""

    step: int
    descriptor: int


class Control(Struct, frozen=True, tag=True):
    request: Request


class Abort(Struct, frozen=True, tag=True):
    """Kill the candidate, and make the evidence invalid."""

    reason: str
    keep_contents: bool = True


class Finish(Struct, frozen=True, tag=True):
    wait_all: bool


Order = Start | Exec | Keys | Resize | Wake | CloseOutput | Control | Abort | Finish


class Ready(Struct, frozen=True, tag=True):
    """The sandbox stands, and the first inventory was sent."""


class Failed(Struct, frozen=True, tag=True):
    """The observer cannot go on."""

    message: str


class Batch(Struct, frozen=True, tag=True):
    contents: list[bytes]
    chunks: list[tuple[StreamName, int, bytes]]
    """For each stream that has grown: the number of new items, and their msgpack array."""


class Suspended(Struct, frozen=True, tag=True):
    """The job on the terminal has stopped, as after Ctrl-Z."""


class StepEnded(Struct, frozen=True, tag=True):
    step: int
    exit_code: int
    timed_out: bool = False
    failure: str | None = None
    """Why the command never started."""


class Done(Struct, frozen=True, tag=True):
    micros: int
    aborted: str | None
    export_error: str | None


Report = Ready | Failed | Batch | Suspended | StepEnded | Done


class Channel(Generic[T]):
    """Messages on a socket, each with its length in front."""

    def __init__(self, connection: socket.socket, incoming: object) -> None:
        self.connection = connection
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(incoming)

    def send(self, message: Struct) -> None:
        body = msgspec.msgpack.encode(message)
        self.connection.sendall(_LENGTH.pack(len(body)) + body)

    def receive(self) -> T:
        """Raises EOFError once the other side is gone, and ValueError if it talks nonsense."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if length > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message of {length:,} bytes is past the limit of {MAX_MESSAGE_BYTES:,}")
        return self._decoder.decode(self._read(length))

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            try:
                count = self.connection.recv_into(rest)
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            rest = rest[count:]
        return data
