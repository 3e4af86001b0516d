"""Small screens that ask one thing."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from tracewake.records import TracewakeError
from tracewake.tui._widgets import look


class Prompt(ModalScreen[None]):
    """One line of text, at the bottom. If `accept` raises, the prompt stays open and says why."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "cancel")]

    def __init__(self, label: str, hint: str, accept: Callable[[str], None], value: str = "") -> None:
        super().__init__()
        self._label, self._hint, self._accept, self._value = label, hint, accept, value

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(look.line(self._hint, look.MUTED), id="hint")
            with Horizontal():
                yield Static(look.line(self._label, f"bold {look.ACCENT}"), id="label")
                yield Input(self._value, compact=True)

    def on_mount(self) -> None:
        self.set_focus(self.query_one(Input))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self._accept(event.value)
        except TracewakeError as error:
            self.query_one("#hint", Static).update(look.line(f"! {error}", f"bold {look.BAD}"))
        else:
            self.dismiss()


class Choice(ModalScreen[str | None]):
    """A question with a key for each answer. Escape gives None."""

    def __init__(self, question: str, answers: Mapping[str, str]) -> None:
        super().__init__()
        self._question, self._answers = question, {**answers, "esc": "go back"}

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(look.line(self._question, "bold"), id="question")
            for key, answer in self._answers.items():
                text = Content.assemble((f"{key:>4}  ", f"bold {look.ACCENT}"), look.line(answer))
                yield Static(text, name=key, classes="answer")

    def on_key(self, event: events.Key) -> None:
        event.stop()
        self._answer("esc" if event.key == "escape" else event.key)

    def on_click(self, event: events.Click) -> None:
        self._answer(event.widget.name if event.widget else None)

    def _answer(self, key: str | None) -> None:
        if key in self._answers and self.is_active:
            self.dismiss(None if key == "esc" else key)
