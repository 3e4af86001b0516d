"""Streams a log, plain or gzipped, in blocks of whole lines, and hashes it on the way."""

import gzip
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import ImportBudget, SourceError

_BLOCK = 1 << 14


@dataclass(frozen=True)
class LogDigests:
    sha256: str
    """The hash of the file as stored, which may be gzipped. The other fields describe the plain text."""
    text_sha256: str
    text_bytes: int


def unpacking_budget() -> ImportBudget:
    what = f"unpacked bytes beyond {limits.GZIP_RATIO} times the packed size; if it is a real log, gunzip it"
    return ImportBudget(limits.GZIP_ALLOWANCE, what)


class LogFile:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        """The file name that events give as their source."""
        self.hashes: LogDigests | None = None
        """Set once the file has been read to its end."""
        self.cut_off = False
        """Whether the gzip stream is truncated."""

    def blocks(self, unpacking: ImportBudget | None = None) -> Iterator[bytes]:
        """Yield the text in blocks that end with a newline, except perhaps the last."""
        stored, text, length, line = _StoredBytes(self.path), hashlib.sha256(), 0, bytearray()
        for chunk in self._chunks(stored, unpacking):
            text.update(chunk)
            length += len(chunk)
            if length > limits.LOG_BYTES:
                raise SourceError(f"{self.name} is past the limit of {limits.LOG_BYTES:,} bytes")
            if len(line) + len(chunk.partition(b"\n")[0]) > limits.LINE_BYTES:
                raise SourceError(f"a line of {self.name} is past the limit of {limits.LINE_BYTES:,} bytes")
            if end := chunk.rfind(b"\n") + 1:
                block, line = bytes(line) + chunk[:end], bytearray()
                yield block
            line += chunk[end:]
        if line:
            yield bytes(line)
        hashes = LogDigests(stored.digest.hexdigest(), text.hexdigest(), length)
        if self.hashes not in (None, hashes):
            raise SourceError(f"{self.name} changed while it was read; wait until strace has ended")
        self.hashes = hashes

    def _chunks(self, stored: "_StoredBytes", unpacking: ImportBudget | None) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            packed = file.read(2) == b"\x1f\x8b"
        if not packed:
            yield from iter(lambda: stored.read(_BLOCK), b"")
            return
        counted = 0
        try:
            with gzip.GzipFile(fileobj=cast(BinaryIO, stored), mode="rb") as unpacked:
                while chunk := unpacked.read1(_BLOCK):
                    if unpacking:
                        unpacking.take(len(chunk) - (stored.offset - counted) * limits.GZIP_RATIO)
                        counted = stored.offset
                    yield chunk
        except EOFError:
            self.cut_off = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise SourceError(f"{self.name} is a damaged gzip file: {error}") from error


class _StoredBytes:
    """Reads and hashes a file, with no fd kept open: `strace -ff` can leave thousands to read at once."""

    def __init__(self, path: Path) -> None:
        self.offset = 0
        self.digest = hashlib.sha256()
        self._path = path
        self._ahead = memoryview(b"")

    def read(self, size: int) -> bytes:
        if len(self._ahead) < size:
            with open(self._path, "rb", buffering=0) as file:
                file.seek(self.offset)
                self._ahead = memoryview(file.read(max(size, _BLOCK)))
        data, self._ahead = bytes(self._ahead[:size]), self._ahead[size:]
        self.offset += len(data)
        self.digest.update(data)
        return data
