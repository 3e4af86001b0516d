"""Writes a record. Every file is created once, and from then on only appended to."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tracewake.records import _layout as layout
from tracewake.records._errors import RecordError
from tracewake.records._layout import StreamName
from tracewake.records._model import End, Header
from tracewake.records._stream import pack_chunk


class RecordWriter:
    """Not safe to use from several threads at once."""

    def __init__(self, path: Path, header: Header, policy: bytes) -> None:
        self.path = path
        self.size = 0
        self._counts = dict.fromkeys(StreamName, 0)
        self._digests: set[str] = set()
        with self._reporting():
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(path):
                raise RecordError(f"{path} already exists, and a record is never overwritten")
            path.mkdir(mode=0o700)
            # The kernel drops this lock when the writer dies, which is how a reader tells a
            # growing record from an interrupted one.
            self._lock: int | None = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            (path / layout.CONTENTS).mkdir()
        for name in StreamName:
            self._write(name, b"", "xb")
        self._write(layout.POLICY, policy, "xb")
        self._write(layout.HEADER, _document(header), "xb")

    def count(self, stream: StreamName) -> int:
        return self._counts[stream]

    def append(self, stream: StreamName, items: Sequence[msgspec.Struct]) -> None:
        if items:
            self.append_packed(stream, msgspec.msgpack.encode(items), len(items))

    def append_packed(self, stream: StreamName, packed_items: bytes, count: int) -> None:
        """Append one chunk, from a msgpack array of `count` items."""
        self._write(stream, pack_chunk(packed_items, self._counts[stream], count), "ab")
        self._counts[stream] += count

    def keep(self, content: bytes) -> str:
        """Store a file's content under its digest, once."""
        digest = hashlib.sha256(content).hexdigest()
        if digest not in self._digests:
            self._write(layout.content_name(digest), content, "xb")
            self._digests.add(digest)
        return digest

    def finish(self) -> None:
        """Declare the record whole."""
        counts = {name.value: count for name, count in self._counts.items()}
        try:
            self._write(layout.END, _document(End(counts=counts)), "xb")
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stop writing, and leave the record unfinished."""
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def discard(self) -> None:
        """Remove the record of a run that never began."""
        self.abandon()
        shutil.rmtree(self.path)

    def _write(self, name: str, data: bytes, mode: str) -> None:
        with self._reporting(), open(self.path / name, mode) as file:
            file.write(data)
        self.size += len(data)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RecordError(f"cannot write the record {self.path}: {error.strerror}") from error


def _document(value: msgspec.Struct) -> bytes:
    # msgspec's own JSON encoder refuses the lone surrogates that carry names which are not UTF-8.
    return json.dumps(msgspec.to_builtins(value), indent=2).encode() + b"\n"
