"""Follows the transcripts that an agent appends to. The candidate controls these files."""

import os
import stat
from collections.abc import Iterator

from msgspec import Struct, field

from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._observer.agents.budget import ReportBudget
from tracewake.tracer._observer.agents.reports import MAX_MESSAGE_BYTES, AgentAdapter


class TranscriptFile(Struct):
    path: bytes
    agent: str
    adapter: AgentAdapter
    pid: int
    """The process that opened the file for writing last."""
    _inode: int | None = None
    _offset: int = 0
    _partial_line: bytearray = field(default_factory=bytearray)

    def new_lines(self, budget: ReportBudget) -> Iterator[bytes]:
        """Yield the lines that were appended since the last call. What the file held at first is skipped."""
        found = lstat(self.path)
        if found is None or not stat.S_ISREG(found.st_mode):
            return
        start, self._offset = self._offset, found.st_size
        # A file that grows by more than one message at a time has been replaced, or is not a transcript.
        if found.st_ino != self._inode or not 0 <= found.st_size - start <= MAX_MESSAGE_BYTES:
            budget.skipped += found.st_ino == self._inode and found.st_size > start
            self._inode = found.st_ino
            self._partial_line.clear()
        elif found.st_size > start:
            *lines, rest = self._read(found, start).split(b"\n")
            for line in lines:
                if len(self._partial_line) + len(line) < MAX_MESSAGE_BYTES:
                    yield bytes(self._partial_line) + line
                else:
                    budget.skipped += 1
                self._partial_line.clear()
            if len(self._partial_line) < MAX_MESSAGE_BYTES:
                self._partial_line += rest

    def _read(self, found: os.stat_result, start: int) -> bytes:
        try:
            fd = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError:
            return b""
        try:
            return (
                os.pread(fd, found.st_size - start, start) if os.path.samestat(os.fstat(fd), found) else b""
            )
        except OSError:
            return b""
        finally:
            os.close(fd)
