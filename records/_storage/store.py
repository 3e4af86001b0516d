"""Read access to a record's files. `pack.PackStore` implements the same interface for a pack."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from tracewake.records._errors import RecordError
from tracewake.records._format.layout import CONTENTS

_BLOCK = 1 << 20
READ_AHEAD = 1 << 16
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class RecordStore(Protocol):
    """A record's files by name. They may still be growing. Thread-safe."""

    def size(self, name: str) -> int | None:
        """Return the file's size, or None if it does not exist."""

    def read(self, name: str, offset: int, length: int) -> bytes:
        """Return up to `length` bytes; fewer at the end of the file."""

    def names(self) -> Iterator[str]:
        """Yield the name of everything in the record, in any order. A directory's name ends with a slash."""

    def damage(self) -> str | None:
        """Describe any damage to the archive itself, as opposed to its files. This may read all of it."""


class ReadAhead:
    """Reads many small ranges of one file with few syscalls: a slow run has thousands of tiny chunks."""

    def __init__(self, store: RecordStore, name: str) -> None:
        self._store, self._name = store, name
        self._start, self._window = 0, b""

    def read(self, offset: int, length: int, end: int) -> bytes:
        """Like `RecordStore.read`. It never reads ahead past `end`, where a writer may still be at work."""
        if not self._start <= offset <= self._start + len(self._window) - length:
            try:
                window = self._store.read(self._name, offset, max(length, min(READ_AHEAD, end - offset)))
            except RecordError:  # The damage may lie past this range.
                window = self._store.read(self._name, offset, length)
            self._start, self._window = offset, window
        return self._window[offset - self._start : offset - self._start + length]


def blocks(store: RecordStore, name: str, offset: int, length: int) -> Iterator[bytes]:
    end = min(offset + length, store.size(name) or 0)
    while offset < end and (block := store.read(name, offset, min(_BLOCK, end - offset))):
        offset += len(block)
        yield block


def digest_of(store: RecordStore, name: str, offset: int, length: int) -> str:
    digest = hashlib.sha256()
    for block in blocks(store, name, offset, length):
        digest.update(block)
    return digest.hexdigest()


def read_whole(store: RecordStore, name: str, limit: int) -> bytes | None:
    size = store.size(name)
    if size is None:
        return None
    if size > limit:
        raise RecordError(f"{name} is {size:,} bytes, past the limit of {limit:,}")
    return store.read(name, 0, size)


class DirectoryStore:
    """A `RecordStore` that reads a directory. It is untrusted, so symlinks and special files are refused."""

    def __init__(self, path: Path) -> None:
        self._path = os.fspath(path)
        self._plain_folders = {""}

    def size(self, name: str) -> int | None:
        try:
            self._check_folder(name.rpartition("/")[0])
            found = os.lstat(f"{self._path}/{name}")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RecordError(f"cannot read {name}: {error.strerror}") from error
        if not stat.S_ISREG(found.st_mode):
            raise RecordError(f"{name} is not a plain file")
        return found.st_size

    def read(self, name: str, offset: int, length: int) -> bytes:
        size = self.size(name)  # Opening a FIFO would never return.
        length = min(length, (size or 0) - offset)
        try:
            # Not `open`, which makes twice as many syscalls. A record can have thousands of small files.
            descriptor = os.open(f"{self._path}/{name}", _READ_FLAGS)
            try:
                if offset:
                    os.lseek(descriptor, offset, os.SEEK_SET)
                data = b""
                while len(data) < length and (more := os.read(descriptor, length - len(data))):
                    data += more
                return data
            finally:
                os.close(descriptor)
        except OSError as error:
            raise RecordError(f"cannot read {name}: {error.strerror}") from error

    def names(self, folder: str = "") -> Iterator[str]:
        try:
            with os.scandir(f"{self._path}/{folder}") as found:
                for item in found:
                    name = folder + item.name + "/" * item.is_dir(follow_symlinks=False)
                    yield name
                    if name == f"{CONTENTS}/":
                        yield from self.names(name)
        except OSError as error:
            raise RecordError(f"cannot list the record: {error.strerror}") from error

    def damage(self) -> str | None:
        return None

    def _check_folder(self, folder: str) -> None:
        if folder not in self._plain_folders:
            self._check_folder(folder.rpartition("/")[0])
            if not stat.S_ISDIR(os.lstat(f"{self._path}/{folder}").st_mode):
                raise RecordError(f"{folder} is not a plain folder")
            self._plain_folders.add(folder)
