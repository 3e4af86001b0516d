"""Reads a growing record, and can tell afterwards whether all that it read is still there."""

import hashlib
from collections.abc import Iterator, Mapping

from tracewake.records._errors import RecordError
from tracewake.records._storage.store import RecordStore

_BLOCK = 1 << 14


class PinnedStore:
    """A `RecordStore` that remembers a hash of each block that it has read. For one thread at a time.

    In host mode the command can alter the record for a moment, and put it back before the seal is checked.
    A verdict that was computed meanwhile holds only if `release` returns True.
    """

    def __init__(self, store: RecordStore, lengths: Mapping[str, int]) -> None:
        self.lengths = lengths
        """The length of each growing file, as its writer knows it. Update it to see more."""
        self._store = store
        self._is_pinning = self._is_consistent = True
        self._sizes: dict[str, int | None] = {}
        self._blocks: dict[tuple[str, int], tuple[int, bytes]] = {}
        """By file and offset: how much of the block has been read, and the hash of that much."""

    def release(self) -> bool:
        """Return whether every answer so far is true of the files as they are now, and stop checking."""
        try:
            for name, size in self._sizes.items():
                self._require(self._store.size(name) == size)
            for name, length in self.lengths.items():
                self._require((self._store.size(name) or 0) >= length)
            for (name, start), (length, _) in self._blocks.items():
                self._read_block(name, start, length)
        except RecordError:
            self._is_consistent = False
        self._is_pinning = False
        return self._is_consistent

    def size(self, name: str) -> int | None:
        if not self._is_pinning:
            return self._store.size(name)
        if name in self.lengths:
            return self.lengths[name]
        if name not in self._sizes:
            try:
                self._sizes[name] = self._store.size(name)
            except RecordError:
                self._is_consistent = False
                raise
        return self._sizes[name]

    def read(self, name: str, offset: int, length: int) -> bytes:
        if not self._is_pinning:
            return self._store.read(name, offset, length)
        size = self.size(name) or 0
        end, first = min(offset + length, size), offset - offset % _BLOCK
        starts = range(first, end, _BLOCK) if offset < end else ()
        try:
            blocks = [self._read_block(name, start, min(_BLOCK, size - start)) for start in starts]
        except RecordError:
            self._is_consistent = False
            raise
        return b"".join(blocks)[offset - first : end - first]

    def names(self) -> Iterator[str]:
        self._is_consistent &= not self._is_pinning  # A listing is not remembered.
        return self._store.names()

    def damage(self) -> str | None:
        return self._store.damage()

    def _read_block(self, name: str, start: int, length: int) -> bytes:
        block = self._store.read(name, start, length)
        self._require(len(block) == length)
        if known := self._blocks.get((name, start)):
            self._require(hashlib.sha256(block[: known[0]]).digest() == known[1])
        if not known or known[0] < length:
            self._blocks[name, start] = length, hashlib.sha256(block).digest()
        return block

    def _require(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise RecordError("the record was altered while it was being read")
