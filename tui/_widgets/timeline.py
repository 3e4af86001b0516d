"""The whole run on one line, with the cursor below it. Click or drag to go there."""

from collections.abc import Iterator
from itertools import groupby

from textual import events
from textual.content import Content

from tracewake.tui._model.playhead import next_of
from tracewake.tui._widgets import look
from tracewake.tui._widgets.follower import Follower

_BARS = "▁▂▃▄▅"


class Timeline(Follower):
    """A bar's height is the share of its events that are not noise, or that match the filter."""

    def lines(self, width: int, height: int) -> Iterator[Content]:
        if not self.session.total:
            yield look.line("·" * width, look.FAINT)
            return
        spans = [self._span(column, width) for column in range(width)]
        yield _runs([self._bar(span) for span in spans])
        axis = [(" ", "")] * width
        for step in self.session.steps[1:]:
            axis[self._column(step.seq, width)] = "╵", look.MUTED
        for seq in self.playhead.notes.by_event:
            axis[self._column(seq, width)] = "◆", look.WARNING
        axis[self._column(self.playhead.seq, width)] = "▲", f"bold {look.ACCENT}"
        yield _runs(axis)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._go(event)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self._go(event)

    def _go(self, event: events.MouseEvent) -> None:
        width = self.content_size.width
        column = max(0, min(event.get_content_offset_capture(self).x, width - 1))
        span = self._span(column, width)
        listed = self.playhead.neighbour(span.start - 1, 1) or 0
        plain = span[-1] if column == width - 1 else listed if listed in span else span.start
        self.playhead.go(self._violation(span) or plain)

    def _span(self, column: int, width: int) -> range:
        total = self.session.total
        first = column * total // width + 1
        return range(first, max(first, (column + 1) * total // width) + 1)

    def _column(self, seq: int, width: int) -> int:
        total = self.session.total
        if total >= width:
            return max(0, min((seq * width - 1) // total, width - 1))
        return max(0, min((2 * seq - 1) * width // (2 * total), width - 1))

    def _violation(self, span: range) -> int | None:
        found = next_of(self.playhead.violating, span.start - 1, 1)
        return found if found is not None and found in span else None

    def _bar(self, span: range) -> tuple[str, str]:
        if self._violation(span):
            return "✗", f"bold {look.BAD}"
        playhead = self.playhead
        flags = playhead.filter.matches if playhead.filter else self.session.notable
        if span.start >= len(flags):
            return "·", look.FAINT
        level = -(-flags.count(1, span.start, span.stop) * (len(_BARS) - 1) // len(span))
        return _BARS[level], look.ACCENT if span.start <= playhead.seq else look.FAINT


def _runs(cells: list[tuple[str, str]]) -> Content:
    runs = groupby(cells, key=lambda cell: cell[1])
    return Content.assemble(*(("".join(text for text, _ in run), style) for style, run in runs))
