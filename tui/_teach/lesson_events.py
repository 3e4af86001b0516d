"""Finds the event of each scene of a lesson, and aligns the run's events with the reference run's."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tracewake.controls._lessons.document import Lesson, LessonError, LessonScene
from tracewake.policy._judging.verdict import Layer, Review, VerdictState
from tracewake.policy._reporting.describe import summarize_violations
from tracewake.policy._reporting.filter import parse_filter
from tracewake.policy._review.judge import Judge
from tracewake.records import Event, Record, TracewakeError, open_record
from tracewake.records._chain.result import Integrity
from tracewake.records._files.history import WorkspaceHistory
from tracewake.records._support.text import plural

MAX_COMPARED = 5000
"""The most events, not counting noise, in each of two runs that are shown side by side."""
_MAX_VIOLATION_SCENES = 10


class AlignedRow(NamedTuple):
    """The numbers of the same event in the two runs. 0 means that a run has no such event."""

    seq: int
    reference: int


class PlacedScene(NamedTuple):
    """A scene, placed in one record."""

    seq: int
    caption: str


class LessonEvents:
    """Raises LessonError if a record cannot be opened, or a scene's event is not in it."""

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        try:
            self.record = open_record(lesson.record)
            self.judge = Judge(self.record)
            self.review = self.judge.judge_all()
            self.history = WorkspaceHistory.of(self.record)
            self.reference = _reference(lesson.reference) if lesson.reference else None
            scenes = [self._find(number, scene) for number, scene in enumerate(lesson.scenes, 1)]
            self.scenes = scenes or self._deciding_events()
            self.rows = self._rows()
        except TracewakeError as error:
            raise LessonError(f"{lesson.name}: {error}") from error
        layers = self.review.layers
        self.questions = [layer for layer in Layer if layers[layer].state is not VerdictState.NOT_ASKED]

    @property
    def intact(self) -> bool:
        return _is_intact(self.record, self.review)

    def row_of(self, seq: int) -> int:
        return next((index for index, row in enumerate(self.rows) if row.seq == seq), 0)

    def _find(self, number: int, scene: LessonScene) -> PlacedScene:
        try:
            matches = parse_filter(scene.event, self.judge.rules.roots)
        except TracewakeError as error:
            raise LessonError(f'scene {number}: "event": {error}') from error
        found = 0
        for event in self.record.events:
            found += matches(event, self.judge.ruling(event))
            if found == scene.nth:
                return PlacedScene(event.seq, scene.caption)
        count = f"only {plural(found, 'event')}, and nth is {scene.nth}" if found else "no event"
        advice = f"see what there is with: tracewake events {self.record.path}"
        raise LessonError(f'scene {number}: "{scene.event}" matches {count}; {advice}')

    def _deciding_events(self) -> list[PlacedScene]:
        """Scenes for a lesson that has none: its violations, deciding events and last event."""
        captions = {}
        violations = summarize_violations(self.review.violations, self.record.workspace)
        for violation in violations[:_MAX_VIOLATION_SCENES]:
            captions[violation.seq] = f"This breaks the policy: {violation.action}."
        for layer, verdict in self.review.layers.items():
            if layer is not Layer.OVERALL and verdict.seq and self.record.event(verdict.seq):
                said = captions.get(verdict.seq, "")
                captions[verdict.seq] = f"{said} From here on, {layer} is {verdict.state}.".lstrip()
        if self.record.event(last := len(self.record.events)):
            captions.setdefault(last, "The run ends here. Only now can a layer be accepted.")
        return [PlacedScene(*scene) for scene in sorted(captions.items())]

    def _rows(self) -> list[AlignedRow]:
        deciding = {verdict.seq for verdict in self.review.layers.values() if verdict.seq}
        ours = _worth_showing(self.judge, deciding | {scene.seq for scene in self.scenes})
        if self.reference is None:
            return [AlignedRow(event.seq, 0) for event in ours]
        runs = [list(islice(run, MAX_COMPARED + 1)) for run in (ours, _worth_showing(self.reference, set()))]
        if max(map(len, runs)) > MAX_COMPARED:
            limit = f"runs are set side by side up to {MAX_COMPARED:,} events outside the runtime"
            raise LessonError(f'{limit}; leave out "reference"')
        return list(_aligned(*runs))


def _is_intact(record: Record, review: Review) -> bool:
    return review.seal.integrity is Integrity.INTACT and record.finished and not record.damage()


def _reference(path: Path) -> Judge:
    judge = Judge(open_record(path))
    if not _is_intact(judge.record, judge.judge_all()):
        raise LessonError(f"the reference is altered or unfinished; see: tracewake verify {path}")
    return judge


def _worth_showing(judge: Judge, wanted: set[int]) -> Iterator[Event]:
    return (event for event in judge.record.events if event.seq in wanted or not judge.ruling(event).noise)


def _aligned(ours: list[Event], theirs: list[Event]) -> Iterator[AlignedRow]:
    keys = ([(event.operation, event.path, event.target) for event in run] for run in (ours, theirs))
    matcher = SequenceMatcher(None, next(keys), next(keys))
    for kind, start, end, reference_start, reference_end in matcher.get_opcodes():
        left, right = ours[start:end], theirs[reference_start:reference_end]
        if kind == "equal":
            for event, reference in zip(left, right, strict=True):
                yield AlignedRow(event.seq, reference.seq)
        else:
            yield from (AlignedRow(event.seq, 0) for event in left)
            yield from (AlignedRow(0, reference.seq) for reference in right)
