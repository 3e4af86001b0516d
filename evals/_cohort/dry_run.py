"""Runs a task with no model up to its first request, to capture the exact prompt and tools."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from inspect_ai import Task
from inspect_ai.model import ChatMessage, GenerateConfig, ModelOutput
from pydantic import ValidationError

from tracewake.evals._cohort.document import MAX_ATTEMPTS
from tracewake.evals._cohort.inference import evaluate, stored_log
from tracewake.evals._cohort.log import InspectLog, LogGeneration
from tracewake.evals._cohort.plan import CohortError, PlannedCondition
from tracewake.evals._cohort.skills.bundle import stored_payload
from tracewake.evals._cohort.tasks import AttemptSettings
from tracewake.evals._inspect.internals import registry_unqualified_name
from tracewake.evals._scripted import scripted_model
from tracewake.policy._parsing.config_file import ConfigValue, naming


@dataclass(frozen=True)
class DryRunResult:
    requests: dict[tuple[str, int], LogGeneration]
    """The first request to the model, by condition name and sample number."""
    scorers: list[str]
    """The names of the task's scorers, other than `verdict`."""
    traced: bool


def _refuse(messages: list[ChatMessage]) -> ModelOutput:
    raise RuntimeError("this is a rehearsal")


def dry_run(
    settings: AttemptSettings, conditions: Sequence[PlannedCondition], seeds: int = 1
) -> DryRunResult:
    """Opens real sandboxes, so that one which cannot start is found before it uses up an attempt."""
    _check_generate(settings)
    with tempfile.TemporaryDirectory(prefix="tracewake-rehearsal-") as scratch:
        tasks: list[Task] = []
        keys = []
        for condition in conditions:
            payloads = [stored_payload(settings.cohort, skill) for skill in condition.skills]
            task = settings.load(condition.task_args)
            if (len(tasks) + len(task.dataset)) * seeds > MAX_ATTEMPTS:
                raise CohortError(f"the plan has more than the limit of {MAX_ATTEMPTS:,} attempts")
            for number in range(1, len(task.dataset) + 1):
                task = task if number == 1 else settings.load(condition.task_args)
                name = str(len(tasks))
                tasks.append(settings.attempt(task, number, 0, Path(scratch, name), name, payloads, b""))
                keys.append((condition.name, number))
        stored = asyncio.run(_run_tasks(tasks, settings.cohort, Path(scratch)))
    if len(stored) < len(keys):
        raise KeyboardInterrupt
    requests = {key: _first_request(stored[str(n)], key[0]) for n, key in enumerate(keys)}
    for condition in conditions:
        payloads = [" ".join(stored_payload(settings.cohort, skill).split()) for skill in condition.skills]
        prompts = (it.prompt for (name, _), it in requests.items() if name == condition.name)
        if not all(payload in prompt for prompt in prompts for payload in payloads):
            message = "the task's first request lacks the skills; its solver must keep the first user message"
            raise CohortError(message)
    scorers = [registry_unqualified_name(scorer) for scorer in tasks[0].scorer or ()]
    traced = all(task.sandbox for task in tasks)
    return DryRunResult(requests, [name for name in scorers if name != "verdict"], traced)


async def _run_tasks(tasks: list[Task], cohort: Path, scratch: Path) -> dict[str, InspectLog]:
    logs = await evaluate(tasks, scripted_model(_refuse, "rehearsal"), scratch, 1, score=False)
    placeholders = {str(cohort): "$COHORT"}
    return {log.eval.task: msgspec.convert(await stored_log(log, placeholders), InspectLog) for log in logs}


def _first_request(log: InspectLog, condition: str) -> LogGeneration:
    if not (generations := log.sample.generations()):
        why = log.failure or "it ended without asking the model anything"
        raise CohortError(f"the task cannot run in the condition {condition}: {why:.1000}")
    return generations[0]


def _check_generate(settings: AttemptSettings) -> None:
    with naming("the plan", CohortError):
        ConfigValue(settings.generate, "generate").fields(GenerateConfig.model_fields)
        try:
            GenerateConfig(**settings.generate)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f'"generate.{first["loc"][0]}" is not valid: {first["msg"]}') from error
