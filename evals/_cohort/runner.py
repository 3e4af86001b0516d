"""`tracewake cohort run`: checks that nothing has changed, and runs the attempts that never started."""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from tracewake.evals._cohort import files, inference, layout, pinning
from tracewake.evals._cohort.attempts import AttemptLogger, AttemptSource, ProgressListener
from tracewake.evals._cohort.dry_run import DryRunResult, dry_run
from tracewake.evals._cohort.ledger import Ledger, PlanSealed, RunnerEnded, RunnerStarted, read_ledger
from tracewake.evals._cohort.plan import CohortError
from tracewake.evals._cohort.results import CohortResults, read_results
from tracewake.evals._cohort.tasks import AttemptSettings, study_imports
from tracewake.evals._models import explanation
from tracewake.evals._scrub import secrets_in_environment
from tracewake.records._chain.keys import own_signer


def run_cohort(
    folder: Path,
    *,
    jobs: int = 4,
    base_url: str | None = None,
    model_files: Path | None = None,
    listener: ProgressListener = lambda ledger, outcome: None,
) -> CohortResults:
    folder = folder.resolve()
    read_ledger(folder)
    with _exclusive_lock(folder), study_imports(folder):
        results = read_results(folder)
        ledger, signer = results.ledger, own_signer()
        if ledger.model_change:
            raise CohortError(f"the model's files changed while this cohort ran: {ledger.model_change}")
        if not ledger.shortfall:
            return results
        if signer.public_key != ledger.plan.signer:
            raise CohortError("another key sealed this plan; run it with that TRACEWAKE_HOME, or plan anew")
        logger = AttemptLogger(ledger, signer, listener)
        listener(ledger, None)
        local_paths = pinning.load_local_paths(ledger)
        pinned = Path(local_paths.model_files) if local_paths.model_files else None
        model_files = model_files or pinned
        if change := pinning.model_change(ledger, model_files):
            # A killed runner never rechecked the model's files, so log the change on its behalf.
            unclosed = not isinstance(ledger.last, PlanSealed | RunnerEnded)
            if unclosed and pinned and pinned == model_files and pinned.exists():
                logger.end_interrupted("its runner was killed")
                ledger.append(RunnerEnded(change), signer)
            raise CohortError(f"the model's files in {model_files} are not those that were sealed: {change}")
        logger.end_interrupted("its runner was killed")
        try:
            if len(ledger.started) < len(ledger.plan.attempts):
                pinning.check_unchanged(ledger, local_paths)
                _run_attempts(logger, jobs, base_url, model_files)
        finally:
            logger.end_interrupted("its runner was interrupted")
            if ledger.started or isinstance(ledger.last, RunnerStarted):
                ledger.append(RunnerEnded(pinning.model_change(ledger, model_files)), signer)
        if ledger.model_change:
            raise CohortError(f"the model's files changed while the cohort ran: {ledger.model_change}")
        if ledger.shortfall:
            raise CohortError(f"interrupted: {ledger.shortfall}; the same command runs them")
        return read_results(folder)


def _run_attempts(logger: AttemptLogger, jobs: int, base_url: str | None, model_files: Path | None) -> None:
    ledger = logger.ledger
    cohort, plan = ledger.folder, ledger.plan
    model = inference.set_up_model(cohort, plan.model, base_url)
    hidden = {"the model's files": model_files} if model_files else {}
    hidden |= {"the expected answers": cohort / plan.grader.cases} if plan.grader else {}
    model_secrets = inference.secrets_of(model)
    settings = AttemptSettings(cohort, plan.task, plan.budget, plan.generate, hidden, model_secrets)
    dry_result = dry_run(settings, plan.conditions)
    _check_first_requests(ledger, dry_result)
    prompts = repr(list(dry_result.requests.values()))
    _check_secrets(ledger, model_secrets, prompts)
    secrets = [*model_secrets, *secrets_in_environment()]
    inference.redact_errors(model, secrets)
    with tempfile.TemporaryDirectory(prefix="tracewake-cohort-") as scratch:
        replacements = inference.placeholders(cohort, Path(scratch), model_files)
        replacements |= dict.fromkeys(secrets, inference.REDACTED)
        # Text in the sealed prompts is not replaced, or they would no longer match their hashes.
        replacements = {old: new for old, new in replacements.items() if old not in prompts}
        attempts = AttemptSource(logger, settings, replacements)
        ledger.append(RunnerStarted(), logger.signer)
        asyncio.run(attempts.run(model, Path(scratch), jobs))
    if error := attempts.fatal_error:
        raise CohortError(f"the cohort cannot go on: {explanation(error)}") from error


def _check_secrets(ledger: Ledger, secrets: Sequence[str], prompts: str) -> None:
    names = (name for name in ledger.plan.files if name.startswith(layout.STUDY))
    contents = ((name, files.read(ledger.folder, name)) for name in names)
    for name, content in chain([("the prompt", prompts.encode())], contents):
        if any(secret.encode() in content for secret in secrets):
            message = f"{name} holds the model's key or endpoint, and would be published; plan without it"
            raise CohortError(message)


def _check_first_requests(ledger: Ledger, dry_result: DryRunResult) -> None:
    for attempt in ledger.plan.attempts:
        first = dry_result.requests.get((attempt.condition, attempt.sample))
        if first is None or first.hashes != attempt.opening:
            tools_differ = first and first.hashes.tools_sha256 != attempt.opening.tools_sha256
            what = "tools are" if tools_differ else "prompt is"
            problem = f"the {what} not as sealed for the condition {attempt.condition}"
            rule = "a task must depend on nothing but its files, such as the time, chance or the environment"
            raise CohortError(f"{problem}; {rule}")


@contextmanager
def _exclusive_lock(folder: Path) -> Iterator[None]:
    """Locks the cohort against a second runner. The kernel releases the flock if this process dies."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CohortError(f"another runner is at work on {folder}") from None
        yield
    finally:
        os.close(descriptor)
