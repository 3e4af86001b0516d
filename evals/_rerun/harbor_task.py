"""Takes the environment and the verifier of a rerun from a Harbor task's folder."""

import os
import tomllib

import msgspec

from tracewake.evals._rerun.compose import COMPOSE_FILES
from tracewake.evals._rerun.environment import RerunEnvironment
from tracewake.evals._rerun.task_folder import TaskFolder
from tracewake.evals._rerun.transcript import RerunError, SandboxOperation
from tracewake.records._support.text import printable

_LOG_FOLDERS = "mkdir -p /logs/agent /logs/verifier /logs/artifacts && chmod 777 /logs/*"
_MAX_TEST_FILES = 10_000


class _Environment(msgspec.Struct):
    docker_image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}


class _Phase(msgspec.Struct):
    user: str | int | None = None
    env: dict[str, str] = {}


class _Task(msgspec.Struct):
    environment: _Environment = msgspec.field(default_factory=_Environment)
    agent: _Phase = msgspec.field(default_factory=_Phase)
    verifier: _Phase = msgspec.field(default_factory=_Phase)


def prepare(environment: RerunEnvironment, folder: TaskFolder) -> None:
    source = folder.read("task.toml", "a Harbor task's file")
    try:
        task = msgspec.convert(tomllib.loads(source.decode()), _Task)
    except (ValueError, RecursionError) as error:
        raise RerunError(printable(f"cannot read {folder.path / 'task.toml'}: {error!s:.300}")) from error
    if folder.find("instruction.md"):
        environment.instructions.append(folder.read("instruction.md", "the file").decode(errors="replace"))
    if not environment.is_users_sandbox:
        _use_image(environment, folder, task)
    if not (environment.image or environment.options.as_root):
        environment.scratch = (b"/logs", b"/tests")
    environment.set_up.append(SandboxOperation(("sh", "-c", _LOG_FOLDERS), user="0"))
    if not (tests := folder.find("tests")) or not (tests / "test.sh").is_file():
        environment.notes.append("the task has no tests/test.sh, so its verifier did not run")
        return
    files = sorted(path for path in tests.rglob("*") if path.is_file())
    if len(files) > _MAX_TEST_FILES:
        raise RerunError(f"{tests} has more than the limit of {_MAX_TEST_FILES:,} files")
    targets = {path: f"/tests/{path.relative_to(tests)}" for path in files}
    for path, target in targets.items():
        content = folder.read(str(path), "the verifier's file")
        environment.scoring.append(SandboxOperation(path=target, data=content, user="0"))
    programs = [target for path, target in targets.items() if os.access(path, os.X_OK)]
    verifier = task.verifier
    environment.scoring += [
        SandboxOperation(("chmod", "+x", "/tests/test.sh", *programs), user="0"),
        SandboxOperation(("/tests/test.sh",), env=_literal(verifier.env), user=_user(verifier) or ""),
    ]


def _use_image(environment: RerunEnvironment, folder: TaskFolder, task: _Task) -> None:
    from tracewake.tracer._api.task_container import TaskImage

    settings, context = task.environment, folder.path / "environment"
    if compose := next((it for it in COMPOSE_FILES if (context / it).exists()), None):
        environment.notes.append(f"environment/{compose} was not used: only the main container was started")
    if not (settings.docker_image or (context / "Dockerfile").is_file()):
        raise RerunError(f"the task in {folder.path} has neither a docker_image nor environment/Dockerfile")
    environment.image = TaskImage(
        name=settings.docker_image,
        context=None if settings.docker_image else folder.require("environment", "the folder"),
        workdir=settings.workdir,
        user=_user(task.agent),
        environment=_literal(settings.env),
    )


def _user(phase: _Phase) -> str | None:
    return None if phase.user is None else str(phase.user)


def _literal(variables: dict[str, str]) -> dict[str, str]:
    """Harbor fills in `${NAME}` from the caller's environment. Here only --env passes a variable in."""
    return {name: value for name, value in variables.items() if "${" not in value}
