"""The list of lessons."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList, Static

from tracewake.controls._lessons.document import Lesson, LessonError
from tracewake.tui._screens.base import BaseScreen
from tracewake.tui._teach.lesson_events import LessonEvents
from tracewake.tui._teach.panels import prose
from tracewake.tui._teach.screen import LessonScreen, TraceControl
from tracewake.tui._widgets.styles import MUTED


class LessonList(OptionList):
    HELP_TITLE = "Choosing a lesson"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "select", "play", tooltip="Play this lesson"),
        Binding("space,l,right", "select", "play", show=False, tooltip="Play this lesson"),
        Binding("j", "cursor_down", "choose", key_display="j/k", tooltip="The next lesson"),
        Binding("k", "cursor_up", "up", show=False, tooltip="The lesson before"),
    ]


class ListScreen(BaseScreen):
    CSS_PATH = "lessons.tcss"

    def __init__(self, lessons: Sequence[Lesson], trace: TraceControl) -> None:
        super().__init__()
        self._lessons = lessons
        self._trace = trace

    def compose(self) -> ComposeResult:
        hint = "  Predict the verdict, then see what happened."
        yield Static(Content.assemble(("Lessons", "bold"), (hint, MUTED)), id="heading")
        yield LessonList(*(_row(number, lesson) for number, lesson in enumerate(self._lessons, 1)))
        yield Static(id="about", markup=False)
        yield self.keys

    def on_option_list_option_highlighted(self, message: OptionList.OptionHighlighted) -> None:
        self.query_one("#about", Static).update(prose(self._lessons[message.option_index].intro))

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:
        if not self.is_active:  # A second `enter` may be queued while the first one opens the lesson.
            return
        try:
            self.app.push_screen(LessonScreen(LessonEvents(self._lessons[message.option_index]), self._trace))
        except LessonError as error:
            self.show_error(str(error))


def _row(number: int, lesson: Lesson) -> Content:
    name = lesson.control.name if lesson.control else ""
    return Content.assemble(f"{number:>2}  ", (f"{prose(lesson.title):<32}", "bold"), name)
