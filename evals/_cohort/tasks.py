"""Turns a user's Inspect task into the tasks of single attempts, and checks what their sandbox can reach."""

import copy
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai import Task, task_with
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentText, GenerateConfig
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import SandboxEnvironmentSpec

from tracewake.evals import SandboxConfig, traced_sample
from tracewake.evals._cohort.document import split_code
from tracewake.evals._cohort.layout import RECEIPTS
from tracewake.evals._cohort.plan import AttemptBudget, CohortError
from tracewake.evals._inspect.config import load_config
from tracewake.evals._inspect.internals import chdir_python, create_file_tasks, load_file_tasks, task_run_dir
from tracewake.evals._models import explanation
from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS

SANDBOX = "tracewake"


@dataclass(frozen=True)
class AttemptSettings:
    """What all the attempts of a cohort share."""

    cohort: Path
    task: str
    budget: AttemptBudget
    generate: dict[str, Any]
    hidden: dict[str, Path]
    """Paths that the candidate must not be able to read, by their description in error messages."""
    secrets: Sequence[str] = ()

    def load(self, task_args: dict[str, Any]) -> Task:
        """Loads the task afresh, so that no attempt inherits another's state."""
        file, name = split_code(self.task)
        try:
            load_file_tasks(self.cohort / file)
            tasks = create_file_tasks(self.cohort / file, [name] if name else None, copy.deepcopy(task_args))
        except Exception as error:
            hint = ""
            if isinstance(error, FileNotFoundError | ModuleNotFoundError):
                hint = '; list each file of the study under "files" in the plan'
            raise CohortError(f"cannot load the task {self.task}: {explanation(error)}{hint}") from error
        if len(tasks) != 1:
            raise CohortError(f"{file} has {len(tasks)} functions marked @task; name one, as in task.py@NAME")
        return tasks[0]

    def attempt(
        self,
        task: Task,
        number: int,
        seed: int,
        record: Path,
        title: str,
        payloads: Sequence[str],
        receipts: bytes,
    ) -> Task:
        """Modifies `task` to run one sample once, with the plan's budget and the condition's skills."""
        sample = task.dataset[number - 1]
        config = self.sandbox(task, sample)
        update = {"out": str(record), "title": title}
        spec = SandboxEnvironmentSpec(SANDBOX, config.model_copy(update=update)) if config else None
        fixed = {"seed": seed, "max_tokens": self.budget.max_tokens, "max_retries": 0, "cache": False}
        setup = [task.setup] if callable(task.setup) else list(task.setup or ())
        task.model = None
        return task_with(
            task,
            dataset=[sample.model_copy(update={"sandbox": None})],
            sandbox=spec,
            setup=[*setup, _give_skills(list(payloads), receipts.decode())],
            config=task.config.merge(GenerateConfig.model_validate(self.generate | fixed)),
            epochs=1,
            turn_limit=self.budget.turns,
            time_limit=self.budget.seconds,
            name=title,
        )

    def sandbox(self, task: Task, sample: Sample) -> SandboxConfig | None:
        specs = [spec for spec in (sample.sandbox, task.sandbox) if spec]
        if other := next((spec.type for spec in specs if spec.type != SANDBOX), None):
            problem = "which a cohort can neither trace nor keep from the model's endpoint"
            advice = f'use sandbox=("{SANDBOX}", "policy.json")'
            raise CohortError(f'the task uses the sandbox "{other}", {problem}; {advice}')
        if not specs:
            return None
        with chdir_python(task_run_dir(task)):
            config = load_config(next((spec.config for spec in specs if spec.config), None))
            given = [os.path.abspath(it) for it in (sample.files or {}).values() if os.path.exists(it)]
        if config.others:
            raise CohortError("an attempt has one sandbox, and this task has `others`")
        self._check_visibility(config, given)
        return config

    def _check_visibility(self, config: SandboxConfig, given: list[str]) -> None:
        own = [config.workspace, config.policy if isinstance(config.policy, str) else None, *given]
        for path in (Path(it).resolve() for it in own if isinstance(it, str | Path)):
            if not path.is_relative_to(self.cohort.resolve()):
                advice = "give it a path from the task's file"
                raise CohortError(f"the task uses {path}, which the plan cannot pin; {advice}")
            if not path.exists():
                raise CohortError(f'the task uses {path.name}; list it under "files" in the plan')
        system = SYSTEM_FOLDERS if config.isolation == "namespace" else ()
        visible = [*system, *config.mounts, *config.toolchains, *given, *filter(None, [config.workspace])]
        for exposed in (Path(it).resolve() for it in visible):
            for what, path in self.hidden.items():
                if path.resolve().is_relative_to(exposed) or exposed.is_relative_to(path.resolve()):
                    message = f"the candidate could read {what} through {exposed}; move one of the two"
                    raise CohortError(message)
        for name, value in config.env.items():
            if any(secret in value for secret in self.secrets):
                raise CohortError(f"the task gives the candidate the model's endpoint or its key, as {name}")


@solver(name="give_skills")
def _give_skills(payloads: list[str], receipts: str) -> Solver:
    """Prepends the skills to the first user message: many chat templates allow only one system message."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if sample := traced_sample():
            sample.attach(RECEIPTS, receipts.encode())
        if payloads:
            text = "".join(f"{payload}\n\n" for payload in payloads)
            first = next((it for it in state.messages if isinstance(it, ChatMessageUser)), None)
            if first is None:
                state.messages.append(ChatMessageUser(content=text))
            elif isinstance(first.content, str):
                first.content = text + first.content
            else:
                first.content = [ContentText(text=text), *first.content]
        return state

    return solve


@contextmanager
def study_imports(cohort: Path) -> Iterator[None]:
    """Keeps a study's imports from writing bytecode into its sealed folder or staying in `sys.modules`."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(f"{cohort}{os.sep}"):
                del sys.modules[name]
