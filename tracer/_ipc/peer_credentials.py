"""The pid, uid and groups of a Unix socket's peer, as the kernel reports them."""

import socket
import struct
from array import array
from contextlib import suppress
from typing import Self

from msgspec import Struct

_CREDENTIALS = struct.Struct("iII")
_SO_PEERGROUPS = 59
_MAX_OPTION_BYTES = 1024
"""Python's largest getsockopt buffer. For a peer in over 256 groups, only the primary group is known."""


class PeerCredentials(Struct, frozen=True):
    pid: int
    uid: int
    groups: frozenset[int]

    @classmethod
    def of(cls, connection: socket.socket) -> Self:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, gid = _CREDENTIALS.unpack(credentials)
        groups = {gid}
        with suppress(OSError):
            packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MAX_OPTION_BYTES)
            groups.update(array("I", packed))
        return cls(pid, uid, frozenset(groups))
