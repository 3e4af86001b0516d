"""Copies a growing record over a socket. The sender reads the disk, so no reader can slow a run down."""

import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracewake.records import RecordError
from tracewake.records._errors import writing
from tracewake.records._format import layout
from tracewake.records._format.layout import StreamName
from tracewake.tracer._daemon.messages import FileAppend

_CHUNK_BYTES = 1 << 20
_LAST = (StreamName.EVENTS, layout.CHAIN, layout.END, layout.SEAL)
"""The files to send last, in the order they are written: each refers to what was written before it."""
_STREAMS_WITH_CONTENTS = (StreamName.VERSIONS, StreamName.FIRST_INVENTORY, StreamName.LAST_INVENTORY)


class RecordSender:
    def __init__(self, record: Path) -> None:
        self._record = record
        self._sent: dict[str, tuple[int, int]] = {}
        """For each file, the length and the CRC-32 of what has been sent."""

    def updates(self, *, closed: bool = False) -> Iterator[FileAppend]:
        """Yield what was written since the last call. With `closed`, also correct files changed once sent."""
        names = {entry.name for entry in os.scandir(self._record) if entry.is_file(follow_symlinks=False)}
        order = [*sorted(names - set(_LAST)), *(str(name) for name in _LAST if name in names)]
        sizes = dict(reversed([(name, self._size(name)) for name in reversed(order)]))
        grown = (sizes.get(name, 0) > self._sent.get(name, (0, 0))[0] for name in _STREAMS_WITH_CONTENTS)
        if closed or any(grown):
            contents = map(layout.content_name, os.listdir(self._record / layout.CONTENTS))
            sizes = {name: self._size(name) for name in contents} | sizes
        if closed:
            yield from self._retract_changed(sizes)
        for name, size in sizes.items():
            if name not in self._sent or size > self._sent[name][0]:
                yield from self._rest(name, size)

    def _retract_changed(self, sizes: dict[str, int]) -> Iterator[FileAppend]:
        """Delete the copy's files that no longer match, as after the writer has undone a failed write."""
        for name, (length, checksum) in list(self._sent.items()):
            found = 0
            for data in self._read(name, 0, length):
                found = zlib.crc32(data, found)
            if name not in sizes or found != checksum:
                del self._sent[name]
                yield FileAppend(name, 0, None)

    def _rest(self, name: str, size: int) -> Iterator[FileAppend]:
        length, checksum = self._sent.setdefault(name, (0, 0))
        if not size:
            yield FileAppend(name, 0, b"")
        for data in self._read(name, length, size):
            yield FileAppend(name, length, data)
            length, checksum = self._sent[name] = length + len(data), zlib.crc32(data, checksum)

    def _read(self, name: str, start: int, end: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), open(self._record / name, "rb", buffering=0) as file:
            while data := os.pread(file.fileno(), min(_CHUNK_BYTES, end - start), start):
                start += len(data)
                yield data

    def _size(self, name: str) -> int:
        try:
            return (self._record / name).stat().st_size
        except FileNotFoundError:
            return 0


class RecordReplica:
    """A client's copy of a record. It holds the writer's lock until closed, so viewers see it as growing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with writing(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(path):
                raise RecordError(f"{path} already exists, and a record is never overwritten")
            path.mkdir(mode=0o700)
            self._lock: int | None = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            (path / layout.CONTENTS).mkdir()

    def apply(self, update: FileAppend) -> None:
        with writing(self.path):
            if update.data is None:
                (self.path / update.name).unlink(missing_ok=True)
                return
            with open(self.path / update.name, "r+b" if update.offset else "wb") as file:
                file.seek(update.offset)
                file.write(update.data)

    def close(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A child that is being started may share the descriptor.
            os.close(lock)

    def discard(self) -> None:
        self.close()
        shutil.rmtree(self.path)
