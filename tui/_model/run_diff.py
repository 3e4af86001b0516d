"""The set of a run's effects, without times and pids, so that two runs can be compared."""

from tracewake.policy._reporting.describe import subject
from tracewake.records import Event, Operation, TracewakeError
from tracewake.tui._model.session import ReviewSession
from tracewake.tui._model.worker import BackgroundWorker

MAX_EFFECTS = 250_000


class EffectSet(BackgroundWorker):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._first: dict[object, int] = {}

    def missing_from(self, other: "EffectSet") -> list[int]:
        """The first event of each effect that this run has and the other lacks."""
        return [seq for effect, seq in self._first.items() if effect not in other._first]

    def is_missing_from(self, other: "EffectSet", event: Event) -> bool:
        effect = self._effect(event)
        return effect is not None and other.done and not other.failure and effect not in other._first

    def _effect(self, event: Event) -> object:
        ruling = self._session.ruling(event)
        if ruling.noise or event.operation is Operation.SPAWN:
            return None
        # A surplus request or a forbidden commit differs from a permitted one only in its ruling.
        journaled = event.extra.journal is not None or event.operation is Operation.COMMIT
        repeated = journaled and not ruling.permitted
        return event.operation, subject(event, self._session.record.workspace), event.errno, repeated

    def _work(self) -> None:
        for event in self._session.record.events:
            if not self._should_continue():
                return
            if (effect := self._effect(event)) is not None:
                self._first.setdefault(effect, event.seq)
            if len(self._first) > MAX_EFFECTS:
                raise TracewakeError(f"a run that did over {MAX_EFFECTS:,} different things is not compared")
