"""The whole run on one line, with the cursor below it. Click or drag to go there."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from textual import events
from textual.content import Content

from tracewake.tui._model.playhead import next_of
from tracewake.tui._widgets import styles
from tracewake.tui._widgets.playhead_widget import PlayheadWidget

_TRACK = "▁"
_BARS = "▂▃▄▅▆"
_STYLES = {"✗": f"bold {styles.BAD}", "·": styles.FAINT}


class Timeline(PlayheadWidget):
    """A bar chart of the share of events that are effects, or match the filter. Folded noise is left out."""

    _basis: object = None
    """Everything that `_bars` depends on. The bars are computed again when this changes."""
    _bars: tuple[tuple[int, str], ...] = ()

    def lines(self, width: int, height: int) -> Iterator[Content]:
        if not self.session.total:
            yield styles.line("·" * width, styles.FAINT)
            return
        playhead, session, chosen = self.playhead, self.session, self.playhead.filter
        revisions = session.revision, chosen and chosen.revision
        basis = width, session, chosen, revisions, playhead.folded
        if basis != self._basis:
            self._basis, self._bars = basis, tuple(self._cell(column, width) for column in range(width))
        past = styles.FAINT, styles.ACCENT
        yield _runs([(bar, _STYLES.get(bar) or past[start <= playhead.seq]) for start, bar in self._bars])
        axis = [(" ", "")] * width
        for step in self.session.steps[1:]:
            axis[self._column(step.seq, width)] = "╵", styles.MUTED
        for seq in self.playhead.notes.by_event:
            axis[self._column(seq, width)] = "◆", styles.WARNING
        axis[self._column(self.playhead.seq, width)] = "▲", f"bold {styles.ACCENT}"
        yield _runs(axis)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._go(event)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self._go(event)

    def _go(self, event: events.MouseEvent) -> None:
        if not self.session.total:
            return
        width = self.content_size.width
        column = max(0, min(event.get_content_offset_capture(self).x, width - 1))
        span = self._span(column, width)
        self.playhead.go(self._violation(span) or span[-1 if column == width - 1 else 0])

    @property
    def _axis(self) -> Sequence[int]:
        session = self.session
        if self.playhead.folded and (session.done or session.live) and session.listed:
            return session.listed
        return range(1, session.total + 1)

    def _span(self, column: int, width: int) -> range:
        axis, total = self._axis, self.session.total
        first = column * len(axis) // width
        after = max(first + 1, (column + 1) * len(axis) // width)
        return range(axis[first], max(axis[after] if after < len(axis) else total + 1, axis[first] + 1))

    def _column(self, seq: int, width: int) -> int:
        axis = self._axis
        place, count = max(1, bisect_right(axis, seq)), len(axis)
        if count >= width:
            return (place * width - 1) // count
        first, after = (-(-number * width // count) for number in (place - 1, place))
        return (first + after - 1) // 2  # The middle one of the event's columns.

    def _violation(self, span: range) -> int | None:
        found = next_of(self.session.violating, span.start - 1, 1)
        return found if found is not None and found in span else None

    def _cell(self, column: int, width: int) -> tuple[int, str]:
        """A column's first event and its symbol. An event that spans columns is drawn in the middle one."""
        span = self._span(column, width)
        is_middle = len(self._axis) >= width or self._column(span.start, width) == column
        return span.start, self._bar(span) if is_middle else _TRACK

    def _bar(self, span: range) -> str:
        if self._violation(span):
            return "✗"
        playhead = self.playhead
        flags = playhead.filter.matches if playhead.filter else self.session.effects
        if span.start >= len(flags):
            return "·"
        among = bisect_left(self._axis, span.stop) - bisect_left(self._axis, span.start)
        share = min(1, flags.count(1, span.start, span.stop) / max(among, 1))
        level = math.ceil(share * (len(_BARS) - 1))
        return _BARS[level]


def _runs(cells: list[tuple[str, str]]) -> Content:
    runs = groupby(cells, key=lambda cell: cell[1])
    return Content.assemble(*(("".join(text for text, _ in run), style) for style, run in runs))
