"""Reads a lesson's TOML file, or says exactly what is wrong with it."""

import difflib
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracewake.controls._catalog import TEACHABLE, Control, find_control
from tracewake.policy._parsing.config_file import read_source, text_of
from tracewake.records import TracewakeError

VERSION = 1
MAX_BYTES = 1 << 20
MAX_SCENES = 200
MAX_TITLE = 100
MAX_CAPTION = 2000

_KEYS = ("version", "title", "record", "reference", "control", "program", "intro", "conclusion", "scene")
_SCENE_KEYS = ("event", "nth", "caption")
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){32}""")


class LessonError(TracewakeError):
    """A lesson cannot be played. The message gives the file, and the line or the key."""


@dataclass(frozen=True)
class LessonScene:
    event: str
    """A filter that selects the event. An event number would change when the run is recorded again."""
    nth: int
    caption: str


@dataclass(frozen=True)
class Lesson:
    name: str
    """The lesson's file or control name, for error messages."""
    title: str
    record: Path
    reference: Path | None
    control: Control | None
    program: str | None = None
    intro: str = ""
    conclusion: str = ""
    scenes: tuple[LessonScene, ...] = ()
    """If empty, the lesson stops at the events that decide the layers."""


def load_lesson(path: str | os.PathLike[str]) -> Lesson:
    """Loads a lesson file without opening the records that it names. Raises LessonError."""
    source = read_source(path, "lesson", LessonError, MAX_BYTES)
    try:
        return _lesson(Path(path), _parse(text_of(source, MAX_BYTES)))
    except (ValueError, TracewakeError) as error:
        raise LessonError(f"{path}: {error}") from error


def _parse(text: str) -> dict[str, Any]:
    try:
        # tomllib's time and memory are quadratic in the length of a dotted key.
        if _LONG_DOTTED_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply to be a lesson") from error
    except tomllib.TOMLDecodeError as error:
        advice = ""
        if text.lstrip().startswith("{"):
            advice = "; it looks like JSON"
        elif text.lstrip().startswith("```"):
            advice = "; this is Markdown's fence around the TOML, so remove the lines with ```"
        elif "= “" in text or "= ‘" in text:
            advice = '; TOML needs straight quotes (")'
        elif line := re.search(r"at line (\d+)", str(error)):
            written = text.split("\n")[int(line[1]) - 1]
            advice = f"; that line is {written[:80]!r}"
            if "\xa0" in written:
                advice += ", where \\xa0 is a no-break space; type an ordinary one"
        raise ValueError(f"a lesson is a TOML file, and this is not TOML: {error}{advice}") from error


@dataclass(frozen=True)
class _TomlTable:
    fields: dict[str, Any]
    where: str = ""

    def error(self, key: str, problem: str) -> ValueError:
        return ValueError(f'{self.where}"{key:.60}" {problem}')

    def allow(self, known: Sequence[str]) -> None:
        for key in self.fields:
            if key in _KEYS and key not in known:
                # In TOML, every key after a [[scene]] heading belongs to that scene.
                raise self.error(key, "belongs to the lesson; move it above the first [[scene]]")
            if key not in known:
                nearest = difflib.get_close_matches(key[:60].lower(), known, 1, 0)[0]
                raise self.error(
                    key, f'is not a known key; the nearest is "{nearest}" (the keys are {", ".join(known)})'
                )

    def optional(self, key: str, limit: int = MAX_CAPTION) -> str | None:
        value = self.fields.get(key)
        if value is not None and not (isinstance(value, str) and value.strip()):
            raise self.error(key, "must be text in quotes, and not empty")
        if value is not None and len(value) > limit:
            raise self.error(key, f"is longer than the limit of {limit:,} characters")
        return value

    def text(self, key: str, limit: int = MAX_CAPTION) -> str:
        if (value := self.optional(key, limit)) is None:
            raise self.error(key, "is missing")
        return value

    def path(self, key: str, folder: Path) -> Path:
        """Resolves a path against `folder`. Backslashes are separators, so Windows lessons play anywhere."""
        if min(name := self.text(key)) < " ":
            raise self.error(key, "holds a control character; separate names with /")
        return folder / os.path.expanduser(name.replace("\\", "/"))


def _lesson(path: Path, fields: dict[str, Any]) -> Lesson:
    table = _TomlTable(fields)
    # Check the version first: a newer lesson may have keys that this Tracewake does not know.
    version = fields.get("version", VERSION)
    if type(version) is not int:
        raise table.error("version", f"must be a number, with no quotes: version = {VERSION}")
    if version != VERSION:
        raise table.error("version", f"is {version}, and this Tracewake reads version = {VERSION}")
    table.allow(_KEYS)
    if "version" not in fields:
        raise table.error("version", f"is missing; start the file with version = {VERSION}")
    control = table.optional("control")
    return Lesson(
        name=str(path),
        title=_prose(table.text("title", MAX_TITLE)).replace("\n", " "),
        record=table.path("record", path.parent),
        reference=table.path("reference", path.parent) if "reference" in fields else None,
        control=find_control(control, TEACHABLE) if control else None,
        program=table.optional("program", MAX_BYTES),
        intro=_prose(table.optional("intro") or ""),
        conclusion=_prose(table.optional("conclusion") or ""),
        scenes=_scenes(table),
    )


def _scenes(lesson: _TomlTable) -> tuple[LessonScene, ...]:
    found = lesson.fields.get("scene", [])
    if not (isinstance(found, list) and all(isinstance(item, dict) for item in found)):
        raise lesson.error("scene", "must be written as a heading with two brackets, [[scene]]")
    if len(found) > MAX_SCENES:
        raise ValueError(f"it has more than the limit of {MAX_SCENES} scenes")
    return tuple(_scene(_TomlTable(item, f"scene {number}: ")) for number, item in enumerate(found, 1))


def _scene(table: _TomlTable) -> LessonScene:
    table.allow(_SCENE_KEYS)
    nth = table.fields.get("nth", 1)
    if type(nth) is not int or nth < 1:
        raise table.error("nth", "must be a whole number from 1 up")
    return LessonScene(table.text("event"), nth, _prose(table.text("caption")))


def _prose(text: str) -> str:
    """Joins the lines of each paragraph, since the screen does its own wrapping."""
    paragraphs = "\n".join(line.strip() for line in text.split("\n")).split("\n\n")
    return "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.strip())
