"""A run: one sandbox, one record, and any number of steps."""

import errno
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from tracewake.policy import Review, review
from tracewake.records import open_record
from tracewake.records._format.model import OutputChunk
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support import data_dir
from tracewake.records._support.text import size
from tracewake.tracer._api.console import CallerConsole
from tracewake.tracer._api.workspace_export import WorkspaceExport
from tracewake.tracer._config.options import PathLike, RunOptions
from tracewake.tracer._config.sandbox_paths import WORKSPACE
from tracewake.tracer._errors import CommandError, FileError, RunError
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._recorder.local_session import LocalSession, RecorderContext
from tracewake.tracer._recorder.resolve_options import make_plan
from tracewake.tracer._recorder.session import Session, SessionCallbacks

_MAX_WORD_BYTES = 8 << 20
"""The kernel's own limit is lower."""


@dataclass(frozen=True)
class StepResult:
    """What the candidate said. None of it is evidence."""

    step: int
    exit_code: int
    """As a shell reports it: 128 plus the number of a fatal signal."""
    stdout: bytes
    stderr: bytes
    timed_out: bool


class Run:
    """Opens the sandbox and the record. Use it from one thread; only `abort` is safe from any.

    with Run(RunOptions(workspace="project")) as run:
        run.exec(["make"])
    print(run.close().accepted, run.path)
    """

    def __init__(self, options: RunOptions | None = None, *, _console: CallerConsole | None = None) -> None:
        self._options = options or RunOptions()
        self._plan = plan = make_plan(self._options, _console.command if _console else ())
        self.export_error: str | None = None
        """After `close`: why the workspace was not exported, if it was not."""
        self._console = _console
        self._steps = 0
        self._sink: Callable[[OutputChunk], None] | None = None
        self._last: protocol.RunFinished | protocol.ObserverFailed | None = None
        self._review: Review | None = None
        with ExitStack() as undo:
            self._export = WorkspaceExport(plan.export)
            undo.callback(self._export.discard)
            data_dir.make_home()
            self._session = self._open_session()
            undo.callback(self._session.discard)
            self._undo = undo.pop_all()
        self.path = self._session.path
        """The record. It can be opened and watched while it grows."""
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
        if len(input) > protocol.MAX_FILE_BYTES:
            raise CommandError(f"the input is past the limit of {size(protocol.MAX_FILE_BYTES)}")
        if timeout is not None and not (math.isfinite(timeout) and timeout > 0):
            raise CommandError(f"timeout must be a positive number, not {timeout}")
        order = self._order(command, env or {}, directory=os.fsencode(cwd), input=input, timeout=timeout)
        captured = {1: bytearray(), 2: bytearray()}

        def capture(output: OutputChunk) -> None:
            if output.step == order.step:
                captured[output.descriptor] += output.data

        ended = self._take_step(order, capture)
        return StepResult(
            order.step, ended.exit_code, bytes(captured[1]), bytes(captured[2]), ended.timed_out
        )

    def read_file(self, path: PathLike | bytes) -> bytes:
        """Read a file in the sandbox as a traced step, with the candidate's rights and under its policy.

        A relative path is under the workspace. Raises FileError.
        """
        name = _file_name(path)
        return self._take_step(protocol.ReadFile(self._next_step(), name)).data

    def write_file(self, path: PathLike | bytes, content: bytes | str) -> None:
        """Create or replace a file, and make its missing folders, as `read_file` reads. Text is UTF-8."""
        name, data = _file_name(path), content.encode() if isinstance(content, str) else content
        if len(data) > protocol.MAX_FILE_BYTES:
            raise FileError(f"the content is past the limit of {size(protocol.MAX_FILE_BYTES)}", errno.EFBIG)
        self._take_step(protocol.WriteFile(self._next_step(), name, data))

    def abort(self, reason: str) -> None:
        """Kill the candidate and make the evidence invalid, for this reason."""
        self._session.abort(reason)

    def close(self) -> Review:
        """End what is still running, finish the record and judge it. It can be called again."""
        if self._review is None:
            self._session.send(protocol.FinishRun(self._options.wait_all))
            while self._last is None:
                self._next_notice()
            self._session.close()
            self.export_error = self._export.close(self._last)
            self._review = review(open_record(self.path), self._plan.policy)
        return self._review

    @property
    def _writer(self) -> RecordWriter:
        if not isinstance(self._session, LocalSession):
            raise RunError("a daemon alone writes the records of its runs")
        return self._session.writer

    def _open_session(self) -> Session:
        plan, hooks = self._plan, SessionCallbacks(self._on_output, self._export.take, self._options.progress)
        if self._options.daemon is not None:
            from tracewake.tracer._daemon.remote_session import RemoteSession

            return RemoteSession(self._options.daemon, plan, hooks)
        run_id = data_dir.new_run_id()
        out = plan.out or data_dir.default_record_path(run_id)
        shares_input = self._console is not None and self._console.shares_input
        return LocalSession(
            plan.spec, RecorderContext(run_id, out, plan.sandbox, plan.tree_messages(), shares_input), hooks
        )

    def _exec_on_console(self) -> None:
        """Run the command on the caller's own standard streams. If it never starts, no record is left."""
        console = self._console
        assert console is not None
        input_file, is_writable = console.input_file()
        if input_file and input_file.is_relative_to(self._plan.workspace) and not self._plan.sandbox.in_place:
            input_file = WORKSPACE / input_file.relative_to(self._plan.workspace)
        order = self._order(
            console.command,
            {},
            input=None,
            input_file=input_file and bytes(input_file),
            input_is_writable=is_writable,
            merge_output=console.merged,
            terminal=console.terminal(),
        )
        try:
            self._sink = console.show
            with console.attached(self._session.send, order, far=self._plan.sandbox.workspace is None):
                ended = self._wait_for(order)
        except RunError:
            if not any(event.pid for event in open_record(self.path).events if event.extra.argv):
                self._undo.close()
                raise
        else:
            # In place, Ctrl-C is how a person leaves an agent, and all that it did was seen.
            if console.was_interrupted(ended.exit_code) and not self._plan.sandbox.in_place:
                self.abort("the run was interrupted with Ctrl-C")

    def _order(
        self, command: Sequence[str | bytes], env: Mapping[str, str], **fields: object
    ) -> protocol.ExecCommand:
        if isinstance(command, str | bytes) or not command:
            raise CommandError('a command is a list of words, as in ["sh", "-c", "echo hello"]')
        variables = (
            (self._console.environment() if self._console else {}) | dict(self._options.env) | dict(env)
        )
        argv = tuple(map(os.fsencode, command))
        environment = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        if sum(map(len, (*argv, *environment, *environment.values()))) > _MAX_WORD_BYTES:
            raise CommandError(f"the command and its variables are past the limit of {size(_MAX_WORD_BYTES)}")
        return protocol.ExecCommand(step=self._next_step(), argv=argv, environment=environment, **fields)  # type: ignore[arg-type]

    def _next_step(self) -> int:
        self._steps += 1
        return self._steps

    def _take_step(
        self, order: protocol.StepCommand, sink: Callable[[OutputChunk], None] | None = None
    ) -> protocol.StepEnded:
        self._sink = sink
        try:
            self._session.send(order)
            return self._wait_for(order)
        except RunError:
            raise
        except BaseException as error:
            # The caller may catch this and go on, while the step still runs with nobody waiting for it.
            self.abort(f"step {order.step} was interrupted by {type(error).__name__}")
            self.close()
            raise

    def _wait_for(self, order: protocol.StepCommand) -> protocol.StepEnded:
        while self._last is None:
            notice = self._next_notice()
            if isinstance(notice, protocol.JobSuspended) and self._console:
                self._console.suspend()
            elif isinstance(notice, protocol.InputTaken) and self._console:
                self._console.input_taken()
            elif isinstance(notice, protocol.StepEnded) and notice.step == order.step:
                if notice.failure is None:
                    return notice
                if isinstance(order, protocol.ExecCommand):
                    raise CommandError(notice.failure)
                raise FileError(notice.failure, notice.errno)
        reason = self._last.message if isinstance(self._last, protocol.ObserverFailed) else self._last.aborted
        raise RunError(reason or "the run is closed")

    def _next_notice(self) -> protocol.ObserverReply:
        notice = self._session.next_notice()
        if isinstance(notice, protocol.RunFinished | protocol.ObserverFailed):
            self._last = notice
        return notice

    def _on_output(self, output: OutputChunk) -> None:
        if self._sink:
            self._sink(output)


def _file_name(path: PathLike | bytes) -> bytes:
    if len(name := os.fsencode(path)) > 4096:
        raise FileError("the path is longer than 4,096 bytes", errno.ENAMETOOLONG)
    return name
