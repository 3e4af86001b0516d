"""The entry points of `tracewake replay` and `tracewake watch`."""

import gc
import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tracewake.records import open_record
from tracewake.records._support.data_dir import find_run
from tracewake.records._support.text import printable

_INSTEAD = "tracewake review, or tracewake events"
_NICENESS = 5


def replay(name: str, other: str | None = None) -> None:
    _tune_for_speed()
    from tracewake.records._record.discovery import is_record_folder
    from tracewake.tui._app import require_terminal, show
    from tracewake.tui._screens.base import BaseScreen
    from tracewake.tui._screens.live import screen_for

    path = find_run(name)
    screen: BaseScreen
    if other is not None:
        from tracewake.tui._screens.compare import CompareScreen

        screen = CompareScreen(open_record(path), open_record(find_run(other)))
    elif os.path.isdir(path) and not is_record_folder(path):
        from tracewake.tui._screens.folder import FolderScreen

        screen = FolderScreen(path)
    else:
        screen = screen_for(open_record(path))
    require_terminal(_INSTEAD)
    show(screen)


def replay_log(log: Path) -> Iterable[str]:
    """Show the samples of an Inspect log. Without a terminal, return them as lines to print."""
    _tune_for_speed()
    from tracewake.tui._app import has_terminal, show
    from tracewake.tui._model.samples import as_lines, list_samples
    from tracewake.tui._screens.folder import FolderScreen

    record_list = list_samples(log)
    if not (has_terminal() and sys.stdout.isatty()):
        gc.enable()
        return as_lines(record_list)
    show(FolderScreen(record_list))
    return ()


def watch(name: str | None) -> str | None:
    """Show a live run. If it outlasts the viewer, return a message that says how to get back to it."""
    with suppress(OSError, AttributeError):
        os.nice(_NICENESS)  # On a busy machine, the viewer must not take CPU from the run.
    _tune_for_speed()
    from tracewake.tui._app import require_terminal, show
    from tracewake.tui._screens.live import LiveScreen

    record = open_record(find_run(name))
    require_terminal(_INSTEAD)
    show(screen := LiveScreen(record))
    if not (record.growing and screen.pause_state.is_alive()):
        return None
    state = "is still paused" if screen.pause_state.is_paused() else "goes on"
    return f"the run {state}; to see it again: tracewake watch {printable(shlex.quote(str(record.path)))}"


def _tune_for_speed() -> None:
    """Tune the garbage collector and the frame rate. Textual reads the latter when it is imported."""
    gc.disable()  # Importing makes no garbage. `show` enables the collector again.
    os.environ.setdefault("TEXTUAL_FPS", "120")  # A key's effect shows only at the next frame.
