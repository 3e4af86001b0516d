"""The base of every widget that redraws when a playhead changes."""

from tracewake.tui._model.playhead import Playhead
from tracewake.tui._model.session import ReviewSession
from tracewake.tui._widgets.canvas import LineWidget


class PlayheadWidget(LineWidget):
    def __init__(self, playhead: Playhead) -> None:
        super().__init__()
        self.playhead = playhead

    @property
    def session(self) -> ReviewSession:
        return self.playhead.session

    def on_mount(self) -> None:
        self.playhead.listeners.append(self.sync)
        self.sync()

    def on_unmount(self) -> None:
        if self.sync in self.playhead.listeners:
            self.playhead.listeners.remove(self.sync)

    def sync(self) -> None:
        """Called after each change of the playhead."""
        self.redraw()
