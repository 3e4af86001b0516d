"""Lessons as plain text, for when there is no terminal to play them on."""

from collections.abc import Iterable, Iterator

from tracewake.controls._lessons.document import Lesson
from tracewake.tui._teach import narration, panels
from tracewake.tui._teach.lesson_events import LessonEvents
from tracewake.tui._teach.progress import LessonProgress, LessonStage


def contents(lessons: Iterable[Lesson]) -> str:
    rows = (f"{lesson.control.name:<28}{lesson.title}" for lesson in lessons if lesson.control)
    return "\n".join([*rows, "", "Play one on a terminal with: tracewake teach CONTROL"])


def handout(lesson_run: LessonEvents) -> str:
    return "\n\n".join(filter(None, _paragraphs(LessonProgress(lesson_run))))


def _paragraphs(progress: LessonProgress) -> Iterator[str]:
    lesson_run = progress.lesson_run
    yield panels.prose(lesson_run.lesson.title)
    yield narration.caption(progress).plain
    yield _section("The program", panels.program(lesson_run).plain)
    yield _section("What it leaves behind", panels.final_state(lesson_run).plain)
    questions = (f"{layer}: {narration.QUESTIONS[layer]}" for layer in lesson_run.questions)
    yield _section("Predict", "\n".join(questions))
    while progress.stage is not LessonStage.VERDICT:
        progress.turn(1)
        if progress.stage is LessonStage.EVENTS and (event := lesson_run.record.event(progress.seq)):
            detail = panels.detail(lesson_run, event).plain
            yield _section(f"Event {event.seq}", f"{detail}\n{narration.caption(progress).plain}")
    yield _section("Verdict", narration.verdict(progress).plain)
    yield narration.caption(progress).plain


def _section(heading: str, text: str) -> str:
    indented = (f"  {line}".rstrip() for line in text.replace(panels.HANG, "").split("\n"))
    return "\n".join([f"{heading}:", *indented])
