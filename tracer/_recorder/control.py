"""Takes viewers' requests to pause, advance, continue or kill a run."""

import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from tracewake.records._live import Request, control_address

_CREDENTIALS = struct.Struct("iII")


class ControlServer:
    def __init__(self, run_id: str, obey: Callable[[Request], None]) -> None:
        self._obey = obey
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(control_address(run_id))
        self._listener.listen()
        threading.Thread(target=self._serve, name="tracewake-control", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                viewer, _ = self._listener.accept()
                with viewer, suppress(OSError):
                    viewer.settimeout(1)
                    viewer.sendall(self._answer(viewer))

    def _answer(self, viewer: socket.socket) -> bytes:
        # An abstract socket has no file mode, so anyone on the machine can connect.
        _, uid, _ = _CREDENTIALS.unpack(
            viewer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        text = viewer.recv(64).decode(errors="replace")
        if uid not in (0, os.geteuid()):
            return b"the run belongs to another user"
        if text not in list(Request):
            return b"that is not a request"
        self._obey(Request(text))
        return b"ok"
