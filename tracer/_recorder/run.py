"""A run: one sandbox, one record, and any number of steps."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from tracewake.policy import Review, review
from tracewake.records import _home, open_record
from tracewake.records._model import Output
from tracewake.records._writer import RecordWriter
from tracewake.tracer import _protocol as protocol
from tracewake.tracer._recorder.console import Console
from tracewake.tracer._recorder.control import ControlServer
from tracewake.tracer._recorder.errors import CommandError, RunError
from tracewake.tracer._recorder.intake import Intake, Notice
from tracewake.tracer._recorder.link import Link
from tracewake.tracer._recorder.options import RunOptions
from tracewake.tracer._recorder.plan import make_plan

MAX_INPUT_BYTES = 128 << 20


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

    def __init__(self, options: RunOptions | None = None, *, _console: Console | None = None) -> None:
        self._options = options or RunOptions()
        self._plan = plan = make_plan(self._options)
        self.path = plan.out
        """The record. It can be opened and watched while it grows."""
        self.export_error: str | None = None
        self._console = _console
        self._steps = 0
        self._sink: Callable[[Output], None] | None = None
        self._last: protocol.Done | protocol.Failed | None = None
        self._review: Review | None = None
        with ExitStack() as undo:
            self._writer = RecordWriter(plan.out, plan.header, plan.policy.source)
            undo.callback(self._writer.discard)
            self._make_export_folder(undo)
            self._link = Link(share_input=_console is not None and _console.shares_input)
            self._intake = Intake(self._link, self._writer, plan.header.limits.record_bytes, self._on_output)
            undo.callback(self._stop_at_once)
            self._control = ControlServer(
                plan.header.run_id, lambda it: self._link.send(protocol.Control(it))
            )
            undo.callback(self._control.close)
            _home.make_home()
            self._link.send(plan.start)
            if isinstance(notice := self._next_notice(), protocol.Failed):
                raise RunError(notice.message)
            self._undo = undo.pop_all()
        _home.remember_latest(self.path)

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
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> StepResult:
        """Run one command as a traced step, and wait for it. What it leaves running stays traced.

        After `timeout` seconds the step's processes are killed. The evidence stays valid.
        """
        if len(input) > MAX_INPUT_BYTES:
            raise CommandError(f"the input is past the limit of {MAX_INPUT_BYTES:,} bytes")
        order = self._order(command, env or {}, directory=os.fsencode(cwd), input=input, timeout=timeout)
        captured = {1: bytearray(), 2: bytearray()}

        def capture(output: Output) -> None:
            if output.step == order.step:
                captured[output.descriptor] += output.data

        ended = self._take_step(order, capture)
        return StepResult(
            order.step, ended.exit_code, bytes(captured[1]), bytes(captured[2]), ended.timed_out
        )

    def abort(self, reason: str) -> None:
        """Kill the candidate and make the evidence invalid, for this reason."""
        self._intake.abort(reason)

    def close(self) -> Review:
        """End what is still running, finish the record and judge it. It can be called again."""
        if self._review is None:
            self._link.send(protocol.Finish(self._options.wait_all))
            while self._last is None:
                self._next_notice()
            self._control.close()
            if self._plan.export is not None:
                self.export_error = (
                    self._last.export_error if isinstance(self._last, protocol.Done) else self._last.message
                )
            self._review = review(open_record(self.path), self._plan.policy)
        return self._review

    def _exec_on_console(self, command: Sequence[str]) -> None:
        """Run a command on the caller's own standard streams. If it never starts, no record is left."""
        console = self._console
        assert console is not None
        order = self._order(command, {}, input=None, merge_output=console.merged, terminal=console.terminal())
        try:
            with console.attached(self._link.send):
                ended = self._take_step(order, console.show)
        except RunError:
            if not any(event.pid for event in open_record(self.path).events if event.extra.argv):
                self._undo.close()
                raise
        else:
            if console.was_interrupted(ended.exit_code):
                self.abort("the run was interrupted with Ctrl-C")

    def _order(
        self, command: Sequence[str | bytes], env: Mapping[str, str], **fields: object
    ) -> protocol.Exec:
        if isinstance(command, str | bytes) or not command:
            raise CommandError('a command is a list of words, as in ["sh", "-c", "echo hello"]')
        environment = (
            (self._console.environment() if self._console else {}) | self._plan.environment | dict(env)
        )
        self._steps += 1
        return protocol.Exec(
            step=self._steps,
            argv=tuple(map(os.fsencode, command)),
            environment={os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            **fields,  # type: ignore[arg-type]
        )

    def _take_step(self, order: protocol.Exec, sink: Callable[[Output], None]) -> protocol.StepEnded:
        self._sink = sink
        self._link.send(order)
        while self._last is None:
            notice = self._next_notice()
            if isinstance(notice, protocol.Suspended) and self._console:
                self._console.suspend()
            elif isinstance(notice, protocol.StepEnded) and notice.step == order.step:
                if notice.failure:
                    raise CommandError(notice.failure)
                return notice
        raise RunError(self._last.message if isinstance(self._last, protocol.Failed) else "the run is closed")

    def _next_notice(self) -> Notice:
        notice = self._intake.notices.get()
        if isinstance(notice, protocol.Done | protocol.Failed):
            self._last = notice
        return notice

    def _on_output(self, output: Output) -> None:
        if self._sink:
            self._sink(output)

    def _make_export_folder(self, undo: ExitStack) -> None:
        export = self._plan.export
        if export is not None and not export.exists():
            try:
                export.mkdir(parents=True)
            except OSError as error:
                raise RunError(f"cannot export to {export}: {error.strerror}") from error
            undo.callback(export.rmdir)

    def _stop_at_once(self) -> None:
        self._link.kill()
        while self._last is None:
            self._next_notice()
