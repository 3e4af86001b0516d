"""The current page of a lesson, and what the class has predicted."""

from enum import StrEnum

from tracewake.policy._judging.verdict import Layer
from tracewake.tui._teach.lesson_events import LessonEvents


class LessonStage(StrEnum):
    PROGRAM = "Program"
    PREDICT = "Predict"
    EVENTS = "Events"
    VERDICT = "Verdict"


class LessonProgress:
    """Steps through a lesson's pages: the program, a question for each layer, each scene, the verdict."""

    def __init__(self, lesson_run: LessonEvents) -> None:
        self.guesses: dict[Layer, bool] = {}
        self.row = 0
        """The selected row of events. Opening a scene selects that scene's event."""
        self._page = 0
        self.take(lesson_run)

    def take(self, lesson_run: LessonEvents) -> None:
        """Switch to another run of the same lesson, and stay on the same page."""
        self.lesson_run = lesson_run
        questions = ((LessonStage.PREDICT, index) for index in range(len(lesson_run.questions)))
        scenes = ((LessonStage.EVENTS, index) for index in range(len(lesson_run.scenes)))
        self._pages = [(LessonStage.PROGRAM, 0), *questions, *scenes, (LessonStage.VERDICT, 0)]
        self.turn(0)

    @property
    def stage(self) -> LessonStage:
        return self._pages[self._page][0]

    @property
    def index(self) -> int:
        """The number of the current question or scene, from 0."""
        return self._pages[self._page][1]

    @property
    def question(self) -> Layer | None:
        return self.lesson_run.questions[self.index] if self.stage is LessonStage.PREDICT else None

    @property
    def seq(self) -> int:
        return self.lesson_run.rows[self.row].seq

    def turn(self, pages: int) -> None:
        self._open(max(0, min(self._page + pages, len(self._pages) - 1)))

    def choose(self, layer: Layer) -> None:
        """Ask about this layer, or once the answers are out, go to the event that decided it."""
        scenes, deciding = self.lesson_run.scenes, self.lesson_run.review.layers[layer].seq
        if self.stage in (LessonStage.PROGRAM, LessonStage.PREDICT):
            if layer in self.lesson_run.questions:
                self._open(self._pages.index((LessonStage.PREDICT, self.lesson_run.questions.index(layer))))
        elif deciding is not None and scenes:
            nearest = min(range(len(scenes)), key=lambda index: abs(scenes[index].seq - deciding))
            self._open(self._pages.index((LessonStage.EVENTS, nearest)))
            self.row = self.lesson_run.row_of(deciding)

    def guess(self, passes: bool) -> None:
        if self.question is not None:
            self.guesses[self.question] = passes
            self.turn(1)

    def was_right(self, layer: Layer) -> bool:
        return self.guesses.get(layer) == self.lesson_run.review.layers[layer].passed

    def step(self, direction: int) -> None:
        """Move to this run's next or previous event, skipping rows that only the reference run has."""
        rows = self.lesson_run.rows
        ahead = range(self.row + direction, len(rows) if direction > 0 else -1, direction)
        self.row = next((index for index in ahead if rows[index].seq), self.row)

    def _open(self, page: int) -> None:
        self._page = page
        if self.stage is LessonStage.EVENTS:
            self.row = self.lesson_run.row_of(self.lesson_run.scenes[self.index].seq)
