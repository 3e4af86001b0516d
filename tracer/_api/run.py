"""A run: one sandbox, one record, and any number of steps."""

import errno
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from types import TracebackType
from typing import TYPE_CHECKING, Self

from msgspec.structs import asdict

from tracewake.records import open_record
from tracewake.records._support import data_dir
from tracewake.records._support.text import size
from tracewake.tracer._api.console import CallerConsole
from tracewake.tracer._api.early_review import EarlyReview
from tracewake.tracer._api.step_executor import OutputCallback, StepExecutor
from tracewake.tracer._api.workspace_export import WorkspaceExport
from tracewake.tracer._config.options import PathLike, RunOptions
from tracewake.tracer._docker.connector import connect_observer
from tracewake.tracer._errors import CommandError, FileError, RunError
from tracewake.tracer._ipc import messages
from tracewake.tracer._recorder.local_session import LocalSession, RecorderContext
from tracewake.tracer._recorder.resolve_options import ResolvedOptions, resolve_options
from tracewake.tracer._recorder.session import Session, SessionCallbacks

if TYPE_CHECKING:
    from tracewake.policy import Review
    from tracewake.tracer._api.denial_lines import DenialLines


@dataclass(frozen=True)
class StepResult:
    """A command's exit status and output. The candidate controls them, so they are not evidence."""

    step: int
    exit_code: int
    """As a shell reports it: 128 plus the number of a fatal signal."""
    stdout: bytes
    stderr: bytes
    timed_out: bool


class Run:
    """A sandbox and its record, open until `close`. Use it from one thread; only `abort` is thread-safe.

    with Run(RunOptions(workspace="project")) as run:
        run.exec(["make"])
    print(run.close().accepted, run.path)
    """

    def __init__(self, options: RunOptions | None = None, *, _console: CallerConsole | None = None) -> None:
        self._options = options or RunOptions()
        self._resolved = self._resolve_options(_console.command if _console else ())
        self.export_error: str | None = None
        """After `close`: why the workspace was not exported, if it was not."""
        self._console = _console
        self._review: Review | None = None
        self._early_review: EarlyReview | None = None
        with ExitStack() as undo:
            self._export = WorkspaceExport(self._resolved.export)
            undo.callback(self._export.discard)
            data_dir.make_home()
            show_output = _console.show if _console else None
            self._executor = StepExecutor(self._open_session, self._environment, show_output)
            undo.callback(self._executor.session.discard)
            self._undo = undo.pop_all()
        self.path = self._executor.session.path
        """The record's directory, which can be opened and watched while the record grows."""
        data_dir.remember_latest(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        if kind is not None:
            self.abort(f"the program that drove the run was stopped by {kind.__name__}")
        self.close()

    def exec(
        self,
        command: Sequence[str | bytes],
        *,
        input: bytes = b"",
        cwd: PathLike = ".",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> StepResult:
        """Run one command as a traced step, and wait for it. What it leaves running stays traced.

        After `timeout` seconds the step's processes are killed. The evidence stays valid.
        """
        if len(input) > messages.MAX_FILE_BYTES:
            raise CommandError(f"the input is past the limit of {size(messages.MAX_FILE_BYTES)}")
        if timeout is not None and not (math.isfinite(timeout) and timeout > 0):
            raise CommandError(f"timeout must be a positive number, not {timeout}")
        step = self._executor.build_command(
            command, env or {}, directory=os.fsencode(cwd), input=input, timeout=timeout
        )
        ended = self._take_step(step)
        return StepResult(ended.step, ended.exit_code, *ended.output, ended.timed_out)

    def read_file(self, path: PathLike | bytes) -> bytes:
        """Read a file in the sandbox as a traced step, with the candidate's rights and under its policy.

        A relative path is under the workspace. Raises FileError.
        """
        name = _file_name(path)
        return self._take_step(messages.ReadFile(self._executor.next_number(), name)).data

    def write_file(self, path: PathLike | bytes, content: bytes | str) -> None:
        """Create or replace a file and its missing parent directories, as a traced step. Text is UTF-8."""
        name, data = _file_name(path), content.encode() if isinstance(content, str) else content
        if len(data) > messages.MAX_FILE_BYTES:
            raise FileError(f"the content is past the limit of {size(messages.MAX_FILE_BYTES)}", errno.EFBIG)
        self._take_step(messages.WriteFile(self._executor.next_number(), name, data))

    def abort(self, reason: str) -> None:
        """Kill the candidate and make the evidence invalid. `reason` is stored in the record."""
        self._executor.session.abort(reason)

    def close(self) -> "Review":
        """Kill what is still running, finish the record and judge it. A second call returns the same."""
        if self._review is None:
            self.export_error = self._export.close(self._executor.finish(wait_all=self._options.wait_all))
            self._review = self._early_review.finish() if self._early_review else self._review_record()
        return self._review

    def _review_record(self) -> "Review":
        from tracewake.policy import review

        return review(open_record(self.path), self._resolved.policy)

    @contextmanager
    def _reviewing_early(self, also_load: Sequence[str]) -> Iterator[EarlyReview]:
        self._early_review = EarlyReview(self._executor.session, self._resolved.policy, also_load)
        try:
            yield self._early_review
        finally:
            self._early_review.stop()

    def _resolve_options(self, command: Sequence[str]) -> ResolvedOptions:
        return resolve_options(self._options, command)

    def _environment(self) -> dict[str, str]:
        return (self._console.environment() if self._console else {}) | dict(self._options.env)

    def _open_session(self, on_output: OutputCallback) -> Session:
        resolved = self._resolved
        callbacks = SessionCallbacks(on_output, self._export.take, self._options.progress, self._on_blocked)
        if self._options.daemon is not None:
            from tracewake.tracer._daemon.remote_session import RemoteSession

            return RemoteSession(self._options.daemon, resolved, callbacks)
        run_id = data_dir.new_run_id()
        out = resolved.out or data_dir.default_record_path(run_id)
        shares_input = self._console is not None and self._console.shares_input
        context = RecorderContext(run_id, out, resolved.sandbox, resolved.tree_messages(), shares_input)
        return LocalSession(resolved.spec, context, callbacks, connect_observer)

    def _on_blocked(self, blocked: messages.CallBlocked) -> None:
        self._denial_lines.take(blocked)

    @cached_property
    def _denial_lines(self) -> "DenialLines":
        from tracewake.tracer._api.denial_lines import DenialLines

        progress = self._options.progress
        show = partial(self._console.notify, progress) if self._console else lambda line, _: progress(line)
        return DenialLines(self.path, self._resolved.policy, show)

    def _exec_on_console(self, on_submitted: Callable[[], None]) -> None:
        """Run the command on the caller's own standard streams. If it never starts, no record is left."""
        console, workspace, mode = self._console, self._resolved.workspace, self._resolved.sandbox.mode
        assert console is not None
        input_file, is_writable = console.input_file()
        if input_file and input_file.is_relative_to(workspace) and not mode.is_host:
            input_file = os.fsdecode(self._resolved.spec.workdir) / input_file.relative_to(workspace)
        step = self._executor.build_command(
            console.command,
            {},
            input=None,
            input_file=input_file and bytes(input_file),
            input_is_writable=is_writable,
            merge_output=console.merged,
            terminal=console.terminal(),
        )
        try:
            ended = console.run_step(
                self._executor, step, forwards_stdin=mode.copies_files, on_submitted=on_submitted
            )
            _raise_if_failed(step, ended)
        except RunError as error:
            events = (record := open_record(self.path)).events
            if isinstance(error, CommandError) and any(event.extra.blocked for event in events):
                self._options.progress(str(error))  # The blocked exec is a violation, so its record stays.
            elif (mode.is_host or record.steps()) and not isinstance(error, CommandError):
                pass  # The command may have run, and the observer may have died before it sent any event.
            elif not any(event.pid for event in events if event.extra.argv):
                self._undo.close()
                raise
        else:
            # In host mode Ctrl-C is the usual way to quit an agent, so the evidence stays valid.
            if console.was_interrupted(ended.exit_code) and not mode.is_host:
                self.abort("the run was interrupted with Ctrl-C")

    def _grade(self, script: str) -> None:
        """Run a shell command as the scoring step, with no input. It does not run if the run was aborted."""
        is_merged = self._console is not None and self._console.merged
        step = self._executor.build_command(["/bin/sh", "-c", script], {}, merge_output=is_merged)
        with suppress(RunError):  # The review says why the run ended.
            self._executor.wait(self._executor.submit(messages.GradeCommand(**asdict(step))))

    def _take_step(self, step: messages.StepCommand) -> messages.StepEnded:
        try:
            ended = self._executor.wait(self._executor.submit(step))
        except RunError:
            raise
        except BaseException as error:
            # The caller may catch the exception and go on, while the step runs with nobody waiting for it.
            self.abort(f"step {step.step} was interrupted by {type(error).__name__}")
            self.close()
            raise
        _raise_if_failed(step, ended)
        return ended


def _raise_if_failed(step: messages.StepCommand, ended: messages.StepEnded) -> None:
    if ended.failure is None:
        return
    if isinstance(step, messages.ExecCommand):
        raise CommandError(ended.failure)
    raise FileError(ended.failure, ended.errno)


def _file_name(path: PathLike | bytes) -> bytes:
    if len(name := os.fsencode(path)) > 4096:
        raise FileError("the path is longer than 4,096 bytes", errno.ENAMETOOLONG)
    return name
