"""Reopens a record whose writer died, to continue it or to close it as interrupted."""

import os
from hashlib import sha256
from pathlib import Path

from tracewake.records._chain import entries
from tracewake.records._chain.dsse import Signer
from tracewake.records._chain.jsonl import read_lines
from tracewake.records._chain.keys import own_signer
from tracewake.records._chain.verify_entries import check_seal
from tracewake.records._chain.writer import ChainTip, ChainWriter
from tracewake.records._errors import RecordError, writing
from tracewake.records._format import layout
from tracewake.records._format.events import Event, Extra, Operation
from tracewake.records._format.layout import StreamName
from tracewake.records._record.reader import Record, open_record
from tracewake.records._record.writer import RecordWriter
from tracewake.records._storage.store import read_whole
from tracewake.records._support.text import printable


def close_interrupted(path: Path, reason: str, signer: Signer | None = None) -> bool:
    """Seal a dead writer's record as invalid evidence. Return False if it was already closed.

    Only incomplete writes are dropped. A record that was altered, is still being written or has another
    signer raises RecordError, and is left unchanged.
    """
    if is_closed(path):
        return False
    writer = ReopenedWriter(path, signer or own_signer(), signed_only=False)
    try:
        seq = writer.count(StreamName.EVENTS) + 1
        last = writer.record.event(seq - 1)
        extra = Extra(reason=printable(reason) or "the run was interrupted")
        gap = Event(seq, last.micros if last else 0, 0, 0, b"tracewake", "", Operation.GAP, extra=extra)
        writer.append(StreamName.EVENTS, [gap])
        writer.finish(extra.reason or "")
    finally:
        writer.abandon()
    return True


def is_closed(path: Path) -> bool:
    return (path / layout.SEAL).exists() and (path / layout.SEAL).stat().st_size > 0


class ReopenedWriter(RecordWriter):
    """Continues a record. `signed_only` drops data after the last checkpoint, which could be forged."""

    def __init__(self, path: Path, signer: Signer, *, signed_only: bool) -> None:
        self._begin(path)
        with writing(self.path):
            self._take_lock()
        try:
            self.record = record = open_record(path)
            seal = check_seal(record.store)
            if seal.faults:
                raise RecordError(f"the record {path} was altered: {seal.faults[0]}")
            if seal.outcome is not None:
                raise RecordError(f"the record {path} is closed")
            if seal.signer != signer.public_key or not seal.signed_entries:
                raise RecordError(f"the record {path} was not signed with this key")
            tip = self._replay(record, seal.signed_entries + 1 if signed_only else seal.entries)
            with writing(self.path):
                os.truncate(path / layout.CHAIN, tip.size)
                for name in (layout.END, layout.SEAL):
                    (path / name).unlink(missing_ok=True)
                self.chain = ChainWriter(path / layout.CHAIN, record.header.run_id, signer, tip)
                self._recover_unsealed_data(record, keep=not signed_only)
        except BaseException:
            self._drop_lock()
            raise

    def _replay(self, record: Record, count: int) -> ChainTip:
        tip, group = ChainTip(), []
        for _, line in zip(range(count), read_lines(record.store), strict=False):
            if line.entry is None or isinstance(line.entry.body, entries.End):
                break
            group.append(bytes.fromhex(line.hash))
            if isinstance(body := line.entry.body, entries.Evidence):
                self._digests.update(body.contents)
                for span in body.spans:
                    self._lengths[StreamName(span.file)] += span.length
                    self._counts[StreamName(span.file)] += span.items
            if not line.entry.more:
                tip.tree.extend(group)
                tip.size, tip.head, group = line.end, line.hash, []
        return tip

    def _recover_unsealed_data(self, record: Record, *, keep: bool) -> None:
        """Seal (with `keep`) or remove the contents and chunks that the chain does not cover yet."""
        self.chain.seq = self._counts[StreamName.EVENTS] + 1
        (self.path / layout.CONTENTS).mkdir(exist_ok=True)
        for digest in sorted(set(os.listdir(self.path / layout.CONTENTS)) - self._digests):
            content = read_whole(record.store, layout.content_name(digest), layout.MAX_CONTENT_BYTES) or b""
            if keep and sha256(content).hexdigest() == digest:
                self._digests.add(digest)
                self.chain.cover(digest, len(content))
            else:
                (self.path / layout.content_name(digest)).unlink()
        for stream in record.streams:
            name = StreamName(stream.name)
            ahead = [chunk for chunk in stream.chunks if keep and chunk.offset >= self._lengths[name]]
            for chunk in ahead:
                if not (items := next(stream.batches(chunk.first), ())):
                    break
                stored = record.store.read(name, chunk.offset, chunk.length)
                self._seal_chunk(name, stored, chunk.items, items if name is StreamName.MARKS else ())
            os.truncate(self.path / name, self._lengths[name])
