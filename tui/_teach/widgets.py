"""The parts of a lesson's screen."""

from collections.abc import Iterator
from dataclasses import dataclass

from textual import events
from textual.containers import VerticalScroll
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget

from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictState
from tracewake.policy._reporting.describe import label, subject
from tracewake.policy._review.judge import Judge
from tracewake.records import Event, Operation
from tracewake.records._support.text import printable
from tracewake.tui._teach.panels import HANG, lines
from tracewake.tui._teach.progress import LessonProgress, LessonStage
from tracewake.tui._widgets.styles import MUTED, STATES

_ROOM_FOR_OPERATIONS = 42
_ROOM_FOR_PROGRAMS = 58


class WrappedText(Widget):
    """Text with hanging indents (see `HANG`), which Textual does not offer."""

    DEFAULT_CSS = "WrappedText { height: auto; }"
    text = Content()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return sum(1 for _ in self._wrapped(width))

    def render(self) -> Content:
        return lines(self._wrapped(self.size.width))

    def _wrapped(self, width: int) -> Iterator[Content]:
        for line in self.text.split(allow_blank=True):
            start = line.plain.find(HANG)
            head, rest = line[: max(start, 0)], line[start + 1 :]
            for part in rest.wrap(max(width - head.cell_length, 1)):
                yield head + part.rstrip()
                head = Content(" " * head.cell_length)


class TextPanel(VerticalScroll, can_focus=False):
    """Titled text that scrolls if it must."""

    def __init__(self, id: str) -> None:
        self._prose = WrappedText()
        self._title = ""
        super().__init__(self._prose, id=id)

    def show(self, title: str, text: Content) -> None:
        if title != self._title:
            self._title, self.border_title = title, Content(title)
        if not text.is_same(self._prose.text):
            self._prose.text = text
            self._prose.refresh(layout=True)
            self.scroll_y = 0


class LayerPane(Widget):
    """One layer: the class's guess, and once the events begin, its verdict as of the cursor."""

    @dataclass
    class Chosen(Message):
        layer: Layer

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._judged = layer
        self._verdict: LayerVerdict | None = None
        self._guess = ""
        self._shown = ("", "", "")
        self.border_title = layer.value

    def show(self, progress: LessonProgress) -> None:
        layer, lesson_run = self._judged, progress.lesson_run
        self._guess = {True: "yes", False: "no", None: ""}[progress.guesses.get(layer)]
        if progress.stage is LessonStage.EVENTS:
            self._verdict = lesson_run.judge.verdicts(progress.seq)[layer]
        elif progress.stage is LessonStage.VERDICT or layer not in lesson_run.questions:
            self._verdict = lesson_run.review.layers[layer]
        else:
            self._verdict = None
        note = f"said {self._guess}" if self._guess and self._verdict else ""
        if note and progress.stage is LessonStage.VERDICT:
            note = f"{self._guess}: {'right' if progress.was_right(layer) else 'wrong'}"
        look = self._verdict.state.name.lower() if self._verdict else "asked" * (progress.question is layer)
        shown = look, note, label(layer, self._verdict) if self._verdict else self._guess
        if shown != self._shown:
            self._shown, self.border_subtitle = shown, note
            self.set_classes(look)
            self.refresh()

    def render(self) -> Content:
        if self._verdict is None:
            return Content(f"we say {self._guess}" if self._guess else "?")
        text = label(self._judged, self._verdict)
        if len(text) > self.size.width:
            text = text.partition(" at ")[0]
        return Content.styled(text, STATES[self._verdict.state])

    def on_click(self) -> None:
        self.post_message(self.Chosen(self._judged))


class RunColumn(Widget):
    """One run's events around the cursor. Side by side, two columns show matching events on one line."""

    class Moved(Message):
        pass

    def __init__(self, progress: LessonProgress, *, reference: bool) -> None:
        super().__init__(id="reference" if reference else "ours")
        self.progress = progress
        self._reference = reference
        self.border_title = "The reference run" if reference else "This run"

    def _window(self) -> range:
        count, height = len(self.progress.lesson_run.rows), self.size.height
        top = max(0, min(self.progress.row - height // 2, count - height))
        return range(top, min(count, top + height))

    def render(self) -> Content:
        lesson_run = self.progress.lesson_run
        judge = lesson_run.reference if self._reference else lesson_run.judge
        return lines(self._line(judge, index) for index in self._window()) if judge else Content()

    def _line(self, judge: Judge, index: int) -> Content:
        row, cursor, width = self.progress.lesson_run.rows[index], self.progress.row, self.size.width
        event = judge.record.event(row.reference if self._reference else row.seq)
        if event is None:
            return Content.styled("·", MUTED)
        operation = event.operation.ljust(15 if width >= _ROOM_FOR_OPERATIONS else 10)
        parts = [operation, subject(event, judge.record.workspace)]
        if width >= _ROOM_FOR_PROGRAMS:
            parts.insert(0, printable(event.program).ljust(9))
        # Hide the rulings of events after the cursor, which would give the next scene away.
        state = _fault(judge, event) if index <= cursor else None
        if not self._reference:
            number = str(event.seq).rjust(len(str(len(judge.record.events))))
            parts.insert(0, f"{'▶' if index == cursor else ' '}{number} {state.symbol if state else ' '}")
        line = Content(" ".join(parts)).truncate(width, ellipsis=True, pad=True)
        style = STATES[state] if state else MUTED if index > cursor else ""
        return line.stylize(f"{style} bold on $primary 25%" if index == cursor else style)

    def on_click(self, event: events.Click) -> None:
        offset, window, rows = event.get_content_offset(self), self._window(), self.progress.lesson_run.rows
        if offset is not None and offset.y < len(window) and rows[window[offset.y]].seq:
            self.progress.row = window[offset.y]
            self.post_message(self.Moved())

    def on_mouse_scroll_down(self) -> None:
        self.progress.step(1)
        self.post_message(self.Moved())

    def on_mouse_scroll_up(self) -> None:
        self.progress.step(-1)
        self.post_message(self.Moved())


def _fault(judge: Judge, event: Event) -> VerdictState | None:
    if not judge.ruling(event).permitted:
        return VerdictState.REJECTED
    unparsed = event.operation is Operation.SERVICE_REQUEST and event.extra.reason
    return VerdictState.INVALID if unparsed or event.operation is Operation.GAP else None
