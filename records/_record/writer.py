"""Writes a record and seals it. Every file is created once, and from then on only appended to."""

import hashlib
import json
import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from tracewake.records._chain import entries
from tracewake.records._chain.dsse import Signer, stored_form
from tracewake.records._chain.entries import ByteSpan, EntryOrigin, RunOutcome
from tracewake.records._chain.keys import signer_for_a_run
from tracewake.records._chain.writer import ChainWriter
from tracewake.records._errors import RecordError, writing
from tracewake.records._format import layout
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import RULES_VERSION, Mark, MarkKind, RecordEnd, RecordHeader
from tracewake.records._record.folder import make_record_folder
from tracewake.records._storage.stream import pack_chunk

_MAX_COMMAND = 1 << 16
"""A chain entry quotes at most this much of a command. The marks stream holds the whole command."""
_marks = msgspec.msgpack.Decoder(list[Mark])


class RecordWriter:
    """Writes one record. Thread-safe. Entries that a client reports are appended through `chain`."""

    def __init__(
        self,
        path: Path,
        header: RecordHeader,
        policy: bytes,
        *,
        signer: Signer | None = None,
        origin: EntryOrigin = EntryOrigin.OBSERVED,
        opening: dict[str, Any] | None = None,
        has_folder: bool = False,
    ) -> None:
        """`opening` holds extra fields for the chain's header. `signer` defaults to the user's own key.

        Set `has_folder` if the caller has called `make_record_folder` already.
        """
        self._begin(path, EntryOrigin.IMPORTED if header.imported else EntryOrigin.OBSERVED)
        header = msgspec.structs.replace(header, rules=RULES_VERSION)
        signer = signer or signer_for_a_run()
        if not has_folder:
            make_record_folder(path)
        with writing(self.path):
            self._take_lock()
            (path / layout.CONTENTS).mkdir()
            self.chain = ChainWriter(path / layout.CHAIN, header.run_id, signer)
        try:
            files = dict.fromkeys(map(str, StreamName), b"")
            files |= {layout.POLICY: policy, layout.HEADER: _document(header)}
            first = entries.Header(
                version=entries.VERSION,
                run_id=header.run_id,
                signer=signer.public_key,
                spans=tuple(self._create(name, data) for name, data in files.items()),
                **{"task": _text(header.title.encode(errors="backslashreplace")), **(opening or {})},
            )
            self.chain.append(origin, [first])
            self.chain.checkpoint()
        except BaseException:
            self.discard()
            raise

    def _begin(self, path: Path, origin: EntryOrigin = EntryOrigin.OBSERVED) -> None:
        self.path = path
        self.ending: tuple[EntryOrigin, RunOutcome, str] = origin, RunOutcome.FINISHED, ""
        """The origin, outcome and reason for the `End` entry of a finished run. A client may set them."""
        self.durable = False
        """Whether every write, including the closing seal, is fsynced."""
        self._origin = origin
        """The origin of the chain entries that are made from step marks."""
        self._size = 0
        self._counts = dict.fromkeys(StreamName, 0)
        self._lengths = dict.fromkeys(StreamName, 0)
        self._digests: set[str] = set()
        self._finished = False
        self._lock: int | None = None

    @property
    def size(self) -> int:
        return self._size + self.chain.tip.size

    def count(self, stream: StreamName) -> int:
        return self._counts[stream]

    def lengths(self) -> dict[str, int]:
        """Return how many bytes of each growing file have been written, all at one moment."""
        with self.chain.lock:
            return {layout.CHAIN: self.chain.tip.size} | {it.value: n for it, n in self._lengths.items()}

    def append(self, stream: StreamName, items: Sequence[msgspec.Struct]) -> None:
        if items:
            self.append_packed(stream, msgspec.msgpack.encode(items), len(items))

    def append_packed(self, stream: StreamName, packed_items: bytes, count: int) -> None:
        """Append one chunk, from a msgpack array of `count` items."""
        with self.chain.lock:
            chunk = pack_chunk(packed_items, self._counts[stream], count)
            self._write(stream, chunk, "ab", self._lengths[stream])
            marks = _marks.decode(packed_items) if stream is StreamName.MARKS else ()
            self._seal_chunk(stream, chunk, count, marks)

    def keep(self, content: bytes) -> str:
        """Store a file's content under its digest, once."""
        digest = hashlib.sha256(content).hexdigest()
        with self.chain.lock:
            if digest not in self._digests:
                self._write(layout.content_name(digest), content, "xb")
                self._digests.add(digest)
                self.chain.cover(digest, len(content))
        return digest

    def finish(self, reason: str = "") -> None:
        """Close the record. With a `reason`, or without a `finished` mark, it is sealed as interrupted."""
        counts = {name.value: count for name, count in self._counts.items()}
        interrupted = EntryOrigin.OBSERVED, RunOutcome.INTERRUPTED, reason
        origin, outcome, reason = self.ending if self._finished and not reason else interrupted
        try:
            with self.chain.lock:
                span = self._create(layout.END, _document(RecordEnd(counts=counts)))
                closing = self.chain.end(origin, entries.End(outcome, reason, (span,)))
                if self.durable:
                    self.chain.sync()
                self._create(layout.SEAL, stored_form(closing))
                self.chain.close()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stop writing, and leave the record unfinished."""
        with self.chain.lock:
            self.chain.close()
            self._drop_lock()

    def discard(self) -> None:
        """Remove the record of a run that never began."""
        self.abandon()
        shutil.rmtree(self.path)

    def make_durable(self) -> None:
        """Fsync the record's existing files, and every later write."""
        self.durable = True
        with writing(self.path):
            for path in (*self.path.iterdir(), self.path, self.path.parent):
                _sync(path)

    def _seal_chunk(self, stream: StreamName, chunk: bytes, count: int, marks: Sequence[Mark]) -> None:
        digest = hashlib.sha256(chunk).hexdigest()
        span = ByteSpan(stream.value, self._lengths[stream], len(chunk), digest, self._counts[stream], count)
        self._lengths[stream] += len(chunk)
        self._counts[stream] += count
        self.chain.seq = self._counts[StreamName.EVENTS] + 1
        self.chain.cover(span, len(chunk))
        for mark in marks:
            self._finished = mark.kind is MarkKind.FINISHED
            if body := _entry_for(mark):
                self.chain.append(self._origin, [body], mark.step, seq=mark.seq)

    def _create(self, name: str, data: bytes) -> ByteSpan:
        self._write(name, data, "xb")
        return ByteSpan(name, 0, len(data), hashlib.sha256(data).hexdigest())

    def _write(self, name: str, data: bytes, mode: str, length_before: int | None = None) -> None:
        """Write to a file. A failed write is rolled back, so that the record can still be closed."""
        # No `Path` and no buffer: a run may store thousands of small files.
        path, rest = f"{self.path}/{name}", memoryview(data)
        with writing(self.path):
            file = open(path, mode, buffering=0)  # noqa: SIM115
            try:
                with file:
                    while rest:
                        rest = rest[file.write(rest) :]
                if self.durable:
                    _sync(path)
                    _sync(os.path.dirname(path))
            except OSError:
                os.unlink(path) if length_before is None else os.truncate(path, length_before)
                raise
        self._size += len(data)

    def _take_lock(self) -> None:
        # The kernel drops this lock when the writer dies, which is how a reader tells a
        # growing record from an interrupted one.
        if sys.platform == "win32":
            return
        import fcntl

        self._lock = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        for _ in range(100):
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)  # A reader takes the lock briefly, to test it.
            else:
                return
        self._drop_lock()
        raise RecordError(f"the record {self.path} is still being written")

    def _drop_lock(self) -> None:
        if self._lock is not None and sys.platform != "win32":
            import fcntl

            # Unlock explicitly: a child that another thread is forking has a copy of the fd.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            os.close(self._lock)
            self._lock = None


def _entry_for(mark: Mark) -> entries.Body | None:
    if mark.kind is MarkKind.STEP_STARTED:
        argv = list(map(_text, mark.argv))
        extra = {"uncharged": mark.duty.value} if mark.duty else {}
        if mark.builtin:
            return entries.Action(argv[0], argv[1], extra=extra)
        return entries.Action("exec", shlex.join(argv)[:_MAX_COMMAND], extra=extra)
    if mark.kind is MarkKind.STEP_ENDED:
        return entries.Result(mark.exit_code == 0, exit_code=mark.exit_code)
    return None


def _text(raw: bytes) -> str:
    return raw[:_MAX_COMMAND].decode(errors="backslashreplace")


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _document(value: msgspec.Struct) -> bytes:
    # msgspec's own JSON encoder refuses the lone surrogates that carry names which are not UTF-8.
    return json.dumps(msgspec.to_builtins(value), indent=2).encode() + b"\n"
