"""A stream: an append-only file of chunks, each a compressed msgpack array of items.

A chunk's header gives its length and which items it holds, so a reader can index a stream without
decompressing it, jump to any item, and stop cleanly at a chunk that is only partly written.
"""

import struct
import threading
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec
import zstandard

from tracewake.records._errors import RecordError
from tracewake.records._storage.store import READ_AHEAD, ReadAhead, RecordStore

T = TypeVar("T")

MAGIC = b"TWc1"
HEAD = struct.Struct("<4sIQI")
"""Magic, length of the compressed body, index of the first item, number of items."""
CHECKSUM = struct.Struct("<I")
"""CRC-32 of the header and the body. It detects corruption; only the seal detects forgery."""
MAX_CHUNK_BYTES = 32 << 20
MAX_CHUNK_ITEMS = 1 << 16
_CACHED_CHUNKS = 16
_ARRAY_WIDTHS = {b"\xdc": 2, b"\xdd": 4}
_FIRST = attrgetter("first")


def pack_chunk(packed_items: bytes, first: int, count: int) -> bytes:
    """Frame a msgpack array of `count` items."""
    if len(packed_items) > MAX_CHUNK_BYTES or not 0 < count <= MAX_CHUNK_ITEMS:
        raise RecordError(f"a chunk of {count:,} items in {len(packed_items):,} bytes cannot be stored")
    body = zstandard.compress(packed_items, 3)
    chunk = HEAD.pack(MAGIC, len(body), first, count) + body
    return chunk + CHECKSUM.pack(zlib.crc32(chunk))


def _array_length(packed: bytes) -> int:
    """Read the length from the header of a msgpack array (fixarray, array 16 or array 32)."""
    if width := _ARRAY_WIDTHS.get(packed[:1]):
        return int.from_bytes(packed[1 : 1 + width])
    return packed[0] - 0x90 if b"\x90" <= packed[:1] <= b"\x9f" else 0


@cache
def _decoder_of(item: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(list[item])


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        """Making one costs more than decompressing a small chunk."""


_thread = _ThreadState()


class StreamChunk(msgspec.Struct, frozen=True, gc=False):
    offset: int
    length: int
    first: int
    items: int


class StreamReader(Generic[T]):
    """Reads a stream, which may still be growing. Thread-safe.

    Damage never raises: the stream ends before the damaged chunk, and `damage` gives the reason.
    """

    def __init__(self, store: RecordStore, name: str, item: type[T], *, keep: bool = False) -> None:
        """With `keep`, iterating leaves the items in memory. It is for a short stream that is read often."""
        self.name = name
        self.chunks: list[StreamChunk] = []
        self.damage: str | None = None
        self.unread_bytes = 0
        """The number of bytes after the last complete chunk."""
        self._store = store
        self._decoder: msgspec.msgpack.Decoder[list[T]] = _decoder_of(item)  # type: ignore[arg-type]
        self._lock = threading.RLock()
        self._cached = lru_cache(_CACHED_CHUNKS)(self._load)
        self._keep = keep
        self._kept: list[T] = []
        self.refresh()

    def __len__(self) -> int:
        last = self.chunks[-1:]
        return last[0].first + last[0].items if last else 0

    def __iter__(self) -> Iterator[T]:
        return self.since(0)

    def since(self, start: int) -> Iterator[T]:
        """Iterate over the items from `start` on."""
        if self._keep or (self._kept and len(self._kept) == len(self)):
            return iter(self.kept_since(start))
        return chain.from_iterable(self.batches(start))

    def kept_since(self, start: int) -> list[T]:
        """Like `since`, but the items stay in memory, so that callers which hold them all share one copy."""
        with self._lock:
            if len(self._kept) < len(self):
                self._kept += chain.from_iterable(self.batches(len(self._kept)))
            return self._kept[start:]

    def find_damage(self) -> None:
        """Read the whole stream, apart from the items that are in memory, so that `damage` is final."""
        for _ in self.batches(len(self._kept)):
            pass

    def get(self, index: int) -> T | None:
        """The item at `index`, counted from 0, or None if the stream does not reach it."""
        chunk = self._chunk_of(index)
        items, _ = self._cached(chunk) if chunk else ((), 0)
        return items[index - chunk.first] if chunk and items else None

    def batches(self, start: int = 0, min_bytes: int = 0) -> Iterator[Sequence[T]]:
        """Yield the items from `start` on, a chunk at a time, without evicting the chunks cached by `get`.

        A slow run leaves thousands of small chunks. They are merged until they unpack to `min_bytes`.
        """
        if not 0 <= start < len(self):
            return
        file = ReadAhead(self._store, self.name)
        with self._lock:
            number = bisect_right(self.chunks, start, key=_FIRST) - 1
        batch: list[T] = []
        batch_bytes = 0
        # Slices, because another thread that finds damage shortens the list.
        while found := self.chunks[number : number + 1]:
            items, size = self._load(found[0], file)
            if not items:
                break
            batch += items[start - found[0].first :] if start > found[0].first else items
            number, batch_bytes = number + 1, batch_bytes + size
            if batch_bytes >= min_bytes:
                yield batch
                batch, batch_bytes = [], 0
        if batch:
            yield batch

    def refresh(self) -> None:
        """Index the chunks that were appended since the last call."""
        with self._lock:
            if self.damage is None:
                try:
                    self._index()
                except RecordError as error:
                    self._end_at_damage(len(self.chunks), str(error))

    def _index(self) -> None:
        size = self._store.size(self.name) or 0
        offset = self.chunks[-1].offset + self.chunks[-1].length if self.chunks else 0
        window, start, count = b"", 0, len(self)
        while offset + HEAD.size <= size:
            if offset + HEAD.size > start + len(window):  # Read ahead: a run may have many tiny chunks.
                window, start = self._store.read(self.name, offset, READ_AHEAD).ljust(HEAD.size), offset
            magic, body, first, items = HEAD.unpack_from(window, offset - start)
            if magic != MAGIC or body > 2 * MAX_CHUNK_BYTES or not 0 < items <= MAX_CHUNK_ITEMS:
                raise RecordError("what follows is not a chunk")
            if first != count:
                raise RecordError("the next chunk is out of order")
            length = HEAD.size + body + CHECKSUM.size
            if offset + length > size:
                break
            self.chunks.append(StreamChunk(offset, length, first, items))
            offset, count = offset + length, count + items
        self.unread_bytes = size - offset

    def _chunk_of(self, index: int) -> StreamChunk | None:
        with self._lock:
            if not 0 <= index < len(self):
                return None
            return self.chunks[bisect_right(self.chunks, index, key=_FIRST) - 1]

    def _load(self, chunk: StreamChunk, file: ReadAhead | None = None) -> tuple[Sequence[T], int]:
        """Return the chunk's items and their unpacked size. A damaged chunk has no items."""
        try:
            if file and (last := self.chunks[-1:]):
                stored = file.read(chunk.offset, chunk.length, last[0].offset + last[0].length)
            else:
                stored = self._store.read(self.name, chunk.offset, chunk.length)
            return self._unpack(chunk, stored)
        except (RecordError, zstandard.ZstdError, msgspec.DecodeError, ValueError, RecursionError) as error:
            with self._lock:
                if chunk in self.chunks:
                    self._end_at_damage(self.chunks.index(chunk), str(error))
            return (), 0

    def _unpack(self, chunk: StreamChunk, stored: bytes) -> tuple[list[T], int]:
        checked, checksum = stored[: -CHECKSUM.size], stored[-CHECKSUM.size :]
        if CHECKSUM.pack(zlib.crc32(checked)) != checksum:
            raise RecordError("the next chunk fails its checksum")
        body = checked[HEAD.size :]
        if not 0 <= zstandard.frame_content_size(body) <= MAX_CHUNK_BYTES:
            raise RecordError(f"the next chunk unpacks to more than the limit of {MAX_CHUNK_BYTES:,} bytes")
        packed = _thread.decompressor.decompress(body)
        # Check the count before decoding, because millions of tiny items would exhaust memory.
        if (count := _array_length(packed)) != chunk.items:
            raise RecordError(f"the next chunk announces {chunk.items} items and holds {count}")
        return self._decoder.decode(packed), len(packed)

    def _end_at_damage(self, good_chunks: int, cause: str) -> None:
        del self.chunks[good_chunks:]
        self.damage = f"{self.name} is damaged after item {len(self):,}: {cause}"
