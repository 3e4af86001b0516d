"""Loads the review's modules and judges the events while the command runs, so that little is left after it.

This only saves time. The result is always that of `review` on the closed record: wherever the work done early
might give another, it is dropped.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from tracewake.policy import Policy
from tracewake.records import Event, Record, open_record
from tracewake.records._storage.store import DirectoryStore
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.lazy_regex import compile_steps
from tracewake.tracer._recorder.local_session import LocalSession
from tracewake.tracer._recorder.session import Session

if TYPE_CHECKING:
    from tracewake.policy import Review
    from tracewake.policy._judging.rules import EventRuling
    from tracewake.policy._review.judge import Judge
    from tracewake.records._storage.pinned_store import PinnedStore

_ALWAYS_NEEDED = ("tracewake.policy._review.judge", "tracewake.records._chain.verify_entries")
_OFTEN_NEEDED = "tracewake.policy._findings.finder"
_GATHER_SECONDS = 0.05
"""How long events gather between two rounds of judging. Each round has a fixed cost."""
_BACK_OFF = 4
"""For each second that the thread had to wait for a core or for the GIL, it rests this many seconds."""
_MAX_REST_SECONDS = 1.0


class _StoppedError(Exception):
    """Ends the thread, and keeps what it has judged."""


class EarlyReview:
    """Works on a thread of its own, in short steps, and only while the recorder has nothing to store."""

    def __init__(self, session: Session, policy: Policy, also_load: Sequence[str] = ()) -> None:
        """`also_load` names the modules that the caller needs in order to show the review."""
        self._path, self._policy = session.path, policy
        self._session = session if isinstance(session, LocalSession) else None
        self._modules = (*_ALWAYS_NEEDED, *also_load)
        self._progress: tuple[Judge, PinnedStore] | None = None
        self._provisional: list[tuple[Event, EventRuling]] = []
        """The rulings on a sandbox's mount points, which hold only if the run goes on to remove them."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tracewake-review", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._session:
            self._session.receiver.has_stored.set()
        if self._thread.is_alive():
            self._thread.join()

    def finish(self) -> "Review":
        """Judge the rest. The record must be closed."""
        self.stop()
        from tracewake.policy._review.judge import Judge
        from tracewake.records._chain.verify_entries import check_seal

        record = open_record(self._path)
        seal = check_seal(record.store)
        judge = None if seal.faults else self._resumed_judge()
        return (judge or Judge(record, self._policy)).judge_all(seal)

    def _resumed_judge(self) -> "Judge | None":
        if self._progress is None:
            return None
        (judge, store), self._progress = self._progress, None
        # A record that looked closed reads no more, so it must have seen all that was written.
        is_whole = judge.record.growing or (self._session and store.lengths == self._session.writer.lengths())
        if not (is_whole and store.release()):
            return None
        judge.record.refresh()
        judge.calls.feed(())
        if any(judge.ruling(event) != ruling for event, ruling in self._provisional):
            return None
        # Repeats of a violation are grouped by tool call, and a call may have been reported after them.
        return None if judge.violating and judge.calls.revision else judge

    def _run(self) -> None:
        try:
            for name in self._modules:
                with self._turn():
                    import_module(name)
            if self._session:
                with self._turn():
                    self._begin(self._session)
            with self._turn():
                import_module(_OFTEN_NEEDED)
            for compile_pattern in compile_steps():
                with self._turn():
                    compile_pattern()
            while self._session and self._progress:
                self._catch_up(self._session, *self._progress)
        except _StoppedError:
            pass
        except Exception as error:  # If it is a real fault, the review of the closed record meets it again.
            self._progress = None
            debug_traceback(error)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Wait until the recorder is idle, and rest afterwards if the step had to share its core."""
        if self._session:
            self._session.receiver.is_idle.wait()
        if self._stopping.is_set():
            raise _StoppedError
        clock, cpu = time.monotonic(), time.thread_time()
        yield
        used = time.thread_time() - cpu
        if (waited := time.monotonic() - clock - used) > used / 2:
            self._stopping.wait(min(_BACK_OFF * waited, _MAX_REST_SECONDS))

    def _begin(self, session: LocalSession) -> None:
        from tracewake.policy._review.judge import Judge
        from tracewake.records._storage.pinned_store import PinnedStore

        store = PinnedStore(DirectoryStore(self._path), session.writer.lengths())
        if (record := Record(self._path, store)).growing:
            self._progress = Judge(record, self._policy), store

    def _catch_up(self, session: LocalSession, judge: "Judge", store: "PinnedStore") -> None:
        """Sleep until the record has grown, and judge what is new."""
        session.receiver.has_stored.wait()
        self._stopping.wait(_GATHER_SECONDS)
        session.receiver.has_stored.clear()
        with self._turn(), session.writer.chain.lock:  # The record cannot close between these two.
            store.lengths = session.writer.lengths()
            judge.record.refresh()
        if not judge.record.growing:
            raise _StoppedError
        for chunk in judge.record.events.batches(judge.judged):
            with self._turn():
                judge.feed(chunk)
                self._provisional += [(it, judge.ruling(it)) for it in chunk if it.extra.placeholder]
