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
"""A piece of the output stream, and one of the lines that start in it."""
_MOST_PIECES = 64
"""A line is broken at each multiple of this many pieces, so that finding its start is quick."""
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
        piece, number = key
        if 0 <= number + direction < len(self._lines(piece)):
            return piece, number + direction
        return self._seek(piece + direction, direction)

    def edge(self, direction: int) -> OutputPosition | None:
        return self._seek(len(self._stream) - 1 if direction > 0 else 0, -direction)

    def key_at(self, seq: int) -> OutputPosition | None:
        after = bisect_right(range(len(self._stream)), seq, key=lambda piece: self.seq_of((piece, 0)))
        return self._seek(after - 1, -1) or self.edge(-1)

    def seq_of(self, key: OutputPosition) -> int:
        return self._piece(key[0]).seq - 1

    def row(self, key: OutputPosition, width: int) -> Content:
        style = styles.FAINT if self.seq_of(key) > self.playhead.seq else ""
        origin = ("err ", styles.WARNING) if self._piece(key[0]).descriptor == 2 else ("out ", styles.MUTED)
        text = printable(self._line(key)[: 4 * width], keep="\t").expandtabs(4)
        return Content.assemble(origin, (text, style))

    def describe(self, key: OutputPosition) -> Iterator[Content]:
        piece = self._piece(key[0])
        name = "Standard error" if piece.descriptor == 2 else "Standard output"
        yield styles.line(f"{name} of step {piece.step}, after event {max(piece.seq - 1, 0):,}", "bold")
        yield styles.line("What the command says is never evidence.", styles.MUTED)
        yield styles.BLANK
        yield from styles.quoted(self._line(key))

    def _seek(self, piece: int, direction: int) -> OutputPosition | None:
        while 0 <= piece < len(self._stream):
            if lines := self._lines(piece):
                return piece, 0 if direction > 0 else len(lines) - 1
            piece += direction
        return None

    def _piece(self, piece: int) -> OutputChunk:
        return self._stream.get(piece) or _MISSING

    def _line(self, key: OutputPosition) -> bytes:
        return b"".join(self._lines(key[0])[key[1] : key[1] + 1]).removesuffix(b"\r")

    def _lines(self, piece: int) -> list[bytes]:
        # A last line can still grow, so what is cached holds for one length of the stream.
        return self._cached_lines(piece, min(len(self._stream), piece + _MOST_PIECES))

    def _split(self, piece: int, end: int) -> list[bytes]:
        lines = self._piece(piece).data.removesuffix(b"\n").split(b"\n")[self._continues(piece) :]
        while lines and (piece := piece + 1) < end and self._continues(piece):
            more, newline, _ = self._piece(piece).data.partition(b"\n")
            lines[-1] += more
            if newline:
                break
        return lines

    def _continues(self, piece: int) -> bool:
        if piece % _MOST_PIECES == 0:
            return False
        before, this = self._piece(piece - 1), self._piece(piece)
        same_source = (before.step, before.descriptor) == (this.step, this.descriptor)
        return same_source and not before.data.endswith(b"\n")
