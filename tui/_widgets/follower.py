"""The base of every widget that shows something of a playhead."""

from collections.abc import Iterable

from textual.content import Content
from textual.widget import Widget

from tracewake.tui._model.playhead import Playhead
from tracewake.tui._model.session import Session
from tracewake.tui._widgets import look


class Follower(Widget):
    ALLOW_SELECT = False

    def __init__(self, playhead: Playhead) -> None:
        super().__init__()
        self.playhead = playhead
        self._title = ""

    @property
    def session(self) -> Session:
        return self.playhead.session

    def on_mount(self) -> None:
        self.playhead.listeners.append(self.sync)
        self.sync()

    def on_unmount(self) -> None:
        if self.sync in self.playhead.listeners:
            self.playhead.listeners.remove(self.sync)

    def sync(self) -> None:
        """The playhead has changed."""
        self.refresh()

    def lines(self, width: int, height: int) -> Iterable[Content]:
        raise NotImplementedError

    def render(self) -> Content:
        width, height = self.content_size
        lines = self.lines(width, height) if width > 0 and height > 0 else ()
        return Content("\n").join(line.truncate(width, ellipsis=True) for line in lines)

    def set_title(self, title: str) -> None:
        """Setting a border's label repaints it, even if it is the same."""
        if title != self._title:
            self._title, self.border_title = title, look.line(title)
