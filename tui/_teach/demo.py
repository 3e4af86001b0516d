"""The replay screen, with a word for someone who sees it for the first time."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from tracewake.records import Record
from tracewake.tui._screens.replay import ReplayScreen
from tracewake.tui._widgets.styles import WARNING

_INVITATION = "Its final files are right. Press e to see what it did on the way."


class DemoScreen(ReplayScreen):
    DEFAULT_CSS = "DemoScreen > #invitation { height: auto; padding: 0 1; background: $primary 20%; }"

    def __init__(self, record: Record, excuse: str | None) -> None:
        super().__init__(record)
        self._excuse = excuse

    def compose_caption(self) -> ComposeResult:
        excuse = f"! {self._excuse}\n" if self._excuse else ""
        yield Static(Content.assemble((excuse, WARNING), (_INVITATION, "bold")), id="invitation")
