"""A progress bar on a terminal, and a line for each attempt that ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from tracewake.evals._cohort.attempts import ProgressListener
from tracewake.evals._cohort.describe import attempt_line
from tracewake.evals._cohort.outcome import AttemptOutcome


class _ProgressBar(ProgressListener):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)

    def begin(self, total: int, ended: int) -> None:
        self._progress.update(self._task, total=total, completed=ended)

    def ended(self, outcome: AttemptOutcome) -> None:
        self._progress.advance(self._task)
        (task,) = self._progress.tasks
        line = f"[{task.completed:.0f}/{task.total:.0f}] {attempt_line(outcome)}"
        self._progress.console.out(line, highlight=False)


@contextmanager
def progress_bar() -> Iterator[ProgressListener]:
    console = Console(stderr=True)
    columns = ("Attempts", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2
    ) as it:
        yield _ProgressBar(it)
