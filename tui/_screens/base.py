"""What every whole screen has: a way out, and a way to say something."""

from textual.binding import Binding
from textual.screen import Screen

from tracewake.records._text import printable


def hidden(keys: str, action: str, meaning: str, *, priority: bool = False) -> Binding:
    """A key that is in the help and the palette, and not in the footer."""
    return Binding(keys, action, meaning, show=False, tooltip=meaning, priority=priority)


class BaseScreen(Screen[None]):
    def say(self, message: str, *, trouble: bool = False) -> None:
        self.app.clear_notifications()
        if trouble:
            self.notify(printable(message), severity="error", timeout=8, markup=False)
        else:
            self.notify(printable(message), timeout=2.5, markup=False)

    def action_close(self) -> None:
        # The app's own blank screen lies at the bottom of the stack.
        if len(self.app.screen_stack) > 2:
            self.dismiss()
        else:
            self.app.exit()
