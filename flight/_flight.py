"""`Flight`, which records an agent's steps in the calling process."""

import dataclasses
import os
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tracewake.flight._errors import ConflictError, FlightError
from tracewake.flight._recorder import BaseFlight
from tracewake.flight._step_log import Ending, Opening, Reply, StepLog
from tracewake.flight._steps import Fields, Report, Step, checked, make_report
from tracewake.records._chain.entries import Decision, Declared, Guard, Observation
from tracewake.records._support import data_dir

if TYPE_CHECKING:
    from tracewake.tracer import Run, RunOptions, StepResult


class Flight(BaseFlight):
    """One run of an agent, recorded in this process. `step` and `answer` are safe from several threads.

    with Flight("Buy a mug", out="record") as flight:
        flight.step(decision=Decision("click", "#add"), perform=lambda: page.click("#add"))
    """

    def __init__(
        self,
        task: str = "",
        *,
        out: str | os.PathLike[str] | None = None,
        guards: Sequence[Guard] = (),
        approver: Callable[[Step], bool] | None = None,
        hash_only: bool = False,
        trace: "RunOptions | None" = None,
    ) -> None:
        """`approver` is called for each held step, and must return True to approve it.

        `hash_only` stores no thumbnails. `trace` opens a sandbox for `run`, which needs Linux.
        """
        opening = checked(Opening(task, tuple(guards), hash_only), Opening, "the flight")
        self._approver = approver
        self._run: Run | None = None
        self._running = threading.Lock()
        self._results_by_id: dict[str, StepResult] = {}
        if trace is None:
            self._step_log = StepLog.create(opening, None if out is None else Path(out).absolute())
            data_dir.remember_latest(self._step_log.writer.path)
        elif trace.daemon is not None:
            raise FlightError("a flight cannot trace through a daemon, which alone writes its records")
        else:
            from tracewake import tracer

            options = dataclasses.replace(trace, title=task or trace.title, out=out or trace.out)
            self._run = tracer.Run(options)
            self._step_log = StepLog(self._run._executor.writer, opening)
            self._step_log.redactor.learn(trace.env)
        self.path = self._step_log.writer.path
        """The record's path. The record can be opened and followed while it grows."""

    def run(
        self,
        command: Sequence[str],
        *,
        declares: Declared | Fields | None = None,
        observation: Observation | Fields | None = None,
        screenshot: bytes | None = None,
        decision: Decision | Fields | None = None,
        id: str = "",
        input: bytes = b"",
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> "StepResult":
        """Run a traced command as one step, so that its effects and result are observed.

        Guards see an action of type `run`, with the command line as its target. A retry with the same `id`
        returns the first result, and runs nothing.
        """
        if self._run is None:
            raise FlightError("this flight has no sandbox; open it with trace=RunOptions(workspace=...)")
        if isinstance(command, str) or not command or not all(isinstance(word, str) for word in command):
            raise FlightError('a command is a list of strings, as in ["sh", "-c", "echo hello"]')
        line = os.fsencode(shlex.join(command)).decode(errors="backslashreplace")
        action = {"type": "run", "target": line, "declares": declares}
        report = make_report(id, (observation, decision, action, None), screenshot)
        with self._running:
            self._step_log.redactor.learn(env or {})
            step = self._submit_past_guards(report)
            if step.repeated:
                if step.id not in self._results_by_id:
                    raise ConflictError(f"step {step.number} was tried and gave no result; use a new id")
                return self._results_by_id[step.id]
            self._run._executor.set_next_number(step.number)
            try:
                result = self._run.exec(command, input=input, cwd=cwd, env=env, timeout=timeout)
            except KeyboardInterrupt:
                self._run.abort("the run was interrupted with Ctrl-C")
                raise
            if id:
                self._results_by_id[id] = result
            return result

    def answer(self, number: int, *, approve: bool, by: str = "", reason: str = "") -> Step:
        """Approve or deny a held step. After an approval, send the step again with its id."""
        reply = checked(Reply(approve, reason), Reply, "the answer")
        return self._step_log.answer(number, reply, checked(by, str, "the approver's name"))

    def _submit(self, report: Report) -> Step:
        return self._step_log.submit(report)

    def _await_answer(self, step: Step) -> Step:
        if self._approver is None:
            return step
        approve = self._approver(step) is True
        return self.answer(step.number, approve=approve, by="the flight's approver")

    def _close(self, ending: Ending) -> None:
        self._step_log.close(ending, traced=self._run is not None)
        if self._run is not None:
            self._run.close()
