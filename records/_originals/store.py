"""One run's directory in the store of originals, and the pruning of old ones."""

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tracewake.records._errors import TracewakeError
from tracewake.records._format import layout
from tracewake.records._originals.model import VERSION, StoreHeader, StoreSummary
from tracewake.records._storage.store import RecordStore, read_whole
from tracewake.records._support import data_dir

RUN_LIMIT = 4 << 30
"""The most bytes to save for one run, unless TRACEWAKE_UNDO_LIMIT gives another number."""
KEPT_DAYS = 30
KEPT_RUNS = 200
JOURNAL = "journal"
UNDO_LOG = "undo-log"
_HEADER = "header"
_SUMMARY = "summary"
_CONTENTS = "contents"
_RUN_ID = re.compile(r"\w[\w-]{0,99}\Z", re.ASCII)
_CHUNK_BYTES = 1 << 20


class UndoError(TracewakeError):
    """A run cannot be undone."""


def store_folder() -> Path:
    return data_dir.home().resolve() / "originals"


def run_limit() -> int:
    given = os.environ.get("TRACEWAKE_UNDO_LIMIT", "")
    if not (found := re.fullmatch(r"(\d{1,15}) ?(?:([kmgt])i?)?b?|", given.strip().lower())):
        raise TracewakeError(
            f"TRACEWAKE_UNDO_LIMIT must be a size such as 500M or 20G, or 0, not {given!r:.40}"
        )
    return int(found[1]) << 10 * " kmgt".index(found[2] or " ") if found[1] else RUN_LIMIT


def record_identity(record: RecordStore) -> str:
    """A hash of this machine's id and of the chain's first entry, which names the run and its signer."""
    machine = b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    header = read_whole(record, layout.HEADER, layout.MAX_DOCUMENT_BYTES) or b""
    first_entry = record.read(layout.CHAIN, 0, layout.MAX_DOCUMENT_BYTES).partition(b"\n")[0]
    return hashlib.sha256(b"\0".join((machine, header, first_entry))).hexdigest()


class OriginalsStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents = f"{path}/{_CONTENTS}/"

    @classmethod
    def create(cls, run_id: str) -> "OriginalsStore":
        store = cls(store_folder() / run_id)
        store.path.parent.mkdir(mode=0o700, exist_ok=True)
        store.path.parent.chmod(0o700)
        store.path.mkdir(mode=0o700)
        os.mkdir(store._contents, 0o700)
        store._write(_HEADER, StoreHeader(record=""))
        return store

    def bind_to(self, record: RecordStore) -> None:
        """Name the one record that this store may undo."""
        header = StoreHeader(record=record_identity(record))
        # Write in place, because the observer may hold a lock on this file.
        (self.path / _HEADER).write_bytes(msgspec.msgpack.encode(header))

    @staticmethod
    def exists(run_id: str) -> bool:
        return bool(_RUN_ID.match(run_id)) and os.path.lexists(store_folder() / run_id / _HEADER)

    @classmethod
    def find(cls, run_id: str, record: RecordStore) -> "OriginalsStore":
        """Return the store that this user's observer made for this very record, or raise UndoError."""
        store = cls(store_folder() / run_id)
        if not cls.exists(run_id):
            causes = "another user or machine made it, saving was off, or its originals have been pruned"
            raise UndoError(f"there are no originals for this run in {store_folder()}: {causes}")
        for folder in (store.path.parent, store.path):
            found = folder.lstat()
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
                raise UndoError(
                    f"{folder} is not trusted, because it is not your own directory with mode 0700"
                )
        if store._read(_HEADER, dict[str, Any]).get("version") != VERSION:
            raise UndoError(f"{store.path} was made by another release; upgrade Tracewake")
        if store._read(_HEADER, StoreHeader).record != record_identity(record):
            raise UndoError("this is not the record that you made on this machine under its run id")
        return store

    def summary(self) -> StoreSummary | None:
        return self._read(_SUMMARY, StoreSummary) if (self.path / _SUMMARY).exists() else None

    def finish(self, summary: StoreSummary) -> None:
        self._write(_SUMMARY, summary)

    def lock(self) -> FileIO:
        """Keep out pruning and any other undo, until the returned file is closed."""
        import fcntl

        file = FileIO(self.path / _HEADER)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UndoError("the run, or another undo of it, is still going on") from None
        return file

    def has(self, digest: str | None) -> bool:
        return digest is not None and os.path.exists(self._contents + digest)

    def open_content(self, digest: str) -> FileIO:
        return FileIO(self._contents + digest)

    def save(self, source: BinaryIO, size: int) -> tuple[str, int]:
        """Copy in a file's first `size` bytes. Return their digest, and by how much the store grew."""
        first = source.read(min(size, _CHUNK_BYTES))
        digest = hashlib.sha256(first)
        if len(first) == size and self.has(digest.hexdigest()):
            return digest.hexdigest(), 0
        partial = self._contents + "partial"
        try:
            with open(partial, "wb", opener=_open_private) as copy:
                copied = copy.write(first)
                while chunk := source.read(min(size - copied, _CHUNK_BYTES)):
                    digest.update(chunk)
                    copied += copy.write(chunk)
        except OSError:
            with suppress(OSError):
                os.unlink(partial)
            raise
        is_new = not self.has(digest.hexdigest())
        os.rename(partial, self._contents + digest.hexdigest())
        return digest.hexdigest(), copied * is_new

    def open_log(self, name: str) -> "StoreLog":
        return StoreLog(self.path / name)

    def size(self) -> int:
        """Reading a finished run's summary is much quicker than a stat of every content."""
        if not (self.path / UNDO_LOG).exists() and (summary := self.summary()):
            return summary.size
        return sum(entry.stat().st_size for entry in os.scandir(self._contents))

    def _write(self, name: str, document: msgspec.Struct) -> None:
        with open(self.path / "partial", "wb", opener=_open_private) as file:
            file.write(msgspec.msgpack.encode(document))
        os.rename(self.path / "partial", self.path / name)

    def _read(self, name: str, kind: Any) -> Any:
        try:
            return msgspec.msgpack.decode((self.path / name).read_bytes(), type=kind)
        except msgspec.DecodeError as error:
            raise UndoError(f"{self.path / name} is damaged: {error}") from error


class StoreLog:
    """A file of msgpack items, each after its length. An item that a kill cut short does not count."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.length = 0
        """The bytes of the whole items that have been read or appended."""
        self._file: FileIO | None = None

    def items(self, kind: Any) -> Iterator[Any]:
        data = memoryview(self.path.read_bytes() if self.path.exists() else b"")
        decoder, self.length = msgspec.msgpack.Decoder(kind), 0
        while (end := (start := self.length + 4) + int.from_bytes(data[self.length : start])) <= len(data):
            try:
                yield decoder.decode(data[start:end])
            except msgspec.DecodeError as error:
                raise UndoError(f"{self.path} is damaged: {error}") from error
            self.length = end

    def is_whole(self) -> bool:
        """Whether every item in the file has been read or appended through this object."""
        again = StoreLog(self.path)
        for _ in again.items(msgspec.Raw):
            pass
        return again.length == self.length

    def append(self, item: msgspec.Struct) -> None:
        """Write an item after the last whole one, straight to the kernel."""
        if self._file is None:
            self._file = FileIO(self.path, "a", opener=_open_private)
            self._file.truncate(self.length)
        data = msgspec.msgpack.encode(item)
        rest = memoryview(len(data).to_bytes(4) + data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self.close()
            raise
        self.length += 4 + len(data)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def prune(limit: int, keep: OriginalsStore) -> None:
    """Remove the oldest runs' originals, until the rest are within the limits. A locked store stays."""
    paths = sorted(
        set(store_folder().iterdir()) - {keep.path}, key=lambda path: path.stat().st_mtime, reverse=True
    )
    total, oldest = 0, time.time() - KEPT_DAYS * 86400
    for count, store in enumerate(map(OriginalsStore, paths)):
        with suppress(OSError, UndoError):
            total += store.size()
        with suppress(OSError, UndoError):
            is_over = count >= KEPT_RUNS or (count > 0 and total > 2 * limit)
            if is_over or store.path.stat().st_mtime < oldest:
                with store.lock():
                    shutil.rmtree(store.path)


def _open_private(path: Any, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
