"""A one-line text prompt, drawn in place of the footer.

The prompt is not a widget and takes no focus. Mounting and removing Textual's `Input` lays out and
repaints the whole screen twice, which takes several times as long as the jump that was asked for.
"""

from collections.abc import Callable

from textual.content import Content

from tracewake.records._support.text import printable
from tracewake.tui._widgets import styles

MAX_LENGTH = 10_000


class InputPrompt:
    def __init__(self, label: str, hint: str, accept: Callable[[str], None], value: str = "") -> None:
        """If `accept` raises a TracewakeError, the prompt stays open."""
        self.accept = accept
        self._label, self._hint = label, hint
        self._before, self._after = value, ""

    @property
    def value(self) -> str:
        return self._before + self._after

    def insert(self, text: str) -> None:
        self._before += printable(" ".join(text[: MAX_LENGTH - len(self.value)].splitlines()))

    def edit(self, key: str) -> None:
        """Apply one of the usual line-editing keys of a shell."""
        before, after = self._before, self._after
        word = before[: before.rstrip().rfind(" ") + 1]
        edits = {
            ("backspace", "ctrl+h"): (before[:-1], after),
            ("delete", "ctrl+d"): (before, after[1:]),
            ("left", "ctrl+b"): (before[:-1], before[-1:] + after),
            ("right", "ctrl+f"): (before + after[:1], after[1:]),
            ("home", "ctrl+a"): ("", before + after),
            ("end", "ctrl+e"): (before + after, ""),
            ("ctrl+u",): ("", after),
            ("ctrl+k",): (before, ""),
            ("ctrl+w",): (word, after),
        }
        self._before, self._after = next((it for keys, it in edits.items() if key in keys), (before, after))

    def line(self, width: int) -> Content:
        room = max(width - len(self._label) - 3, 1)
        label = (f"{self._label} ", f"bold {styles.ACCENT}")
        cursor = (self._after[:1] or " ", "reverse")
        hint = styles.line("" if self.value else self._hint, styles.MUTED)
        return Content.assemble(label, styles.tail(self._before, room), cursor, self._after[1:width], hint)
