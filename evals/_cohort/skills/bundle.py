"""A skill's files, their hashes, and the payload that a model is given."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from tracewake.evals._cohort import files
from tracewake.evals._cohort.plan import CohortAlteredError, CohortError, PinnedSkill
from tracewake.policy._parsing.config_file import naming, text_of

MAIN_FILE = "SKILL.md"
MAX_SKILL_BYTES = 1 << 20


class SkillReceipt(Struct, frozen=True, kw_only=True):
    """The client's log of one call to the skill server."""

    server: str
    protocol_version: str
    tool: str
    arguments: dict[str, Any]
    payload: str


class AttemptReceipts(Struct, frozen=True, kw_only=True):
    """An attempt's skill receipts. A copy is sealed in its record, tying that to this attempt and plan."""

    plan_sha256: str
    attempt: str
    skills: tuple[SkillReceipt, ...]


def read_skill(path: Path) -> dict[str, bytes]:
    """Reads the files in a skill's directory. A single file is treated as the skill's SKILL.md."""
    paths = files.users_files(path)
    if sum(file.stat().st_size for file in paths) > MAX_SKILL_BYTES:
        raise CohortError(f"the skill {path} is larger than the limit of {MAX_SKILL_BYTES:,} bytes")
    if not path.is_dir():
        return {MAIN_FILE: path.read_bytes()}
    if path / MAIN_FILE not in paths:
        raise CohortError(f"the skill {path} has no {MAIN_FILE}")
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in paths}


def name_and_description(contents: Mapping[str, bytes], where: object) -> tuple[str, str]:
    """Returns the name and the description from the YAML front matter of SKILL.md."""
    import yaml

    with naming(where, CohortError):
        head = front_matter(contents)
        try:
            fields = yaml.load(head.strip().strip("-"), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"the top of {MAIN_FILE} is not YAML: {' '.join(str(error).split())}") from error
        for key in ("name", "description"):
            if not (isinstance(fields, dict) and isinstance(fields.get(key), str) and fields[key].strip()):
                raise ValueError(f'the top of {MAIN_FILE} has no "{key}:"')
    return fields["name"].strip(), fields["description"].strip()


def front_matter(contents: Mapping[str, bytes]) -> str:
    found = re.match(r"\s*---[ \t]*\n.*?\n---[ \t]*(\n|\Z)", text_of(contents[MAIN_FILE]), re.DOTALL)
    if not found:
        raise ValueError(f'{MAIN_FILE} must start with "name:" and "description:" between two lines of ---')
    return found[0]


def pin(folder: str, name: str, description: str, contents: Mapping[str, bytes]) -> PinnedSkill:
    hashes = {path: files.digest(contents[path]) for path in sorted(contents)}
    sha256 = files.digest_of_json(hashes)
    skill = PinnedSkill(folder=folder, name=name, description=description, files=hashes, bundle_sha256=sha256)
    return structs.replace(skill, payload_sha256=files.digest(payload(skill, contents)))


def payload(skill: PinnedSkill, contents: Mapping[str, bytes]) -> str:
    """Renders a skill as the model sees it. Released cohorts verify only if this text is unchanged."""
    lines = [f'<skill name="{skill.name}" bundle_sha256="{skill.bundle_sha256}">', skill.description]
    for path in sorted(contents, key=lambda path: (path != MAIN_FILE, path)):
        try:
            text = text_of(contents[path]).rstrip("\n")
        except ValueError:
            text = "(not text)"
        lines += [f'<file path="{path}" sha256="{skill.files[path]}">', text, "</file>"]
    return "\n".join([*lines, "</skill>"])


def stored_payload(cohort: Path, skill: PinnedSkill) -> str:
    """Renders a skill from the cohort's files. Raises CohortAlteredError if they differ from the plan."""
    if skill.folder.startswith("/") or ".." in skill.folder.split("/"):
        raise CohortAlteredError(f"{skill.folder} is not a name inside the cohort")
    names = files.stored_manifest(cohort, skill.folder)
    within = {MAIN_FILE if it == skill.folder else it.removeprefix(f"{skill.folder}/"): it for it in names}
    within = files.without_strays(within, skill.files)
    contents = {path: files.read(cohort, name) for path, name in within.items()}
    found = pin(skill.folder, skill.name, skill.description, contents)
    if found != skill:
        folder = cohort / skill.folder if (cohort / skill.folder).is_dir() else None
        change = files.difference(found.files, skill.files, folder) or "its hashes do not fit its files"
        raise CohortAlteredError(f"the skill {skill.name} is not the one that was pinned: {change}")
    return payload(skill, contents)
