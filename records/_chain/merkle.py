"""The Merkle tree hash of RFC 6962, section 2.1, computed incrementally in O(log n) memory."""

import copy
from functools import reduce
from hashlib import sha256

_LEAF, _NODE = b"\x00", b"\x01"
_BATCH = 256


def leaf_hash(data: bytes) -> bytes:
    return sha256(_LEAF + data).digest()


class MerkleTree:
    def __init__(self) -> None:
        self.size = 0
        self._peaks: dict[int, bytes] = {}
        """By height, the root of each full subtree that has no sibling yet."""
        self._pending_leaves: list[bytes] = []
        """Leaves not yet merged into `_peaks`. Merging a batch level by level is faster than one by one."""

    def extend(self, leaves: list[bytes]) -> None:
        self.size += len(leaves)
        self._pending_leaves += leaves
        if len(self._pending_leaves) >= _BATCH:
            self._merge_pending()

    def root(self) -> bytes:
        self._merge_pending()
        lowest, *higher = [self._peaks[height] for height in sorted(self._peaks)] or [sha256().digest()]
        return reduce(lambda right, left: sha256(_NODE + left + right).digest(), higher, lowest)

    def _merge_pending(self) -> None:
        level, self._pending_leaves, height = self._pending_leaves, [], 0
        while level:
            if height in self._peaks:
                level.insert(0, self._peaks.pop(height))
            if len(level) % 2:
                self._peaks[height] = level.pop()
            pairs = zip(level[::2], level[1::2], strict=True)
            level, height = [sha256(_NODE + left + right).digest() for left, right in pairs], height + 1

    def copy(self) -> "MerkleTree":
        other = copy.copy(self)
        other._peaks, other._pending_leaves = dict(self._peaks), list(self._pending_leaves)
        return other
