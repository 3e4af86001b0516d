"""Two records side by side."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from tracewake.records import Event, Record
from tracewake.tui._model.playhead import Playhead
from tracewake.tui._model.run_diff import EffectSet
from tracewake.tui._screens.base import hidden
from tracewake.tui._screens.player import PlayerScreen
from tracewake.tui._views.events import EventsView
from tracewake.tui._widgets.bars import StatusBar, TitleBar
from tracewake.tui._widgets.detail import DetailPane
from tracewake.tui._widgets.panes import VerdictPanes
from tracewake.tui._widgets.playhead_widget import PlayheadWidget
from tracewake.tui._widgets.timeline import Timeline


class ComparedEvents(EventsView):
    def __init__(self, playhead: Playhead, own: EffectSet, other: EffectSet) -> None:
        super().__init__(playhead)
        self.effects, self.other = own, other

    def remark(self, event: Event) -> str:
        return "≠" if self.effects.is_missing_from(self.other, event) else ""


class CompareColumn(Vertical):
    """One record in a column."""

    def __init__(self, events_view: EventsView) -> None:
        super().__init__()
        self.events_view = events_view
        self.playhead = events_view.playhead

    def compose(self) -> ComposeResult:
        yield TitleBar(self.playhead)
        yield VerdictPanes(self.playhead)
        yield Timeline(self.playhead)
        yield self.events_view
        detail = DetailPane(self.playhead, self.events_view)
        detail.can_focus = False
        yield detail
        yield StatusBar(self.playhead)

    def on_mouse_down(self) -> None:
        self.screen.set_focus(self.events_view)


class CompareScreen(PlayerScreen):
    """Two records, each with its own cursor. Both start at the end, where the verdicts are final."""

    AUTO_FOCUS = "ComparedEvents"
    HELP_TITLE = "Comparing"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("x", "difference(1)", "difference", tooltip="Next thing that only this run did (≠)"),
        hidden("X", "difference(-1)", "Previous thing that only this run did"),
        hidden("tab,h,l,left,right", "app.focus_next", "The other side"),
    ]

    def __init__(self, left: Record, right: Record) -> None:
        super().__init__(Playhead(left), Playhead(right))
        one, other = self.effects = [EffectSet(playhead.session) for playhead in self.playheads]
        first, second = self.playheads
        self._lists = (ComparedEvents(first, one, other), ComparedEvents(second, other, one))
        self._compared = False
        for playhead in self.playheads:
            playhead.seq = playhead.session.total

    def compose(self) -> ComposeResult:
        yield Horizontal(*map(CompareColumn, self._lists), id="body")
        yield self.keys

    def on_mount(self) -> None:
        for effects in self.effects:
            self.call_after_refresh(effects.start)

    def on_unmount(self) -> None:
        for effects in self.effects:
            effects.stop()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, PlayheadWidget) and event.widget.playhead is not self.playhead:
            self.playhead.playing = False
            self.playhead.changed()
            self.playhead = event.widget.playhead

    def tick(self) -> None:
        super().tick()
        if not self._compared and all(effects.done for effects in self.effects):
            self._compared = True
            for playhead in self.playheads:
                playhead.changed()

    def action_difference(self, direction: int) -> None:
        shown = self._lists[self.playheads.index(self.playhead)]
        if not self._compared:
            self._wait(lambda: self.action_difference(direction))
        elif problem := shown.effects.failure or shown.other.failure:
            self.show_error(problem)
        elif not (only := shown.effects.missing_from(shown.other)):
            self.show_message("This run did nothing that the other did not.")
        elif direction > 0 and self.playhead.seq >= only[-1]:
            self.playhead.go(only[0])
        else:
            self.go_to_next(only, direction, "difference")
