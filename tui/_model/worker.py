"""Background work on a thread that sleeps while the UI answers a key."""

import atexit
import threading
import time

from tracewake.records._support.debug import debug_traceback

POLL_SECONDS = 0.05
SLICE = 512
"""The number of events handled between two calls of `_should_continue`."""
_YIELD_SECONDS = 0.05
_LONGEST_WAIT = 0.1


class BackgroundWorker:
    """Subclasses define `_work`, call `_should_continue` often, and increase `revision` to get a redraw."""

    _paused_until = 0.0

    def __init__(self) -> None:
        self.revision = 0
        self.done = False
        self.failure: str | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
        self._last_resumed = 0.0

    @staticmethod
    def yield_to_ui() -> None:
        """Pause all workers briefly, so that the UI thread need not wait for the GIL after each syscall."""
        BackgroundWorker._paused_until = time.monotonic() + _YIELD_SECONDS

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _should_continue(self) -> bool:
        now = time.monotonic()
        # Work a little between pauses. Otherwise a key that is held down would stop the work.
        if now < BackgroundWorker._paused_until and now > self._last_resumed + _YIELD_SECONDS / 5:
            while time.monotonic() < min(BackgroundWorker._paused_until, now + _LONGEST_WAIT):
                time.sleep(0.01)
            self._last_resumed = time.monotonic()
        return not self._stopped.is_set()

    def _work(self) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        try:
            self._work()
        except Exception as error:
            atexit.register(debug_traceback, error)  # Printing now would garble the screen.
            # A record is untrusted input. Any exception that it causes must be shown as a failure.
            self.failure = str(error) or repr(error)
        self.done = True
        self.revision += 1
