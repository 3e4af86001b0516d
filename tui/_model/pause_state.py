"""Whether a live run is paused, for key handlers that cannot wait for the session to catch up."""

from itertools import groupby

from tracewake.records._record.reader import is_being_written
from tracewake.records._record.run_control import PAUSED_AFTER, ControlRequest
from tracewake.tui._model.session import ReviewSession


class PauseState:
    """Reads the record's latest marks, and counts sent requests whose marks are not written yet."""

    def __init__(self, session: ReviewSession) -> None:
        self._session = session
        self._expected_switches = 0
        """What `switches` will be once the run has obeyed every request that was sent."""
        self._killed = False

    def is_alive(self) -> bool:
        return not self._killed and is_being_written(self._session.record.path)

    def is_paused(self) -> bool:
        return self.is_alive() and self.switches() % 2 == 1

    def switches(self) -> int:
        """How often the run has switched between running and paused. It starts out running."""
        stream, marks = self._session.record.marks, list(self._session.marks)
        stream.refresh()
        marks += [mark for batch in stream.batches(len(marks)) for mark in batch]
        states = [False, *(PAUSED_AFTER[mark.kind] for mark in marks if mark.kind in PAUSED_AFTER)]
        return max(self._expected_switches, sum(1 for _ in groupby(states)) - 1)

    def note_sent(self, request: ControlRequest, switches_before: int) -> None:
        """`switches_before` must be read before sending, or the request's own mark could count twice."""
        pauses = request in (ControlRequest.PAUSE, ControlRequest.ADVANCE)
        self._expected_switches = switches_before + (pauses != switches_before % 2)
        self._killed |= request is ControlRequest.KILL
