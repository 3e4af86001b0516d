"""A record's stamp: a hash that changes whenever any of its files does, and is cheap to compute again."""

import hashlib
import marshal
import os
import stat
import time
from typing import NamedTuple

from tracewake.records._format.layout import CONTENTS

_BY_CONTENT = "content:"
_RECENT_NANOSECONDS = 2_000_000_000


class RecordStamp(NamedTuple):
    text: str | None
    """None if the record must be read again each time."""
    size: int = 0


def hash_of(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def stamp_of(path: str, earlier: str | None = None) -> RecordStamp:
    """Stamp a local file or record. Call this before reading it, so that a change meanwhile is noticed later.

    The stamp holds each file's inode and ctime, which the kernel sets at every change, even at one that
    restores the mtime. Where a second change could leave the same ctime, it holds the contents instead.
    `earlier` is the stamp to compare with, and decides the method so that the two are comparable.
    """
    try:
        files = _files(path)
        facts = [
            (name, it.st_mode, it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for name, it in files
        ]
        size, newest = sum([it[3] for it in facts]), max([it[5] for it in facts])
        is_coarse = os.name != "posix" or newest % 10_000_000 == 0
        # Version 2 of `marshal` writes equal values alike, and takes a fifth of the time of `ascii`.
        text = hashlib.sha256(marshal.dumps(facts, 2)).hexdigest()[:32]
        is_recent = text != earlier and time.time_ns() - newest < _RECENT_NANOSECONDS
        if is_coarse or is_recent or (earlier or "").startswith(_BY_CONTENT):
            text = _BY_CONTENT + hash_of([(name, it.st_mode, _digest(path + name, it)) for name, it in files])
        return RecordStamp(text, size)
    except OSError:
        return RecordStamp(None)


def _files(path: str) -> list[tuple[str, os.stat_result]]:
    """List what `DirectoryStore` can read: the record's own folder, and `contents`."""
    files = [("", os.stat(path))]
    folders = [""] if stat.S_ISDIR(files[0][1].st_mode) else []
    for folder in folders:
        found = _statuses(path + folder)
        files += [(f"{folder}/{name}", status) for name, status in found.items()]
        if not folder and CONTENTS in found and stat.S_ISDIR(found[CONTENTS].st_mode):
            folders.append(f"/{CONTENTS}")
    return files


def _statuses(folder: str) -> dict[str, os.stat_result]:
    """In order of name. A lookup from an open folder takes half as long as one of a whole path."""
    if os.stat not in os.supports_dir_fd:
        return {name: os.lstat(f"{folder}/{name}") for name in sorted(os.listdir(folder))}
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return {name: os.lstat(name, dir_fd=descriptor) for name in sorted(os.listdir(descriptor))}
    finally:
        os.close(descriptor)


def _digest(path: str, status: os.stat_result) -> str:
    if not stat.S_ISREG(status.st_mode):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
