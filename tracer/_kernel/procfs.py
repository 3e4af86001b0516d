"""Reads the files in /proc."""

import fcntl
import os
import struct
from array import array

_CHUNK_BYTES = 32 << 10
_PROCMAP_QUERY = 0xC0686611
_QUERY = struct.Struct("Q8xQ56xI4xQ8x")
"""`struct procmap_query`: its own size, the address, and the size and address of a buffer for the path."""
_ANSWER = struct.Struct("32x2Q16xQ8xI20x")
"""The same struct: the mapping's end, its flags, its inode, and the path's length with the final NUL."""
_READABLE, _SHARED = 1, 8
_query = bytearray(_QUERY.size)
_path = array("B", bytes(4096))
_path_address = _path.buffer_info()[0]


def read(path: bytes, limit: int = 1 << 30) -> bytes:
    """Read a file at half the cost of `open()`, which matters because it is done for every process."""
    file, data = os.open(path, os.O_RDONLY), bytearray()
    try:
        while len(data) < limit and (chunk := os.read(file, min(limit - len(data), _CHUNK_BYTES))):
            data += chunk
        return bytes(data)
    finally:
        os.close(file)


def status(tid: int) -> bytes:
    return read(b"/proc/%d/status" % tid)


def field(status: bytes, key: bytes) -> bytes:
    return status.partition(b"\n%s:\t" % key)[2].partition(b"\n")[0]


def own_capabilities() -> int:
    """Return the bit mask of this process's permitted capabilities."""
    return int(field(read(b"/proc/self/status"), b"CapPrm"), 16)


def ids(status: bytes) -> tuple[list[int], list[int]]:
    """Return a thread's pids and tids: one of each per PID namespace, from that of /proc inwards."""
    pids, tids = (list(map(int, field(status, key).split())) for key in (b"NStgid", b"NSpid"))
    return pids, tids


def private_mapping_at(maps: int, address: int, length: int) -> bytes | None:
    """Return the path of the private mapping that holds these bytes, or b"" if it maps no file.

    Return None if no one mapping that is private and readable holds them all. `maps` is an fd of
    /proc/PID/maps.
    """
    _QUERY.pack_into(_query, 0, _QUERY.size, address, len(_path), _path_address)
    fcntl.ioctl(maps, _PROCMAP_QUERY, _query)
    end, flags, inode, path_length = _ANSWER.unpack(_query)
    if address + length > end or flags & (_READABLE | _SHARED) != _READABLE:
        return None
    # A System V segment can have the inode number 0, but it is shared.
    return _path[: path_length - 1].tobytes() if inode else b""


def can_query_maps() -> bool:
    """Whether the kernel has PROCMAP_QUERY, which came with Linux 6.11."""
    with open("/proc/self/maps", "rb", buffering=0) as maps:
        try:
            private_mapping_at(maps.fileno(), _path_address, 1)
        except OSError:
            return False
    return True
