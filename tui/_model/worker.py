"""Work on a thread that gives way to the keyboard."""

import atexit
import threading
import time

from tracewake.records._support.debug import debug_traceback

POLL_SECONDS = 0.05
SLICE = 512
"""Events handled between two chances to give way."""
_COURTESY_SECONDS = 0.05
_LONGEST_WAIT = 0.1


class BackgroundWorker:
    """Subclasses define `_work`, call `_go_on` often, and raise `revision` when there is more to show."""

    _quiet_until = 0.0

    def __init__(self) -> None:
        self.revision = 0
        self.done = False
        self.failure: str | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
        self._rested = 0.0

    @staticmethod
    def give_way() -> None:
        """A frame is due. Each system call made for it would otherwise wait its turn for the interpreter."""
        BackgroundWorker._quiet_until = time.monotonic() + _COURTESY_SECONDS

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _go_on(self) -> bool:
        now = time.monotonic()
        # A key that is held down must slow the work, not stop it.
        if now < BackgroundWorker._quiet_until and now > self._rested + _COURTESY_SECONDS / 5:
            while time.monotonic() < min(BackgroundWorker._quiet_until, now + _LONGEST_WAIT):
                time.sleep(0.01)
            self._rested = time.monotonic()
        return not self._stopped.is_set()

    def _work(self) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        try:
            self._work()
        except Exception as error:
            atexit.register(debug_traceback, error)  # Printing now would garble the screen.
            # A record is untrusted. Whatever it does to this thread must reach the screen as a failure.
            self.failure = str(error) or repr(error)
        self.done = True
        self.revision += 1
