"""Reads the files in /proc."""

import os

_CHUNK_BYTES = 32 << 10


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


def ids(status: bytes) -> tuple[list[int], list[int]]:
    """Return a thread's pids and tids: one of each per PID namespace, from that of /proc inwards."""
    pids, tids = (list(map(int, field(status, key).split())) for key in (b"NStgid", b"NSpid"))
    return pids, tids
