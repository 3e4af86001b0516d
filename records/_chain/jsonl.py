"""How entries are stored: one line of JSON each, `{"hash":"HEX","entry":ENTRY}`.

The hash is over the stored bytes of ENTRY, so nothing is ever encoded again in order to check it.
"""

import re
from collections.abc import Iterator

import msgspec

from tracewake.records._chain.entries import ChainEntry
from tracewake.records._chain.merkle import leaf_hash
from tracewake.records._errors import RecordError
from tracewake.records._format.layout import CHAIN
from tracewake.records._storage.store import RecordStore

MAX_LINE_BYTES = 4 << 20
_PARTS = re.compile(rb'\{"hash":"([0-9a-f]{64})","entry":(.*)\}', re.DOTALL)
_EVIDENCE = re.compile(rb'[^{]*+\{[^{]*+\{[^{]*+\{"kind":"evidence",')
_BLOCK = 1 << 16
_decoder = msgspec.json.Decoder(ChainEntry)


class ChainLine(msgspec.Struct, frozen=True, gc=False):
    end: int
    """The offset of the next line."""
    hash: str
    """The hash that the line states. Empty if the line is malformed."""
    stored: bytes
    entry: ChainEntry | None

    @property
    def matches(self) -> bool:
        return leaf_hash(self.stored).hex() == self.hash


def read_lines(store: RecordStore, offset: int = 0, *, skip_evidence: bool = False) -> Iterator[ChainLine]:
    """Yield each complete line from `offset` on. Bytes after the last newline are an unfinished write.

    With `skip_evidence`, the long lists of hashes are not decoded, and their lines have no `entry`.
    """
    rest = b""
    while block := store.read(CHAIN, offset + len(rest), max(_BLOCK, len(rest))):
        *lines, rest = (rest + block).split(b"\n")
        for line in lines:
            offset += len(line) + 1
            is_skipped = skip_evidence and _EVIDENCE.match(line)
            yield ChainLine(offset, "", b"", None) if is_skipped else _parse(line, offset)
        if len(rest) > MAX_LINE_BYTES:
            raise RecordError(f"a line of {CHAIN} is past the limit of {MAX_LINE_BYTES:,} bytes")


def read_entries(store: RecordStore) -> Iterator[ChainEntry]:
    """Yield the entries that can be decoded, without verifying them."""
    try:
        yield from (line.entry for line in read_lines(store) if line.entry)
    except RecordError:
        return


def _parse(line: bytes, end: int) -> ChainLine:
    parts = _PARTS.fullmatch(line) if len(line) < MAX_LINE_BYTES else None
    if parts is None:
        return ChainLine(end, "", b"", None)
    stored_hash, stored = parts[1].decode(), parts[2]
    try:
        entry = _decoder.decode(stored)
    except (ValueError, RecursionError):
        entry = None
    return ChainLine(end, stored_hash, stored, entry)
