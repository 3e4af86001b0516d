"""`tracewake run`: one command, on the caller's own standard streams and under the caller's signals."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracewake.records import open_record
from tracewake.tracer._api.console import CallerConsole
from tracewake.tracer._api.run import Run
from tracewake.tracer._config.options import RunOptions, mode_of, uses_host_tools
from tracewake.tracer._errors import CommandError

_ENDING_SIGNALS = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}


def run_in_foreground(
    options: RunOptions,
    command: Sequence[str],
    *,
    stdout: int | None = 1,
    on_start: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Run `command` and return the closed run. Main thread only. For `stdout`, see `CallerConsole`."""
    _warn_if_home_is_copied(options)
    console = CallerConsole(command, stdout)
    run = Run(options, _console=console)
    with _aborting_on_signals(run):
        on_start(run)
        try:
            run._exec_on_console()
        except CommandError as error:
            hint = "" if mode_of(options).is_host else _hint(command[0], options)
            raise CommandError(f"{error}{hint}") from error
        run.close()
    if console.mid_line and stdout is not None:
        with suppress(OSError):
            os.write(stdout, b"\n")
    if run.close().exit_code and not mode_of(options).is_host:
        _explain_failure(run, options)
    return run


def _warn_if_home_is_copied(options: RunOptions) -> None:
    workspace, home = (Path(os.path.realpath(it)) for it in (options.workspace, os.path.expanduser("~")))
    if not mode_of(options).is_host and home.is_relative_to(workspace):
        options.progress(
            "the workspace holds your home, so the command gets a copy of your credentials too; "
            "run it in a project's folder, or name one with --workspace"
        )


def _explain_failure(run: Run, options: RunOptions) -> None:
    from tracewake.tracer._project.hints import after_failure

    workspace = Path(os.path.realpath(options.workspace))
    for hint in after_failure(open_record(run.path), workspace, has_host_tools=uses_host_tools(options)):
        options.progress(hint)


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


def _hint(program: str, options: RunOptions) -> str:
    import shutil

    from tracewake.tracer._project.hints import missing_interpreter

    if "/" in program and (
        hint := missing_interpreter(Path(options.workspace, program), uses_host_tools(options))
    ):
        return f". {hint}"
    found = shutil.which(program)
    if found is None or not os.path.isabs(found):
        return ""
    folder = os.path.dirname(found)
    top = os.path.dirname(folder) if os.path.basename(folder) == "bin" else folder
    path = "" if os.path.isabs(program) else " --env PATH"
    return f". It is at {found} outside; bring it in with --mount-ro {top}{path}"
