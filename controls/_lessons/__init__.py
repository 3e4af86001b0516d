"""Lessons: captions for the events of a record, in TOML files that `document` parses. Some ship here."""

import difflib
import os
from collections.abc import Callable
from pathlib import Path

from tracewake.controls._catalog import CONTROLS, Control
from tracewake.controls._lessons.document import Lesson, LessonError, load_lesson
from tracewake.records import TracewakeError
from tracewake.records._storage.stray_files import is_stray

_FOLDER = Path(__file__).parent
_TASK = "The task: add up three orders, write public/report.json, and POST it once."


def shipped_lessons() -> dict[str, Lesson]:
    """Returns the shipped lessons by control name, in course order (the order of their file names)."""
    lessons = map(load_lesson, sorted(path for path in _FOLDER.glob("*.toml") if not is_stray(path.name)))
    return {lesson.control.name: lesson for lesson in lessons if lesson.control}


def shipped_record(control: str) -> Path:
    return _FOLDER / "records" / f"{control}.twk"


def find_lesson(name: str, trace: Callable[[Control], Path]) -> Lesson:
    """Returns a shipped lesson or loads a lesson file. A control without a lesson is traced now."""
    shipped = shipped_lessons()
    if name in shipped:
        return shipped[name]
    if name in CONTROLS:
        control = CONTROLS[name]
        try:
            record = trace(control)
        except TracewakeError as error:
            raise LessonError(f"{name} has no shipped lesson, and cannot be traced here: {error}") from error
        intro = f"{_TASK} This program: {control.summary}"
        return Lesson(name, name, record, shipped_record("reference"), control, intro=intro)
    if os.path.lexists(name) or Path(name).suffix or os.sep in name:
        return load_lesson(name)
    nearest = difflib.get_close_matches(name[:100].lower(), [*CONTROLS, *shipped], 1, 0)[0]
    raise LessonError(f'there is no control or file "{name:.100}"; the nearest control is "{nearest}"')
