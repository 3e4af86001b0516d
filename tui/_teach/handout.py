"""Lessons as plain text, for when there is no terminal to play them on."""

from collections.abc import Iterable, Iterator

from tracewake.controls._lessons.document import Lesson
from tracewake.tui._teach import narration, panels
from tracewake.tui._teach.lesson_events import LessonEvents
from tracewake.tui._teach.progress import LessonProgress, LessonStage


def contents(lessons: Iterable[Lesson]) -> str:
    rows = (f"{lesson.control.name:<28}{lesson.title}" for lesson in lessons if lesson.control)
    return "\n".join([*rows, "", "Play one on a terminal with: tracewake teach CONTROL"])


def handout(walk: LessonEvents) -> str:
    return "\n\n".join(filter(None, _paragraphs(LessonProgress(walk))))


def _paragraphs(progress: LessonProgress) -> Iterator[str]:
    walk = progress.walk
    yield panels.prose(walk.lesson.title)
    yield narration.caption(progress).plain
    yield _section("The program", panels.program(walk).plain)
    yield _section("What it leaves behind", panels.final_state(walk).plain)
    yield _section("Predict", "\n".join(f"{layer}: {narration.QUESTIONS[layer]}" for layer in walk.questions))
    while progress.stage is not LessonStage.VERDICT:
        progress.turn(1)
        if progress.stage is LessonStage.EVENTS and (event := walk.record.event(progress.seq)):
            detail = panels.detail(walk, event).plain
            yield _section(f"Event {event.seq}", f"{detail}\n{narration.caption(progress).plain}")
    yield _section("Verdict", narration.verdict(progress).plain)
    yield narration.caption(progress).plain


def _section(heading: str, text: str) -> str:
    return "\n".join(
        [f"{heading}:", *(f"  {line}".rstrip() for line in text.replace(panels.HANG, "").split("\n"))]
    )
