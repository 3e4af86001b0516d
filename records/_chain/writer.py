"""Appends entries to a chain, and signs it."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from tracewake.records._chain import entries
from tracewake.records._chain.dsse import Signer, Statement
from tracewake.records._chain.entries import Body, ByteSpan, ChainEntry, EntryOrigin, Envelope
from tracewake.records._chain.jsonl import MAX_LINE_BYTES
from tracewake.records._chain.merkle import MerkleTree, leaf_hash
from tracewake.records._errors import RecordError

CHECKPOINT_SECONDS = 1.0
CHECKPOINT_ENTRIES = 1024
CHECKPOINT_BYTES = 16 << 20
_MAX_PENDING = 1024
Bodies = Sequence[Body]
_encode = msgspec.json.Encoder().encode


class ChainTip(Struct):
    """The state needed to append to a chain: its size in bytes, its last hash and its Merkle tree."""

    size: int = 0
    head: str = entries.NO_ENTRY
    tree: MerkleTree = field(default_factory=MerkleTree)


class ChainWriter:
    """Appends and periodically signs entries. Thread-safe. A failed append leaves the file unchanged."""

    def __init__(self, path: Path, run_id: str, signer: Signer, tip: ChainTip | None = None) -> None:
        self.signer = signer
        self.lock = threading.RLock()
        self.seq = 1
        """The number of the next event."""
        self.tip = tip or ChainTip()
        self.run_id = run_id
        self._spans: list[ByteSpan] = []
        self._contents: list[str] = []
        self._unsigned_bytes = 0
        self._signed = self.tip.tree.size
        self._timer: threading.Timer | None = None
        self._path = path
        creating = 0 if tip else os.O_CREAT | os.O_EXCL
        self._file: int | None = os.open(path, os.O_WRONLY | os.O_APPEND | creating, 0o666)

    def cover(self, what: ByteSpan | str, size: int) -> None:
        """Queue a span, or a stored content's digest, for the `Evidence` entry before the next entry."""
        with self.lock:
            if isinstance(what, ByteSpan):
                self._spans.append(what)
            else:
                self._contents.append(what)
            self._unsigned_bytes += size
            pending = len(self._spans) + len(self._contents)
            if self._unsigned_bytes >= CHECKPOINT_BYTES or pending >= _MAX_PENDING:
                self.checkpoint()
            elif self._timer is None:
                self._sign_soon()

    def append(
        self, origin: EntryOrigin, bodies: Bodies, step: int = 0, step_id: str = "", seq: int | None = None
    ) -> None:
        """Append the entries atomically."""
        with self.lock:
            self._write_evidence()
            self._write(origin, bodies, step, step_id, seq)
            if self.tip.tree.size - self._signed >= CHECKPOINT_ENTRIES:
                self._try_checkpoint()
            elif self._timer is None:
                self._sign_soon()

    def append_durably(self, origin: EntryOrigin, bodies: Bodies, step: int, step_id: str) -> Envelope:
        """Like `append`, but the entries are signed and fsynced before it returns."""
        with self.lock:
            before = ChainTip(self.tip.size, self.tip.head, self.tip.tree.copy()), self._spans, self._contents
            try:
                self._write_evidence()
                self._write(origin, bodies, step, step_id)
                envelope = self.checkpoint()
                self.sync()
            except RecordError:
                self.tip, self._spans, self._contents = before
                self._roll_back()
                raise
            return envelope

    def checkpoint(self) -> Envelope:
        with self.lock:
            self._write_evidence()
            envelope = self._sign(entries.RunOutcome.RUNNING)
            self._write(EntryOrigin.OBSERVED, [entries.Checkpoint(envelope)])
            self._signed, self._unsigned_bytes = self.tip.tree.size, 0
            return envelope

    def end(self, origin: EntryOrigin, end: entries.End) -> Envelope:
        """Write the last entry, and return the signed closing statement."""
        with self.lock:
            self._write_evidence()
            self._write(origin, [end])
            self._signed = self.tip.tree.size
            return self._sign(end.outcome)

    def sync(self) -> None:
        try:
            os.fsync(self._open_file())
        except OSError as error:
            raise RecordError(f"cannot write {self._path}: {error.strerror}") from error

    def close(self) -> None:
        """Sign any unsigned entries if possible, and close the file."""
        with self.lock:
            self._try_checkpoint()
            self._close_file()

    def _sign(self, outcome: entries.RunOutcome) -> Envelope:
        tree = self.tip.tree
        return self.signer.sign(Statement(self.run_id, outcome, tree.size, self.tip.head, tree.root().hex()))

    def _write_evidence(self) -> None:
        if self._spans or self._contents:
            self._write(EntryOrigin.OBSERVED, [entries.Evidence(tuple(self._spans), tuple(self._contents))])
            self._spans, self._contents = [], []

    def _write(
        self, origin: EntryOrigin, bodies: Bodies, step: int = 0, step_id: str = "", seq: int | None = None
    ) -> None:
        file, tip, now, seq = self._open_file(), self.tip, time.time_ns() // 1000, seq or self.seq
        head, index, leaves = tip.head, tip.tree.size, []
        lines: list[bytes] = []
        end = index + len(bodies)
        for body in bodies:
            stored = _encode(ChainEntry(index, head, now, seq, step, origin, body, step_id, index + 1 < end))
            leaves.append(leaf := leaf_hash(stored))
            head, index = leaf.hex(), index + 1
            lines += (b'{"hash":"', head.encode(), b'","entry":', stored, b"}\n")
        data = b"".join(lines)
        if len(data) > MAX_LINE_BYTES:
            raise RecordError(f"{len(data):,} bytes of entries are past the limit of {MAX_LINE_BYTES:,}")
        try:
            written = os.write(file, data)
            while written < len(data):
                written += os.write(file, data[written:])
        except OSError as error:
            self._roll_back()
            raise RecordError(f"cannot write {self._path}: {error.strerror}") from error
        tip.size, tip.head = tip.size + len(data), head
        tip.tree.extend(leaves)

    def _roll_back(self) -> None:
        """Truncate away a failed write. If that fails too, close the file so that nothing follows it."""
        try:
            os.ftruncate(self._open_file(), self.tip.size)
        except OSError:
            self._close_file()

    def _sign_soon(self) -> None:
        self._timer = threading.Timer(CHECKPOINT_SECONDS, self._on_timer)
        self._timer.daemon = True
        self._timer.start()

    def _on_timer(self) -> None:
        with self.lock:
            self._timer = None
            self._try_checkpoint()

    def _try_checkpoint(self) -> None:
        """Sign any unsigned entries. Errors are ignored: the next append hits them too, and raises."""
        if self._spans or self._contents or self.tip.tree.size > self._signed:
            with suppress(RecordError):
                self.checkpoint()

    def _open_file(self) -> int:
        if self._file is None:
            raise RecordError(f"the record {self._path.parent} is closed")
        return self._file

    def _close_file(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._file is not None:
            os.close(self._file)
            self._file = None
