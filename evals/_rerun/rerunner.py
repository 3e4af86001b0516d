"""Runs one transcript again, and records each call with how it compared."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from tracewake.evals._rerun.environment import RerunEnvironment
from tracewake.evals._rerun.outputs import OutputComparison, compare
from tracewake.evals._rerun.shells import STATE_FOLDER
from tracewake.evals._rerun.steps import CannotRunError, SandboxSteps, ToolFailedError, ToolOutcome
from tracewake.evals._rerun.tools import ToolRunner
from tracewake.evals._rerun.transcript import RerunError, SandboxOperation, Transcript, TranscriptCall
from tracewake.policy._activity.rerun import RERUN_KEY, CallComparison, RerunSource, RerunStatus
from tracewake.records._chain.entries import Observation
from tracewake.records._format.model import HarnessPhase
from tracewake.records._support.text import plural, printable
from tracewake.tracer import Run, RunError
from tracewake.tracer._api.concurrent_run import ConcurrentRun
from tracewake.tracer._api.trajectory import (
    SHELL_TOOLS,
    CallEnd,
    CallStart,
    UserPrompt,
    add_instructions,
    entry_builder,
)

_MAX_LINE = 300


class _CallResult(NamedTuple):
    outcome: ToolOutcome
    comparison: OutputComparison
    reason: str | None = None


def rerun(transcript: Transcript, environment: RerunEnvironment, call_timeout: float) -> Run:
    """Return the closed run. If the sandbox cannot be set up, raise RerunError and leave no record."""
    with environment.open() as run:
        rerunner = _Rerunner(run, transcript, environment, call_timeout)
        try:
            rerunner.set_up()
        except BaseException:
            run.close()
            shutil.rmtree(run.path)
            raise
        with run, suppress(RunError):  # The review says why the run ended.
            rerunner.run_calls()
            rerunner.grade()
    return run


class _Rerunner:
    def __init__(
        self, run: ConcurrentRun, transcript: Transcript, environment: RerunEnvironment, call_timeout: float
    ) -> None:
        self._executor, self._workdir = run.executor, run.workdir.decode(errors="replace")
        self._transcript, self._environment = transcript, environment
        self._steps = SandboxSteps(run, call_timeout)
        self._tools = ToolRunner(self._steps, transcript)
        self._step = 0
        options = environment.options
        self._entries = entry_builder(
            lambda body, call_id: self._executor.append_reported(body, self._step, call_id),
            hash_only=options.hash_only,
            environment=options.env,
        )
        self._agent = {"agent": self._entries.name(transcript.agent)}

    def set_up(self) -> None:
        for operation in self._environment.set_up:
            try:
                outcome = self._steps.repeat(operation, HarnessPhase.SET_UP)
            except (CannotRunError, ToolFailedError) as error:
                raise RerunError(f"cannot set the sandbox up: {printable(str(error))}") from error
            if not outcome.ok and outcome.exit_code != operation.exit_code:
                last = printable(outcome.output.strip().rpartition("\n")[2])
                ending = "timed out" if outcome.timed_out else f"ended with exit status {outcome.exit_code}"
                raise RerunError(f"the set-up {ending}" + f": {last:.300}" * bool(last))
        self._tools.set_up()
        self._executor.start_turn((STATE_FOLDER.encode(),))
        it, name = self._transcript, self._entries.name
        calls = sum(isinstance(entry, TranscriptCall) for entry in it.entries)
        source = RerunSource(
            name(it.file_name), it.sha256, it.format, it.sample and name(it.sample), it.epoch, calls
        )
        self._append(f"a rerun of {source.transcript}", {"source": msgspec.to_builtins(source)})
        self._note(self._environment.notes)
        texts, options = self._environment.instructions, self._environment.options
        add_instructions(
            self._executor.writer, texts, it.agent, hash_only=options.hash_only, environment=options.env
        )

    def run_calls(self) -> None:
        for index, entry in enumerate(self._transcript.entries):
            if isinstance(entry, UserPrompt):
                self._entries.add(entry, SHELL_TOOLS, self._agent, self._workdir)
            else:
                self._run_call(entry, index)

    def grade(self) -> None:
        for number, operation in enumerate(operations := self._environment.scoring):
            try:
                self._grade_step(operation)
            except CannotRunError as error:
                left = plural(len(operations) - number, "step")
                self._note([f"{left} of the grader did not run: {error}"])
                return

    def _grade_step(self, operation: SandboxOperation) -> None:
        with suppress(ToolFailedError):  # A grader may look for a file that the agent did not make.
            outcome = self._steps.repeat(operation, HarnessPhase.SCORING)
            if operation.exit_code not in (None, outcome.exit_code):
                statuses = f"{outcome.exit_code}, and with {operation.exit_code} in the transcript"
                self._note([f"a command of the grader ended with exit status {statuses}"])

    def _run_call(self, call: TranscriptCall, index: int) -> None:
        call_id, self._step = call.id or f"call-{index + 1}", self._executor.next_number()
        start = CallStart(call_id, call.tool, call.arguments, agent_id=call.subagent)
        self._entries.add(start, SHELL_TOOLS, self._agent, self._workdir)
        self._steps.taken = []
        outcome, (status, *lines), reason = self._carry_out(call, index)
        texts = [None, None, reason] if self._environment.options.hash_only else [*lines, reason]
        compared = CallComparison(status, *(it and self._entries.line(it, _MAX_LINE) for it in texts))
        extra = {"steps": self._steps.taken, RERUN_KEY: msgspec.to_builtins(compared)}
        output = "" if outcome.is_file_view else outcome.output  # A forbidden file stays out of the record.
        self._entries.add(CallEnd(call_id, outcome.ok, output, outcome.exit_code), {}, extra, self._workdir)
        self._step = 0

    def _carry_out(self, call: TranscriptCall, index: int) -> _CallResult:
        try:
            outcome = self._tools.run(call, index)
        except ToolFailedError as error:
            outcome = ToolOutcome(str(error), ok=False)
        except CannotRunError as error:
            return _CallResult(ToolOutcome(ok=False), OutputComparison(RerunStatus.NOT_RUN), str(error))
        if outcome is None:
            return _CallResult(ToolOutcome(ok=not call.is_refused), OutputComparison(RerunStatus.NO_EFFECT))
        return _CallResult(outcome, compare(call, outcome))

    def _note(self, notes: Sequence[str]) -> None:
        for note in notes:
            text = self._entries.line(note, 2 * _MAX_LINE)
            self._append(text, {"note": text})

    def _append(self, text: str, facts: dict[str, Any]) -> None:
        self._executor.append_reported(Observation(text, extra={RERUN_KEY: facts}), 0, "")
