"""Connections to an engine on another machine: through the ssh program, or over TLS."""

import select
import shlex
import socket
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from docker.transport.unixconn import UnixHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

T = TypeVar("T")

_TLS_RECORD_BYTES = 1 << 14
_RETRY_MILLISECONDS = 200


class SshAdapter(UnixHTTPAdapter):
    """Each connection is a socket pair, with `ssh HOST docker system dial-stdio` at its other end.

    The SDK's own adapter needs paramiko, overrides the port in ~/.ssh/config, and gives no real socket.
    """

    def __init__(self, address: str) -> None:
        super().__init__("")
        self._command = _ssh_command(address)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        dial = self._dial

        class SshConnection(HTTPConnection):
            def connect(self) -> None:
                self.sock = dial()

        self._pool = HTTPConnectionPool("localhost", maxsize=2)
        self._pool.ConnectionCls = SshConnection

    def get_connection(self, *_: Any, **__: Any) -> Any:
        return self._pool

    def last_error(self) -> bytes:
        """Return the last line that ssh, or the remote command, wrote to stderr."""
        self._errors.seek(0)
        return self._errors.read().strip().rpartition(b"\n")[2]

    def close(self) -> None:
        self._pool.close()
        for process in self._processes:
            process.kill()
            process.wait()
        self._errors.close()

    def _dial(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            # Start ssh in a new session, or Ctrl-C would cut the connection before the record is closed.
            ssh = subprocess.Popen(
                self._command, stdin=end, stdout=end, stderr=self._errors, start_new_session=True
            )
            self._processes.append(ssh)
        return ours


def _ssh_command(address: str) -> list[str]:
    url = urlsplit(address)
    if not url.hostname or url.password is not None or url.query or url.fragment:
        raise ValueError("the form is ssh://[USER@]HOST[:PORT][/SOCKET]")
    user = ["-l", unquote(url.username)] if url.username else []
    port = ["-p", str(url.port)] if url.port else []
    # url.hostname is lower-cased, and would miss a Host entry in ~/.ssh/config that has capitals.
    host = url.netloc.rpartition("@")[2].removesuffix(f":{url.port}").strip("[]")
    engine = ["--host", f"unix://{unquote(url.path)}"] if url.path.strip("/") else []
    remote = shlex.join(["docker", *engine, "system", "dial-stdio"])
    return ["ssh", "-T", "-o", "ConnectTimeout=30", *user, *port, "--", host, remote]


class SharedTlsSocket:
    """Lets one thread send while another receives. OpenSSL corrupts a connection that both use at once."""

    def __init__(self, connection: ssl.SSLSocket) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._lock = threading.Lock()
        self.fileno = connection.fileno
        self.close = connection.close

    def recv(self, count: int) -> bytes:
        return self._when_ready(lambda: self._connection.recv(count))

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(lambda: self._connection.send(rest[:_TLS_RECORD_BYTES])) :]  # noqa: B023

    def shutdown(self, how: int) -> None:
        # SSLSocket's own method would switch the other thread to reading undecrypted bytes.
        socket.socket.shutdown(self._connection, how)

    def _when_ready(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                with self._lock:
                    return operation()
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wait:
                wanted = select.POLLIN if isinstance(wait, ssl.SSLWantReadError) else select.POLLOUT
            poll = select.poll()
            with suppress(ValueError):  # The socket was closed, which the next attempt reports.
                poll.register(self._connection, wanted)
                poll.poll(_RETRY_MILLISECONDS)  # Time out: the other thread may consume the awaited data.
