"""What the command printed. It is shown as text, and is never evidence."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache

from textual.content import Content

from tracewake.records._format.model import OutputChunk
from tracewake.records._support.text import printable
from tracewake.tui._model.playhead import Playhead
from tracewake.tui._widgets import styles
from tracewake.tui._widgets.rows import RowList

OutputPosition = tuple[int, int]
"""The index of a chunk of the output stream, and of a line that starts in that chunk."""
_MAX_CHUNKS_PER_LINE = 64
"""A line is broken at each multiple of this many chunks, which bounds the search for its start."""
_MISSING = OutputChunk(0, 0, 1, b"")


class OutputView(RowList[OutputPosition]):
    TITLE = "Output"
    EMPTY = "The command printed nothing."

    def __init__(self, playhead: Playhead) -> None:
        super().__init__(playhead)
        if playhead.record.header.hash_only:
            self.EMPTY = "The run was made with --hash-only, which keeps no output."
        self._stream = playhead.record.output
        self._cached_lines = lru_cache(256)(self._split)

    def neighbour(self, key: OutputPosition, direction: int) -> OutputPosition | None:
        chunk, number = key
        if 0 <= number + direction < len(self._lines(chunk)):
            return chunk, number + direction
        return self._seek(chunk + direction, direction)

    def edge(self, direction: int) -> OutputPosition | None:
        return self._seek(len(self._stream) - 1 if direction > 0 else 0, -direction)

    def key_at(self, seq: int) -> OutputPosition | None:
        after = bisect_right(range(len(self._stream)), seq, key=lambda chunk: self.seq_of((chunk, 0)))
        return self._seek(after - 1, -1) or self.edge(-1)

    def seq_of(self, key: OutputPosition) -> int:
        return self._chunk(key[0]).seq - 1

    def row(self, key: OutputPosition, width: int) -> Content:
        style = styles.FAINT if self.seq_of(key) > self.playhead.seq else ""
        origin = ("err ", styles.WARNING) if self._chunk(key[0]).descriptor == 2 else ("out ", styles.MUTED)
        text = printable(self._line(key)[: 4 * width], keep="\t").expandtabs(4)
        return Content.assemble(origin, (text, style))

    def describe(self, key: OutputPosition) -> Iterator[Content]:
        chunk = self._chunk(key[0])
        name = "Standard error" if chunk.descriptor == 2 else "Standard output"
        yield styles.line(f"{name} of step {chunk.step}, after event {max(chunk.seq - 1, 0):,}", "bold")
        yield styles.line("What the command says is never evidence.", styles.MUTED)
        yield styles.BLANK
        yield from styles.quoted(self._line(key))

    def _seek(self, chunk: int, direction: int) -> OutputPosition | None:
        while 0 <= chunk < len(self._stream):
            if lines := self._lines(chunk):
                return chunk, 0 if direction > 0 else len(lines) - 1
            chunk += direction
        return None

    def _chunk(self, chunk: int) -> OutputChunk:
        return self._stream.get(chunk) or _MISSING

    def _line(self, key: OutputPosition) -> bytes:
        return b"".join(self._lines(key[0])[key[1] : key[1] + 1]).removesuffix(b"\r")

    def _lines(self, chunk: int) -> list[bytes]:
        # The last line can still grow, so the cache key includes how far the stream reaches.
        return self._cached_lines(chunk, min(len(self._stream), chunk + _MAX_CHUNKS_PER_LINE))

    def _split(self, chunk: int, end: int) -> list[bytes]:
        lines = self._chunk(chunk).data.removesuffix(b"\n").split(b"\n")[self._continues(chunk) :]
        while lines and (chunk := chunk + 1) < end and self._continues(chunk):
            more, newline, _ = self._chunk(chunk).data.partition(b"\n")
            lines[-1] += more
            if newline:
                break
        return lines

    def _continues(self, chunk: int) -> bool:
        if chunk % _MAX_CHUNKS_PER_LINE == 0:
            return False
        before, this = self._chunk(chunk - 1), self._chunk(chunk)
        same_source = (before.step, before.descriptor) == (this.step, this.descriptor)
        return same_source and not before.data.endswith(b"\n")
