"""Joins the user's choices with what a transcript and its task ask for."""

from dataclasses import dataclass
from pathlib import Path

from tracewake.evals._rerun import harbor_task, inspect_task
from tracewake.evals._rerun.environment import RerunEnvironment
from tracewake.evals._rerun.task_folder import TaskFolder
from tracewake.evals._rerun.transcript import RerunError, SandboxOperation, Transcript
from tracewake.records._support.text import printable
from tracewake.tracer import RunOptions

_NOT_FOR_AN_IMAGE = {"workspace": "--workspace", "base_image": "--base-image"}
_NOT_FOR_A_CONTAINER = {"mounts": "--mount-ro", "export": "--export", "max_disk": "--max-disk"}


@dataclass(frozen=True)
class RerunChoices:
    options: RunOptions
    given: frozenset[str] = frozenset()
    """The names of the `options` that the user set."""
    task: Path | None = None
    image: str | None = None
    setup: str | None = None
    grade: str | None = None


def plan(transcript: Transcript, choices: RerunChoices) -> RerunEnvironment:
    """Raises RerunError if the transcript needs something that the user has not given."""
    if choices.options.isolation == "host":
        raise RerunError("a rerun never runs in place, because a transcript's commands are untrusted")
    task = TaskFolder(choices.task) if choices.task else None
    environment = RerunEnvironment(choices.options, choices.given, task)
    if choices.image:
        from tracewake.tracer._api.task_container import TaskImage

        _refuse(_NOT_FOR_AN_IMAGE, choices)
        environment.image = TaskImage(choices.image)
    title = f"rerun of {transcript.title or transcript.file_name}"
    environment.suggest(title=f"{printable(title):.300}")
    if transcript.inspect:
        environment.instructions += transcript.inspect.instructions
        inspect_task.prepare(environment, transcript.inspect)
    elif environment.task:
        harbor_task.prepare(environment, environment.task)
    elif transcript.harbor_task and not environment.is_users_sandbox:
        problem = (
            f"the trial's task is {transcript.harbor_task:.300}, which a transcript cannot ask for itself"
        )
        raise RerunError(printable(f"{problem}; name its folder with --task, or use --image or --workspace"))
    if environment.image:
        _refuse(_NOT_FOR_A_CONTAINER, choices)
    elif transcript.workdir and transcript.workdir != "/":
        environment.suggest(workdir=transcript.workdir)
    if choices.setup:
        environment.set_up.append(SandboxOperation(("/bin/sh", "-c", choices.setup)))
    if choices.grade:
        environment.scoring = [SandboxOperation(("/bin/sh", "-c", choices.grade))]
    return environment


def _refuse(flags: dict[str, str], choices: RerunChoices) -> None:
    if flag := next((flag for name, flag in flags.items() if name in choices.given), None):
        raise RerunError(f"{flag} does not apply to a container of the task's own image")
