"""Reading a stream in batches that merge its small chunks."""

import msgspec
import pytest

from tracewake.records._storage.store import DirectoryStore
from tracewake.records._storage.stream import StreamReader, pack_chunk

SMALL = [[f"{number}{letter}".encode() for letter in "ab"] for number in range(5)]
SMALL_BYTES = len(msgspec.msgpack.encode(SMALL[0]))


def stream_of(folder, chunks, damaged=None):
    stored, first = [], 0
    for items in chunks:
        stored.append(pack_chunk(msgspec.msgpack.encode(items), first, len(items)))
        first += len(items)
    if damaged is not None:
        stored[damaged] = stored[damaged][:-1] + bytes([stored[damaged][-1] ^ 1])
    (folder / "items").write_bytes(b"".join(stored))
    return StreamReader(DirectoryStore(folder), "items", bytes)


@pytest.mark.parametrize(
    ("start", "chunks", "lengths"),
    [(0, 0, [2] * 5), (0, 2, [4, 4, 2]), (3, 2, [3, 4]), (0, 100, [10]), (9, 2, [1]), (10, 2, [])],
)
def test_merged_batches_hold_each_item_once_and_in_order(tmp_path, start, chunks, lengths):
    batches = list(stream_of(tmp_path, SMALL).batches(start, chunks * SMALL_BYTES))
    assert list(map(len, batches)) == lengths
    assert [it for batch in batches for it in batch] == [it for chunk in SMALL for it in chunk][start:]


def test_large_items_are_not_merged_however_well_they_compress(tmp_path):
    stream = stream_of(tmp_path, [[bytes(1 << 20)]] * 3)
    assert (tmp_path / "items").stat().st_size < 1000
    assert list(map(len, stream.batches(0, 1000))) == [1, 1, 1]


def test_the_items_before_a_damaged_chunk_are_still_yielded(tmp_path):
    stream = stream_of(tmp_path, SMALL, damaged=3)
    assert list(stream.batches(0, 100 * SMALL_BYTES)) == [SMALL[0] + SMALL[1] + SMALL[2]]
    assert stream.damage == "items is damaged after item 6: the next chunk fails its checksum"
