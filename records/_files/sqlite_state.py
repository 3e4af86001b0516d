"""Works out what a SQLite database has committed from the bytes of its files, without SQLite.

SQLite itself would take locks, roll a journal back and write an index. The layouts are those of
https://www.sqlite.org/fileformat2.html, sections 1.3, 3 and 4.
"""

import struct
from collections.abc import Callable

from tracewake.records._format.layout import MAX_CONTENT_BYTES
from tracewake.records._support.text import size

MAGIC = b"SQLite format 3\0"
JOURNAL, LOG = "-journal", "-wal"
"""The suffixes of a database's rollback journal and write-ahead log."""
MAX_LOG_BYTES = 4 * MAX_CONTENT_BYTES

_HEADER = struct.Struct(">16sH6xII60xI4x")
"""Magic, page size, change counter, pages, and the change counter for which that count holds."""
_LOG_HEADER = struct.Struct(">I4xI4x8sII")
"""Magic, page size, salt, checksum."""
_FRAME = struct.Struct(">II8sII")
"""Page number, the database's pages if this frame commits, salt, checksum."""
_WORD_PAIRS = {0x377F0682: struct.Struct("<II"), 0x377F0683: struct.Struct(">II")}
_PAGE_SIZES = frozenset(1 << power for power in range(9, 17))

ReadBytes = Callable[[int, int], bytes]
"""Takes a length and an offset, like pread."""


class UnknownStateError(Exception):
    """The database's committed state cannot be determined. The message calls the database "it"."""


class WriteInProgressError(UnknownStateError):
    """A write is under way, or its writer died."""


class WriteAheadLog:
    """The committed part of a write-ahead log, which may still be growing."""

    def __init__(self) -> None:
        self._restart(b"")

    def _restart(self, header: bytes) -> None:
        self.pages: dict[int, bytes] = {}
        self.count = 0
        """The database's size in pages after the last commit, or 0 if the log has no commit."""
        self.page_size = 0
        self._header, self._end, self._sums = header, 0, (0, 0)

    def advance(self, read: ReadBytes, length: int) -> bool:
        """Read new frames from the log. Return True if the committed state changed."""
        if length > MAX_LOG_BYTES:
            raise UnknownStateError(f"its write-ahead log is larger than the limit of {size(MAX_LOG_BYTES)}")
        header, lost = read(_LOG_HEADER.size, 0), False
        if header != self._header or length < self._end:
            lost = bool(self.count)
            self._restart(header)
        if len(header) < _LOG_HEADER.size:
            return lost
        magic, page_size, salt, *sums = _LOG_HEADER.unpack(header)
        pairs = _WORD_PAIRS.get(magic)
        if not pairs or page_size not in _PAGE_SIZES or _checksum(pairs, header[:24], (0, 0)) != tuple(sums):
            return lost
        if not self._end:
            self.page_size, self._end, self._sums = page_size, _LOG_HEADER.size, (sums[0], sums[1])
        before, step = self._end, _FRAME.size + page_size
        for offset in range(self._end, length - step + 1, step):
            _, count, frame_salt, *_ = _FRAME.unpack(read(_FRAME.size, offset).ljust(_FRAME.size))
            if frame_salt != salt or (count and not self._commit(read, pairs, offset + step, count)):
                break
        return lost or self._end != before

    def _commit(self, read: ReadBytes, pairs: struct.Struct, end: int, count: int) -> bool:
        pages, sums, step = {}, self._sums, _FRAME.size + self.page_size
        for offset in range(self._end, end, step):
            frame = read(step, offset).ljust(step)
            number, _, _, *stated = _FRAME.unpack_from(frame)
            pages[number] = frame[_FRAME.size :]
            sums = _checksum(pairs, frame[:8] + pages[number], sums)
            if not number or sums != tuple(stated):
                return False
        self.pages |= pages
        self.count, self._end, self._sums = count, end, sums
        return True


def refuse_hot_journal(journal: bytes) -> None:
    """Raise if the rollback journal is hot, which SQLite too decides from its first byte."""
    if journal[:1].strip(b"\0"):
        raise WriteInProgressError("a transaction was left unfinished (its rollback journal is hot)")


def committed(main: bytes, log: WriteAheadLog) -> bytes:
    """Return the committed database as one file, which is the same before, during and after a checkpoint."""
    if max(len(main), log.count * log.page_size) > MAX_CONTENT_BYTES:
        raise UnknownStateError(f"it is larger than the limit of {size(MAX_CONTENT_BYTES)}")
    if main and log.count:
        step = log.page_size
        pages = (log.pages.get(n + 1) or main[n * step : (n + 1) * step] for n in range(log.count))
        return b"".join(page.ljust(step, b"\0") for page in pages)
    if not main or not MAGIC.startswith(main[: len(MAGIC)]):
        return main
    _, page_size, counter, count, counted_at = _HEADER.unpack_from(main.ljust(_HEADER.size, b"\0"))
    length = count * (1 << 16 if page_size == 1 else page_size) if counter == counted_at else 0
    if len(main) < max(length, _HEADER.size):
        raise WriteInProgressError("it is cut short")
    # A database that shrinks is truncated only after the commit.
    return main[: length or None]


def committed_at_rest(main: bytes, journal: bytes, log: bytes) -> bytes:
    """Like `committed`, from the complete bytes of the three files. Pass b"" for a missing file."""
    refuse_hot_journal(journal)
    reader = WriteAheadLog()
    reader.advance(lambda length, offset: log[offset : offset + length], len(log))
    return committed(main, reader)


def _checksum(pairs: struct.Struct, data: bytes, sums: tuple[int, int]) -> tuple[int, int]:
    first, second = sums
    for one, other in pairs.iter_unpack(data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second
