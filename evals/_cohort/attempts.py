"""Feeds a cohort's attempts to Inspect as others finish, and logs each start and end in the ledger."""

import asyncio
import shutil
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from inspect_ai import Task, TaskSource
from inspect_ai.log import EvalLog
from inspect_ai.model import Model
from inspect_ai.util import SandboxEnvironmentSpec
from msgspec import structs

from tracewake.evals._cohort import files, inference, layout
from tracewake.evals._cohort.grader.cases import parse_cases
from tracewake.evals._cohort.grader.run import grade
from tracewake.evals._cohort.ledger import AttemptEnded, AttemptStarted, Ledger
from tracewake.evals._cohort.log import InspectLog
from tracewake.evals._cohort.outcome import AttemptOutcome, outcome_of
from tracewake.evals._cohort.plan import PlannedAttempt
from tracewake.evals._cohort.results import check_study
from tracewake.evals._cohort.skills.bundle import AttemptReceipts
from tracewake.evals._cohort.skills.client import Loader, skill_server
from tracewake.evals._cohort.tasks import AttemptSettings
from tracewake.evals._inspect.config import load_config, run_options
from tracewake.evals._scrub import scrubbed
from tracewake.policy import review
from tracewake.records import TracewakeError, open_record
from tracewake.records._chain.dsse import Signer
from tracewake.records._record.recovery import close_interrupted

ProgressListener = Callable[[Ledger, AttemptOutcome | None], None]
"""Called with None when a runner begins, and then with the outcome of each attempt that ends."""


@dataclass(frozen=True)
class AttemptLogger:
    """Stores the result of each attempt that ends, and signs it into the ledger."""

    ledger: Ledger
    signer: Signer
    listener: ProgressListener

    def path(self, attempt: PlannedAttempt, part: str) -> Path:
        return self.ledger.folder / attempt.path(part)

    def conclude(self, attempt: PlannedAttempt, ended: AttemptEnded) -> tuple[AttemptEnded, AttemptOutcome]:
        """Writes the attempt's result and hashes its files. Thread-safe: it does not touch the ledger."""
        cohort, folder = self.ledger.folder, attempt.path("")
        ended = structs.replace(ended, files=files.stored_manifest(cohort, folder))
        outcome = outcome_of(cohort, self.ledger.plan, attempt, ended)
        files.write(self.path(attempt, layout.RESULT), files.stored_json(outcome))
        return structs.replace(ended, files=files.stored_manifest(cohort, folder)), outcome

    def end(self, ended: AttemptEnded, outcome: AttemptOutcome) -> None:
        self.ledger.append(ended, self.signer)
        self.listener(self.ledger, outcome)

    def end_interrupted(self, reason: str) -> None:
        """Ends each unfinished attempt as interrupted, keeping and sealing what it has written."""
        for attempt in self.ledger.plan.attempts:
            if attempt.name in self.ledger.started and attempt.name not in self.ledger.ended:
                for part in (layout.RECORD, layout.GRADING):
                    # A record that cannot be closed stays unsealed, and so is invalid evidence anyway.
                    with suppress(TracewakeError):
                        close_interrupted(self.path(attempt, part), reason, self.signer)
                ended = AttemptEnded(attempt=attempt.name, interrupted=True, error=reason)
                self.end(*self.conclude(attempt, ended))


class AttemptSource(TaskSource):
    """Gives Inspect the next waiting attempt whenever one finishes."""

    def __init__(
        self, logger: AttemptLogger, settings: AttemptSettings, replacements: Mapping[str, str]
    ) -> None:
        self.fatal_error: Exception | None = None
        """The error that stopped further attempts from starting."""
        self._logger, self._settings, self._replacements = logger, settings, replacements
        self._ledger, self._plan = logger.ledger, logger.ledger.plan
        self._waiting = deque(it for it in self._plan.attempts if it.name not in self._ledger.started)
        self._running: dict[str, tuple[PlannedAttempt, Task]] = {}
        self._first: list[Task] = []
        self._load: Loader | None = None
        self._stop = threading.Event()
        self._workspaces = Path()
        """The directory that holds each attempt's final workspace until it is graded."""

    async def run(self, model: Model, scratch: Path, jobs: int) -> None:
        self._workspaces = scratch / "workspaces"
        async with AsyncExitStack() as stack:
            stack.callback(self._stop.set)
            try:
                if any(condition.skills for condition in self._plan.conditions):
                    self._load = await stack.enter_async_context(skill_server(self._ledger.folder))
                for _ in range(min(jobs, len(self._waiting))):
                    self._first += await self._start()
                if self._first:
                    await inference.evaluate(self, model, scratch, jobs)
            except Exception as error:
                self.fatal_error = error

    def initial_tasks(self) -> list[Task]:
        return self._first

    async def task_complete(self, log: EvalLog) -> list[Task]:
        """Stores a finished attempt and returns the next. Errors are saved: Inspect would only log them."""
        try:
            attempt, task = self._running.pop(log.eval.task)
            stored = await inference.stored_log(log, self._replacements)
            inference.redact_samples(stored)
            files.write(self._logger.path(attempt, layout.LOG), msgspec.json.encode(stored))
            if log.status == "cancelled":
                return []
            failed = bool(msgspec.convert(stored, InspectLog).failure)
            self._logger.end(*await asyncio.to_thread(self._conclude, attempt, task, failed))
        except Exception as error:
            self.fatal_error = error
        return await self._start()

    async def _start(self) -> list[Task]:
        """Starts the next attempt. Checks precede the ledger entry, so a failed one uses up no attempt."""
        if self.fatal_error or not self._waiting:
            return []
        attempt, logger = self._waiting.popleft(), self._logger
        condition = self._plan.condition(attempt.condition)
        try:
            loaded = tuple([await self._load(skill) for skill in condition.skills]) if self._load else ()
            check_study(self._ledger.folder, self._plan)
            plan_sha256 = self._ledger.plan_sha256
            receipts = AttemptReceipts(plan_sha256=plan_sha256, attempt=attempt.name, skills=loaded)
            stored, payloads = files.stored_json(receipts), [receipt.payload for receipt in loaded]
            task, record = self._settings.load(condition.task_args), logger.path(attempt, layout.RECORD)
            self._settings.attempt(task, attempt.sample, attempt.seed, record, attempt.name, payloads, stored)
            if self._plan.grader and task.sandbox:
                export = {"export": str(self._workspaces / attempt.name)}
                config = load_config(task.sandbox.config).model_copy(update=export)
                task.sandbox = SandboxEnvironmentSpec(task.sandbox.type, config)
            self._ledger.append(AttemptStarted(attempt.name), logger.signer)
            files.write(logger.path(attempt, layout.RECEIPTS), stored)
        except Exception as error:
            self.fatal_error = error
            return []
        self._running[attempt.name] = attempt, task
        return [task]

    def _conclude(
        self, attempt: PlannedAttempt, task: Task, failed: bool
    ) -> tuple[AttemptEnded, AttemptOutcome]:
        grader, logger, problem = self._plan.grader, self._logger, ""
        if grader and task.sandbox and not failed:
            try:
                if review(record := open_record(logger.path(attempt, layout.RECORD))).valid:
                    cases = parse_cases(files.read(self._ledger.folder, grader.cases), grader)
                    config, out = load_config(task.sandbox.config), logger.path(attempt, layout.GRADING)
                    options = run_options(config, "", out, f"{attempt.name}, graded")
                    grade(record, grader, cases, options, self._stop)
            except (TracewakeError, OSError) as error:
                problem = scrubbed(f"the grader failed: {error}", self._replacements)
        shutil.rmtree(self._workspaces / attempt.name, ignore_errors=True)
        return logger.conclude(attempt, AttemptEnded(attempt=attempt.name, error=problem))
