"""The daemon's listening socket, and the handshake with a client that has just connected."""

import os
import socket
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tracewake.records import TracewakeError
from tracewake.tracer._daemon import messages
from tracewake.tracer._ipc.channel import LENGTH
from tracewake.tracer._ipc.peer_credentials import PeerCredentials

_HELLO_SECONDS = 10
_Request = messages.OpenRun | messages.ClientQuery
_request_decoder: msgspec.msgpack.Decoder[_Request] = msgspec.msgpack.Decoder(_Request)


def listen(path: Path, group: int) -> socket.socket:
    """Bind a socket that only root and `group` can open. The server also checks each peer's credentials."""
    listener = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o022)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale(path)
        os.umask(0o117)
        listener.bind(str(path))
        os.chown(path, 0, group, follow_symlinks=False)
    except OSError as error:
        raise TracewakeError(f"cannot listen on {path}: {error.strerror or error}") from error
    finally:
        os.umask(umask)
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener


def _remove_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise TracewakeError(f"cannot listen on {path}: something that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
        else:
            raise TracewakeError(f"cannot listen on {path}: another program does")


@dataclass(eq=False)
class PendingClient:
    socket: socket.socket
    peer: PeerCredentials
    deadline: float = field(default_factory=lambda: time.monotonic() + _HELLO_SECONDS)
    _received: bytearray = field(default_factory=bytearray)

    def read_hello(self) -> _Request | None:
        """Read no more than the hello. Returns None until it is whole; raises EOFError or ValueError."""
        try:
            while missing := self._length() - len(self._received):
                if not (data := self.socket.recv(missing)):
                    raise EOFError
                self._received += data
        except BlockingIOError:
            return None
        except OSError as error:
            raise EOFError from error
        try:
            hello = msgspec.msgpack.decode(self._received[LENGTH.size :], type=messages.ClientHello)
            if hello.version != messages.VERSION:
                message = f"the daemon speaks version {messages.VERSION}, and the client {hello.version}"
                raise ValueError(message)
            return _request_decoder.decode(hello.request)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"the greeting makes no sense: {error!s:.200}") from error

    def _length(self) -> int:
        length: int = LENGTH.unpack_from(self._received)[0] if len(self._received) >= LENGTH.size else 0
        if length > messages.MAX_HELLO_BYTES:
            raise ValueError(f"the greeting is past the limit of {messages.MAX_HELLO_BYTES:,} bytes")
        return LENGTH.size + length
