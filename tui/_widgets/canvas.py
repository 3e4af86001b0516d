"""A widget that is a few lines of text, and repaints only those that changed."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise, zip_longest
from typing import Self

from rich.segment import Segment
from rich.style import Style as RichStyle
from textual.content import Content, Span
from textual.filter import ANSIToTruecolor, LineFilter
from textual.geometry import Region
from textual.strip import Strip
from textual.style import Style
from textual.widget import Widget

from tracewake.tui._widgets import styles


class LineWidget(Widget):
    """Subclasses define `lines`. Textual's `render` restyles every line, which is several times slower."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        self._drawn: list[Content] | None = None
        self._title = ""
        super().__init__()

    def lines(self, width: int, height: int) -> Iterable[Content]:
        raise NotImplementedError

    def redraw(self) -> None:
        if not self.display:
            self._drawn = None
            return
        if self._drawn is None:
            self.refresh()
            return
        before, self._drawn = self._drawn, self._draw()
        pairs = enumerate(zip_longest(before, self._drawn, fillvalue=styles.BLANK))
        width = self.content_size.width
        if changed := [Region(0, y, width, 1) for y, (old, new) in pairs if not old.is_same(new)]:
            self.refresh(*changed)

    def refresh(
        self, *regions: Region, repaint: bool = True, layout: bool = False, recompose: bool = False
    ) -> Self:
        if not regions:
            self._drawn = None
        return super().refresh(*regions, repaint=repaint, layout=layout, recompose=recompose)

    def set_title(self, title: str) -> None:
        """Set the border's title only if it changed, because setting it repaints the widget."""
        if title != self._title:
            self._title, self.border_title = title, styles.line(title)

    def get_line_filters(self) -> Sequence[LineFilter]:
        # All colours come from the theme, so the costly ANSI colour filter has nothing to convert.
        return [it for it in super().get_line_filters() if not isinstance(it, ANSIToTruecolor)]

    def render_line(self, y: int) -> Strip:
        if self._drawn is None:
            self._drawn = self._draw()
        line = self._drawn[y] if y < len(self._drawn) else styles.BLANK
        width = self.content_size.width
        return _strip(line.plain, tuple(line.spans), width, self.visual_style, self.app.theme)

    def _draw(self) -> list[Content]:
        width, height = self.content_size
        return list(islice(self.lines(width, height), height)) if width > 0 and height > 0 else []


@lru_cache(1024)
def _strip(text: str, spans: tuple[Span, ...], width: int, base: Style, theme: str) -> Strip:
    line = Content(text, list(spans), strip_control_codes=False).truncate(width, ellipsis=True, pad=True)
    segments = [Segment(run, _combined(names, base, theme)) for run, names in _styled_runs(line)]
    return Strip(segments).adjust_cell_length(width)


def _styled_runs(line: Content) -> Iterator[tuple[str, tuple[Style | str, ...]]]:
    text, spans = line.plain, line.spans
    edges = sorted({0, len(text), *(edge for span in spans for edge in span[:2] if edge < len(text))})
    for start, end in pairwise(edges):
        yield text[start:end], tuple([style for first, last, style in spans if first <= start < last])


@lru_cache(1024)
def _combined(names: tuple[Style | str, ...], base: Style, theme: str) -> RichStyle:
    """Merge styles. `theme` is only for the cache key: a name such as $accent depends on the theme."""
    return sum((Style.parse(name) if isinstance(name, str) else name for name in names), base).rich_style
