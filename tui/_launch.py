"""What `tracewake replay` and `tracewake watch` do."""

import os
import shlex
from contextlib import suppress

from tracewake.records import Record, open_record
from tracewake.records._home import find_run
from tracewake.records._text import printable
from tracewake.tui._app import require_terminal, show
from tracewake.tui._screens.compare import CompareScreen
from tracewake.tui._screens.live import LiveScreen
from tracewake.tui._screens.replay import ReplayScreen

_INSTEAD = "tracewake review, or tracewake events"
_NICENESS = 5


def screen_for(record: Record) -> ReplayScreen:
    return LiveScreen(record) if record.growing else ReplayScreen(record)


def replay(name: str, other: str | None) -> None:
    record = open_record(find_run(name))
    second = None if other is None else open_record(find_run(other))
    require_terminal(_INSTEAD)
    show(screen_for(record) if second is None else CompareScreen(record, second))


def watch(name: str | None) -> str | None:
    """Gives what the user should know after closing the viewer, if the run is still there."""
    record = open_record(find_run(name))
    require_terminal(_INSTEAD)
    with suppress(OSError, AttributeError):
        os.nice(_NICENESS)  # On a busy machine the run comes first.
    screen = LiveScreen(record)
    show(screen)
    if not open_record(record.path).growing:
        return None
    return (
        f"the run has not ended; to see it again: tracewake watch {printable(shlex.quote(str(record.path)))}"
    )
