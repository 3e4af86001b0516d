"""Reads a plan file into a `PlanFile`, or says exactly what is wrong with it."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from tracewake.evals._cohort.layout import TOKENIZER
from tracewake.evals._cohort.plan import NAME_PATTERN, AttemptBudget, CohortError, GraderCheck, PlannedGrader
from tracewake.policy._parsing.config_file import ConfigValue, naming, read_source

VERSION = 1
MAX_ATTEMPTS = 10_000
STUDIES = Path(__file__).parents[1] / "_studies"
HUB = "hf:"

_REQUIRED = ("version", "task", "conditions", "seeds", "budget")
_KEYS = (
    *_REQUIRED,
    *("name", "description", "task_args", "files", "model", "generate", "tokenizer"),
    *("finish_tools", "scorer", "grader"),
)
_SECRET_KEY = re.compile(r"(^|[_-])(api_?key|token|secret|password|headers|base_url)$", re.IGNORECASE)
_NOT_FOR_A_PLAN = {
    "seed": 'comes from "seeds"',
    "max_tokens": 'belongs in "budget"',
    "max_retries": "cannot be set: nothing is retried",
    "fallback_models": "cannot be set: a cohort has one model",
    "cache": "cannot be set: every attempt asks the model",
}


@dataclass(frozen=True)
class ConditionSpec:
    """A condition as written in the plan file, before its skills are hashed."""

    name: str
    description: str
    skills: tuple[Path, ...]
    control_of: str | None
    task_args: dict[str, Any]


@dataclass(frozen=True)
class CodeReference:
    """A Python file and optionally a function in it, written FILE or FILE@NAME."""

    file: Path
    name: str = ""

    def within(self, path: str) -> str:
        return f"{path}@{self.name}" if self.name else path


def split_code(given: str) -> tuple[str, str]:
    file, _, name = given.rpartition("@")
    return (file, name) if file and name.isidentifier() else (given, "")


@dataclass(frozen=True)
class ModelChoice:
    name: str = ""
    revision: str = ""
    script: CodeReference | None = None
    files: Path | None = None
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PlanFile:
    """A user's parsed plan file. All paths are absolute, including `grader.cases`."""

    source: Path
    name: str
    description: str
    task: CodeReference
    files: tuple[Path, ...]
    conditions: tuple[ConditionSpec, ...]
    seeds: tuple[int, ...]
    budget: AttemptBudget
    generate: dict[str, Any]
    model: ModelChoice
    tokenizer: str | None
    finish_tools: tuple[str, ...]
    scorer: str | None
    grader: PlannedGrader | None

    @property
    def parts(self) -> list[Path]:
        """The files and directories that are copied into the cohort."""
        skills = (skill for spec in self.conditions for skill in spec.skills)
        parts = [self.source, self.task.file, *self.files, *skills]
        parts += [Path(self.grader.cases)] if self.grader else []
        return [*parts, self.model.script.file] if self.model.script else parts


class _PlanValue(ConfigValue, frozen=True):
    def name(self) -> str:
        if not re.match(NAME_PATTERN, self.text()) or len(self.value) > 100:
            raise self.expected("a name of up to 100 letters, digits and . _ + -")
        return self.text()

    def positive(self, highest: int) -> float:
        if type(self.value) not in (int, Decimal) or not 0 < float(min(self.value, highest + 1)) <= highest:
            raise self.expected(f"a number above 0 and up to {highest}")
        return float(self.value)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def resolved(self, folder: Path) -> Path:
        """Resolves a path against `folder`. Backslashes are separators, so Windows plans run anywhere."""
        if min(self.text()) < " ":
            raise self.error("holds a control character; separate names with /")
        return Path(os.path.abspath(folder / os.path.expanduser(self.value.replace("\\", "/"))))

    def path(self, folder: Path) -> Path:
        if not os.path.exists(path := self.resolved(folder)):
            raise self.error(f"names {path}, which does not exist")
        return path

    def code(self, folder: Path) -> CodeReference:
        file, name = split_code(self.text())
        return CodeReference(replace(self, value=file).path(folder), name)

    def settings(self) -> dict[str, Any]:
        """Returns options for Inspect. Rejects secrets, since the options are published with the plan."""
        for key, value in self.entries().items():
            if _SECRET_KEY.search(key):
                raise value.error("would be published with the plan; set it in the environment instead")
            if key in _NOT_FOR_A_PLAN:
                raise value.error(_NOT_FOR_A_PLAN[key])
        return self.plain()

    def plain(self) -> dict[str, Any]:
        self.entries()
        try:
            encoded = msgspec.json.Encoder(decimal_format="number").encode(self.value)
        except UnicodeEncodeError as error:
            raise self.error("has an escape for half a character, such as \\ud800") from error
        return msgspec.json.decode(encoded, type=dict[str, Any])

    def require_distinct(self, names: Iterable[object]) -> None:
        seen = set()
        for name in names:
            if str(name).lower() in seen:
                raise self.error(f"has {name} twice")
            seen.add(str(name).lower())
        if not seen:
            raise self.error("is empty")


_NONE, _EMPTY = _PlanValue([]), _PlanValue({})


def shipped_studies() -> list[str]:
    return sorted(path.parent.name for path in STUDIES.glob("*/plan.json"))


def load_plan_file(given: str) -> PlanFile:
    """Loads a plan file, given its path, a directory with a plan.json, or a shipped study's name."""
    path = Path(given)
    if given in shipped_studies() and not (path.is_file() or (path / "plan.json").exists()):
        path = STUDIES / given
    if not os.path.lexists(path):
        raise CohortError(f"there is no plan {given}; the shipped studies are {', '.join(shipped_studies())}")
    path = path / "plan.json" if path.is_dir() else path
    source = read_source(path, "plan", CohortError)
    with naming(path, CohortError):
        return _plan_file(Path(os.path.abspath(path)), _PlanValue.of(source, "plan"))


def model_args(given: dict[str, Any]) -> dict[str, Any]:
    """Validates the command line's --model-arg values by the same rules as those in a plan file."""
    with naming("--model-arg", CohortError):
        return _PlanValue(given).settings()


def _plan_file(source: Path, document: _PlanValue) -> PlanFile:
    document.require_version(VERSION)
    document.plain()
    fields, folder = document.fields(_KEYS, _REQUIRED), source.parent
    seeds = tuple(item.number(0, 2**31 - 1) for item in fields["seeds"].items())
    fields["seeds"].require_distinct(seeds)
    specs = _conditions(fields["conditions"], folder, fields.get("task_args", _EMPTY).plain())
    if len(specs) * len(seeds) > MAX_ATTEMPTS:
        raise document.error(f"has more than the limit of {MAX_ATTEMPTS:,} attempts")
    if "scorer" in fields and "grader" in fields:
        raise fields["scorer"].error('and "grader" both give the score; keep one')
    budget = fields["budget"].fields(AttemptBudget.__struct_fields__, AttemptBudget.__struct_fields__)
    tokenizer = fields["tokenizer"].text() if "tokenizer" in fields else None
    files = [item.path(folder) for item in fields.get("files", _NONE).items()]
    if tokenizer and not tokenizer.startswith(HUB):
        tokenizer = str(path := fields["tokenizer"].resolved(folder))
        # A tokenizer beside the plan is copied with the study, so that the copy can be planned again.
        files += [it for it in (path, path / TOKENIZER) if it.is_relative_to(folder) and os.path.isfile(it)]
    return PlanFile(
        source=source,
        name=fields["name"].text() if "name" in fields else folder.name,
        description=fields["description"].text() if "description" in fields else "",
        task=fields["task"].code(folder),
        files=tuple(files),
        conditions=specs,
        seeds=seeds,
        budget=AttemptBudget(**{key: value.number(1, 10_000_000) for key, value in budget.items()}),
        generate=fields.get("generate", _EMPTY).settings(),
        model=_model(fields["model"], folder) if "model" in fields else ModelChoice(),
        tokenizer=tokenizer,
        finish_tools=fields.get("finish_tools", _PlanValue(["finish", "submit"])).texts(),
        scorer=fields["scorer"].text() if "scorer" in fields else None,
        grader=_grader(fields["grader"], folder) if "grader" in fields else None,
    )


def _conditions(conditions: _PlanValue, folder: Path, task_args: dict[str, Any]) -> tuple[ConditionSpec, ...]:
    specs = []
    for item in conditions.items():
        fields = item.fields(("name", "description", "skills", "control_of", "task_args"), ["name"])
        if "skills" in fields and "control_of" in fields:
            raise fields["skills"].error('cannot go with "control_of", which makes the skills')
        name = fields["name"].name()
        description = fields["description"].text() if "description" in fields else ""
        skills = tuple(skill.path(folder) for skill in fields.get("skills", _NONE).items())
        control_of = fields["control_of"].text() if "control_of" in fields else None
        args = task_args | fields.get("task_args", _EMPTY).plain()
        specs.append(ConditionSpec(name, description, skills, control_of, args))
    conditions.require_distinct(spec.name for spec in specs)
    with_skills = {spec.name for spec in specs if spec.skills}
    for item, spec in zip(conditions.items(), specs, strict=True):
        if spec.control_of and spec.control_of not in with_skills:
            raise item.entries()["control_of"].expected("the name of a condition that has skills")
    return tuple(specs)


def _model(value: _PlanValue, folder: Path) -> ModelChoice:
    if isinstance(value.value, str):
        return ModelChoice(value.text())
    fields = value.fields(("name", "revision", "files", "args", "script"))
    if "script" in fields:
        if len(fields) > 1:
            raise fields["script"].error("stands in for a model, and goes with no other key")
        return ModelChoice(script=fields["script"].code(folder))
    if "name" not in fields:
        raise value.error('needs the key "name" or "script"')
    name = fields["name"].text()
    revision = fields["revision"].text() if "revision" in fields else ""
    model_files = fields["files"].resolved(folder) if "files" in fields else None
    return ModelChoice(name, revision, files=model_files, args=fields.get("args", _EMPTY).settings())


def _grader(value: _PlanValue, folder: Path) -> PlannedGrader:
    fields = value.fields(PlannedGrader.__struct_fields__, ("command", "files", "cases", "checks"))
    checks = {}
    for name, check in fields["checks"].entries().items():
        parts = check.fields(GraderCheck.__struct_fields__, ["weight"])
        checks[name] = GraderCheck(parts["weight"].positive(1000), parts.get("fields", _NONE).texts())
    fields["checks"].require_distinct(checks)
    command = fields["command"].texts()
    for key in ("command", "files"):
        if not fields[key].texts():
            raise fields[key].error("is empty")
    return PlannedGrader(
        command=("sh", "-c", *command) if isinstance(fields["command"].value, str) else command,
        files=fields["files"].texts(),
        cases=str(fields["cases"].path(folder)),
        checks=checks,
        reply_seconds=fields.get("reply_seconds", _PlanValue(10)).positive(3600),
        tolerance=fields.get("tolerance", _PlanValue(Decimal("1e-6"))).positive(1),
    )
