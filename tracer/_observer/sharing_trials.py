"""Finds out during a run whether sharing a CPU with the tracee is faster on this machine.

Where waking an idle CPU is slow, sharing halves the time of a stop. Where it is fast, sharing can double
it, because the two processes no longer work at the same time. Only timing tells such machines apart.
"""

import sys

from tracewake.tracer._kernel.switches import ALWAYS_SHARE, is_switched

PERIOD_STOPS = 256
_MAX_GAP_SECONDS = 0.0002
"""A longer time between two stops is the tracee's own work or sleep, and counts as this long."""
_MIN_PINNED_STOPS = PERIOD_STOPS // 8
"""With fewer, as while many tasks take turns, the two periods were run alike and are not compared."""
_MAX_LEAD = 5
_MUST_SAVE = 0.2
"""Sharing wins only if it saves this share of the time. A smaller difference is mostly chance."""


class SharingTrials:
    """Times periods of stops, and now and then runs one period the other way to compare the two.

    The further one way leads in the comparisons that it has won, the less often the other is tried.
    """

    def __init__(self) -> None:
        self.should_share = is_switched(ALWAYS_SHARE)
        self._lead = 0
        """The comparisons that sharing has won, less those that it has lost."""
        self._periods_to_trial = 1
        """0 during a trial, which is a period that is run the other way."""
        self._usual = 0.0, 0
        """The seconds and the pinned stops of the period before the trial."""
        self._seconds = self.last_stop = 0.0
        self._pinned_stops = 0
        self.stops_left = sys.maxsize if self.should_share else PERIOD_STOPS
        """In this period."""

    def count_stops(self, now: float, count: int, is_pinned: bool) -> None:
        gap, self.last_stop = now - self.last_stop, now
        longest = count * _MAX_GAP_SECONDS
        self._seconds += gap if gap < longest else longest
        self._pinned_stops += count * is_pinned
        self.stops_left -= count
        if not self.stops_left:
            end_period = self._end_usual_period if self._periods_to_trial else self._end_trial
            end_period(self._seconds, self._pinned_stops)
            self._seconds, self._pinned_stops, self.stops_left = 0.0, 0, PERIOD_STOPS

    def _end_usual_period(self, seconds: float, pinned_stops: int) -> None:
        self._usual = seconds, pinned_stops
        self._periods_to_trial -= 1
        if not self._periods_to_trial:
            self.should_share = not self.should_share

    def _end_trial(self, seconds: float, pinned_stops: int) -> None:
        """Go back to the usual way, unless the comparison takes away its lead."""
        usual_seconds, usual_pinned_stops = self._usual
        self.should_share, self._periods_to_trial = not self.should_share, 1 << abs(self._lead)
        if pinned_stops + usual_pinned_stops < _MIN_PINNED_STOPS:
            return
        shared, apart = (usual_seconds, seconds) if self.should_share else (seconds, usual_seconds)
        has_sharing_won = shared < apart * (1 - _MUST_SAVE)
        has_usual_won = has_sharing_won == self.should_share
        self._lead = max(-_MAX_LEAD, min(self._lead + (1 if has_sharing_won else -1), _MAX_LEAD))
        self.should_share = self._lead > 0 if self._lead else has_sharing_won
        self._periods_to_trial = 1 << abs(self._lead) if has_usual_won else 1
