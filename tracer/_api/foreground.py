"""`tracewake run`: one command, on the caller's own standard streams and under the caller's signals."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracewake.records import open_record
from tracewake.tracer._api.console import CallerConsole
from tracewake.tracer._api.run import Run
from tracewake.tracer._config.options import RunOptions, mode_of
from tracewake.tracer._errors import CommandError

_ENDING_SIGNALS = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}


def run_in_foreground(
    options: RunOptions,
    command: Sequence[str],
    *,
    grade: str | None = None,
    stdout: int | None = 1,
    on_start: Callable[[Run], None] = lambda run: None,
    also_load: Sequence[str] = (),
) -> Run:
    """Run `command` and return the closed run. Main thread only.

    `grade` is a shell command that scores the work afterwards. For `stdout`, see `CallerConsole`, and for
    `also_load`, `EarlyReview`.
    """
    _warn_if_home_is_copied(options)
    console = CallerConsole(command, stdout)
    run = Run(options, _console=console)
    with _aborting_on_signals(run), run._reviewing_early(also_load) as early_review:
        on_start(run)
        try:
            run._exec_on_console(early_review.start)
        except CommandError as error:
            if mode_of(options).is_host:
                raise
            from tracewake.tracer._project.hints import after_failed_start

            raise CommandError(f"{error}{after_failed_start(command[0], options)}") from error
        if grade is not None:
            run._grade(grade)
        run.close()
    if console.mid_line and stdout is not None:
        with suppress(OSError):
            os.write(stdout, b"\n")
    if run.close().exit_code and not mode_of(options).is_host:
        from tracewake.tracer._project.hints import after_failure

        for hint in after_failure(open_record(run.path), options):
            options.progress(hint)
    return run


def _warn_if_home_is_copied(options: RunOptions) -> None:
    workspace, home = (Path(os.path.realpath(it)) for it in (options.workspace, os.path.expanduser("~")))
    if not mode_of(options).is_host and home.is_relative_to(workspace):
        problem = "the workspace holds your home, so the command gets a copy of your credentials too"
        options.progress(f"{problem}; run it in a project's folder, or name one with --workspace")


@contextmanager
def _aborting_on_signals(run: Run) -> Iterator[None]:
    def abort(number: int, _: object) -> None:
        run.abort(f"the run was interrupted with {_ENDING_SIGNALS[signal.Signals(number)]}")
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process without closing the record.

    with ExitStack() as stack:
        for number in _ENDING_SIGNALS:
            # Leave SIGHUP ignored under nohup.
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, abort))
        yield
