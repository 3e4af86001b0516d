"""Who is at the other end of a Unix socket, by the kernel's word."""

import socket
import struct
from array import array
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

_CREDENTIALS = struct.Struct("iII")
_SO_PEERGROUPS = 59
_MAX_OPTION_BYTES = 1024
"""All that Python will ask for. Of a user in more than 256 groups, only the first group is known."""


@dataclass(frozen=True)
class PeerCredentials:
    pid: int
    uid: int
    groups: frozenset[int]

    @classmethod
    def of(cls, connection: socket.socket) -> Self:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, gid = _CREDENTIALS.unpack(credentials)
        groups = {gid}
        with suppress(OSError):
            groups.update(
                array("I", connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MAX_OPTION_BYTES))
            )
        return cls(pid, uid, frozenset(groups))
