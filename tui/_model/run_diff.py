"""What a run did, apart from when and by which process, so that two runs can be compared."""

from tracewake.policy._reporting.describe import subject
from tracewake.records import Event, Operation, TracewakeError
from tracewake.tui._model.session import ReviewSession
from tracewake.tui._model.worker import BackgroundWorker

MAX_DEEDS = 250_000


class EffectSet(BackgroundWorker):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._first: dict[object, int] = {}

    def missing_from(self, other: "EffectSet") -> list[int]:
        """The first event of each thing that only this run did."""
        return [seq for deed, seq in self._first.items() if deed not in other._first]

    def is_missing_from(self, other: "EffectSet", event: Event) -> bool:
        deed = self._deed(event)
        return deed is not None and other.done and not other.failure and deed not in other._first

    def _deed(self, event: Event) -> object:
        ruling = self._session.ruling(event)
        if ruling.noise or event.operation is Operation.SPAWN:
            return None
        # A request that is sent once too often, or a bad commit, differs from a good one only in its ruling.
        journaled = event.extra.journal is not None or event.operation is Operation.COMMIT
        repeated = journaled and not ruling.permitted
        return event.operation, subject(event, self._session.record.workspace), event.errno, repeated

    def _work(self) -> None:
        for event in self._session.record.events:
            if not self._go_on():
                return
            if (deed := self._deed(event)) is not None:
                self._first.setdefault(deed, event.seq)
            if len(self._first) > MAX_DEEDS:
                raise TracewakeError(f"a run that did over {MAX_DEEDS:,} different things is not compared")
