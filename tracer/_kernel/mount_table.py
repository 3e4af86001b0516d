"""Parses /proc/PID/mountinfo."""

import re

from msgspec import Struct

from tracewake.tracer._kernel import procfs

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class MountEntry(Struct, frozen=True):
    device: bytes
    root: bytes
    """The directory of the file system that is mounted. In `root` and `point`, / is the empty string."""
    point: bytes
    kind: bytes


def own_table() -> bytes:
    return procfs.read(b"/proc/self/mountinfo")


def parse_table(table: bytes, top: bytes) -> dict[int, MountEntry]:
    mounts = {}
    for line in table.split(b"\n")[:-1]:
        number, _, device, root, point, *rest = line.split(b" ")
        root, point = (_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), path) for path in (root, point))
        root = root.replace(b"//deleted", b" (deleted)").rstrip(b"/")
        mounts[int(number)] = MountEntry(device, root, top + point.rstrip(b"/"), rest[rest.index(b"-") + 1])
    return mounts
