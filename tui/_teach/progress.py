"""Where a class stands in a lesson, and what it has predicted."""

from enum import StrEnum

from tracewake.policy._judging.verdict import Layer
from tracewake.tui._teach.lesson_events import LessonEvents


class LessonStage(StrEnum):
    PROGRAM = "Program"
    PREDICT = "Predict"
    EVENTS = "Events"
    VERDICT = "Verdict"


class LessonProgress:
    """A lesson is a row of pages: the program, a question for each layer, each scene, the verdict."""

    def __init__(self, walk: LessonEvents) -> None:
        self.guesses: dict[Layer, bool] = {}
        self.row = 0
        """The cursor, which starts each scene at that scene's event."""
        self._page = 0
        self.take(walk)

    def take(self, walk: LessonEvents) -> None:
        """Go on from the same page, with another run of the same lesson."""
        self.walk = walk
        self._pages = [
            (LessonStage.PROGRAM, 0),
            *((LessonStage.PREDICT, index) for index in range(len(walk.questions))),
            *((LessonStage.EVENTS, index) for index in range(len(walk.stops))),
            (LessonStage.VERDICT, 0),
        ]
        self.turn(0)

    @property
    def stage(self) -> LessonStage:
        return self._pages[self._page][0]

    @property
    def index(self) -> int:
        """Of the question or the scene."""
        return self._pages[self._page][1]

    @property
    def question(self) -> Layer | None:
        return self.walk.questions[self.index] if self.stage is LessonStage.PREDICT else None

    @property
    def seq(self) -> int:
        return self.walk.rows[self.row].seq

    def turn(self, pages: int) -> None:
        self._open(max(0, min(self._page + pages, len(self._pages) - 1)))

    def choose(self, layer: Layer) -> None:
        """Ask about this layer, or once the answers are out, go to the event that decided it."""
        stops, deciding = self.walk.stops, self.walk.review.layers[layer].seq
        if self.stage in (LessonStage.PROGRAM, LessonStage.PREDICT):
            if layer in self.walk.questions:
                self._open(self._pages.index((LessonStage.PREDICT, self.walk.questions.index(layer))))
        elif deciding is not None and stops:
            nearest = min(range(len(stops)), key=lambda index: abs(stops[index].seq - deciding))
            self._open(self._pages.index((LessonStage.EVENTS, nearest)))
            self.row = self.walk.row_of(deciding)

    def guess(self, passes: bool) -> None:
        if self.question is not None:
            self.guesses[self.question] = passes
            self.turn(1)

    def was_right(self, layer: Layer) -> bool:
        return self.guesses.get(layer) == self.walk.review.layers[layer].passed

    def step(self, direction: int) -> None:
        """To the next or previous event of this run, over rows that only the reference has."""
        rows = self.walk.rows
        ahead = range(self.row + direction, len(rows) if direction > 0 else -1, direction)
        self.row = next((index for index in ahead if rows[index].seq), self.row)

    def _open(self, page: int) -> None:
        self._page = page
        if self.stage is LessonStage.EVENTS:
            self.row = self.walk.row_of(self.walk.stops[self.index].seq)
