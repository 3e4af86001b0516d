"""A progress bar on a terminal, and a line for each attempt that ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from tracewake.evals._cohort.attempts import ProgressListener
from tracewake.evals._cohort.describe import attempt_line
from tracewake.evals._cohort.ledger import Ledger
from tracewake.evals._cohort.outcome import AttemptOutcome


@contextmanager
def progress_bar() -> Iterator[ProgressListener]:
    console = Console(stderr=True)
    columns = ("Attempts", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    hidden = not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden, refresh_per_second=2) as bar:
        task = bar.add_task("", total=None)

        def show(ledger: Ledger, outcome: AttemptOutcome | None) -> None:
            ended, total = len(ledger.ended), len(ledger.plan.attempts)
            bar.update(task, total=total, completed=ended)
            if outcome:
                console.out(f"[{ended}/{total}] {attempt_line(outcome)}", highlight=False)

        yield show
