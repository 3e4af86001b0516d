"""Looks a user up in a container's /etc/passwd and /etc/group, by the rules of `docker exec --user`.

The C library's getpwnam would load the container's own NSS libraries into the observer.
"""

import os
import stat

from msgspec import Struct

from tracewake.records._support.text import printable

_MAX_FILE_BYTES = 16 << 20
_MAX_ID = 2**31 - 1


class UserAccount(Struct, frozen=True):
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: bytes


def find_account(name: bytes, added_groups: tuple[bytes, ...] = ()) -> UserAccount:
    """Look up USER[:GROUP], each a name or a number. Raises LookupError for a name that is not listed."""
    user, _, group = name.partition(b":")
    user = user or b"0"
    groups = _rows(b"/etc/group", fields=4)
    row = next((row for row in _rows(b"/etc/passwd", fields=6) if user in (row[0], row[2])), None)
    if row and row[3].isdigit():
        uid, gid, home = int(row[2]), int(row[3]), row[5]
        memberships = [int(it[2]) for it in groups if row[0] in it[3].split(b",")]
    else:
        uid, gid, home, memberships = _number(user, "user"), 0, b"/", []

    def group_id(wanted: bytes) -> int:
        return _number(next((it[2] for it in groups if it[0] == wanted), wanted), "group")

    if group:
        gid, memberships = group_id(group), []
    return UserAccount(uid, gid, tuple({gid, *memberships, *map(group_id, added_groups)}), home)


def _number(text: bytes, kind: str) -> int:
    if not (text.isdigit() and len(text) <= 10 and int(text) <= _MAX_ID):
        raise LookupError(f"the container has no {kind} {printable(text):.200}")
    return int(text)


def _rows(path: bytes, fields: int) -> list[list[bytes]]:
    try:
        # The candidate may have replaced the file with a named pipe, which must not block the observer.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            text = file.read(_MAX_FILE_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return []
    rows = ([*line.strip().split(b":"), *[b""] * fields] for line in text.splitlines())
    return [row for row in rows if row[2].isdigit() and len(row[2]) <= 10 and int(row[2]) <= _MAX_ID]
