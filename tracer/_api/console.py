"""Joins a step to the caller's standard streams, as if the command had been run directly."""

import fcntl
import os
import select
import signal
import stat
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracewake.records._format.model import OutputChunk
from tracewake.tracer._ipc import messages as protocol

_INTERRUPTED = 128 + signal.SIGINT
_INPUT_BYTES = 1 << 18


class CallerConsole:
    """On a terminal the candidate gets a terminal of its own, and the keys are passed to it raw."""

    def __init__(self, command: Sequence[str], stdout: int | None = 1) -> None:
        """`stdout` is where the candidate's goes. With None it gets no input, and its output is not shown."""
        self.command = command
        self._targets = {1: stdout, 2: None if stdout is None else 2}
        self.shares_input = stdout is not None
        self._interactive = stdout is not None and os.isatty(stdout) and _in_foreground()
        self._modes = termios.tcgetattr(0) if self._interactive else []
        self._send: Callable[[protocol.ClientCommand], None] = lambda order: None
        self._waker = -1
        self._typed_interrupt = False
        self.mid_line = False
        """The last thing shown did not end with a newline."""

    @property
    def merged(self) -> bool:
        """Two pipes would lose the order of what is written to one place."""
        if self._targets == {1: 2, 2: 2}:
            return self._interactive
        return self._targets == {1: 1, 2: 2} and os.path.samestat(os.fstat(1), os.fstat(2))

    def environment(self) -> dict[str, str]:
        names = ("TERM", "COLORTERM") if self._interactive else ()
        return {name: os.environ[name] for name in names if name in os.environ}

    def input_file(self) -> tuple[Path | None, bool]:
        """The file that the command gets as its standard input, if any, and whether it can write to it."""
        name, found = os.readlink("/proc/self/fd/0"), os.fstat(0)
        if not (self.shares_input and name.startswith("/")) or stat.S_ISCHR(found.st_mode):
            return None, False
        is_writable = fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        return Path(name if os.path.lexists(name) else name.removesuffix(" (deleted)")), is_writable

    def terminal(self) -> protocol.TerminalSettings | None:
        if not self._interactive:
            return None
        *modes, characters = self._modes
        codes = bytes(code if isinstance(code, int) else ord(code) for code in characters)
        return protocol.TerminalSettings(*termios.tcgetwinsize(0), tuple(modes), codes)

    @contextmanager
    def attached(
        self, send: Callable[[protocol.ClientCommand], None], order: protocol.ExecCommand, *, far: bool
    ) -> Iterator[None]:
        """Starts the step. `far` says that the observer does not have the caller's standard input."""
        self._send = send
        with ExitStack() as stack:
            if self._interactive:
                stack.callback(self._restore)
                tty.setraw(0, termios.TCSADRAIN)
                stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, self._resized))
            send(order)  # Before any input, which would find no step to go to.
            if self._interactive:
                stack.enter_context(self._passing(self._pass_keys))
            elif far and self.shares_input and (_in_foreground() or not os.isatty(0)):
                stack.enter_context(self._passing(self._pass_input))
            elif far:
                send(protocol.StdinData(b""))
            yield

    def show(self, output: OutputChunk) -> None:
        target, data = self._targets[output.descriptor], memoryview(output.data)
        try:
            while target is not None and data:
                select.select([], [target], [])
                with suppress(BlockingIOError):
                    data = data[os.write(target, data) :]
                self.mid_line = not output.data.endswith(b"\n")
        except OSError:
            self._targets[output.descriptor] = None
            self._send(protocol.CloseOutput(output.step, output.descriptor))

    def input_taken(self) -> None:
        os.write(self._waker, b"!")

    def suspend(self) -> None:
        """The candidate has stopped, so the caller's shell should see this job stop too."""
        self._restore()
        os.kill(os.getpid(), signal.SIGTSTP)
        tty.setraw(0, termios.TCSADRAIN)
        self._resized()
        self._send(protocol.ContinueJob())

    def was_interrupted(self, exit_code: int) -> bool:
        """A program that handles Ctrl-C and goes on, as a shell does, was not interrupted."""
        return self._typed_interrupt and exit_code == _INTERRUPTED

    def _restore(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)

    def _resized(self, *_: object) -> None:
        self._send(protocol.ResizeTerminal(*termios.tcgetwinsize(0)))

    @contextmanager
    def _passing(self, work: Callable[[int], None]) -> Iterator[None]:
        woken, self._waker = os.pipe()
        thread = threading.Thread(target=work, args=[woken], name="tracewake-input", daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.close(self._waker)
            thread.join()
            os.close(woken)

    def _pass_input(self, woken: int) -> None:
        with suppress(OSError):
            while woken not in select.select([0, woken], [], [])[0] and (data := os.read(0, _INPUT_BYTES)):
                self._send(protocol.StdinData(data))
                if not os.read(woken, 1):
                    return
        self._send(protocol.StdinData(b""))

    def _pass_keys(self, woken: int) -> None:
        with suppress(OSError):
            while woken not in select.select([0, woken], [], [])[0] and (keys := os.read(0, 4096)):
                self._typed_interrupt |= self._modes[-1][termios.VINTR] in keys
                self._send(protocol.TerminalInput(keys))


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
