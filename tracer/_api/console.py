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
from functools import partial
from pathlib import Path

from tracewake.records._format.model import OutputChunk
from tracewake.tracer._api.step_executor import StepExecutor
from tracewake.tracer._ipc import messages

_INTERRUPTED = 128 + signal.SIGINT
_INPUT_BYTES = 1 << 18


class CallerConsole:
    """The caller's stdin, stdout and stderr. On a terminal, the candidate gets a pty and raw keystrokes."""

    def __init__(self, command: Sequence[str], stdout: int | None = 1) -> None:
        """`stdout` is the fd for the candidate's stdout. With None it gets no input and shows no output."""
        self.command = command
        self._targets = {1: stdout, 2: None if stdout is None else 2}
        self.shares_input = stdout is not None
        self._interactive = stdout is not None and os.isatty(stdout) and _in_foreground()
        self._modes = termios.tcgetattr(0) if self._interactive else []
        self._send: Callable[[messages.ClientCommand], None] = lambda command: None
        self._wake_fd = -1
        self._typed_interrupt = False
        self._held_lines: list[Callable[[], None]] = []
        self.mid_line = False
        """Whether the last output that was shown lacks a final newline."""

    @property
    def merged(self) -> bool:
        """Whether stdout and stderr go to one place, where two pipes would lose the order of the writes."""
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

    def terminal(self) -> messages.TerminalSettings | None:
        if not self._interactive:
            return None
        *modes, characters = self._modes
        codes = bytes(code if isinstance(code, int) else ord(code) for code in characters)
        return messages.TerminalSettings(*termios.tcgetwinsize(0), tuple(modes), codes)

    def run_step(
        self,
        executor: StepExecutor,
        step: messages.ExecCommand,
        *,
        forwards_stdin: bool,
        on_submitted: Callable[[], None],
    ) -> messages.StepEnded:
        """Run `step` and wait for it. Set `forwards_stdin` if the observer has not inherited our stdin."""
        self._send = executor.session.send
        with ExitStack() as stack:
            stack.callback(self._show_held_lines)
            if self._interactive:
                stack.callback(self._restore)
                tty.setraw(0, termios.TCSADRAIN)
                stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, self._resized))
            result = executor.submit(step)  # Input that is sent before the step starts would be lost.
            if self._interactive:
                stack.enter_context(self._input_thread(self._forward_keys))
            elif forwards_stdin and self.shares_input and (_in_foreground() or not os.isatty(0)):
                stack.enter_context(self._input_thread(self._forward_stdin))
            elif forwards_stdin:
                self._send(messages.StdinData(b""))
            on_submitted()
            return executor.wait(result, self._on_reply)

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
            self._send(messages.CloseOutput(output.step, output.descriptor))

    def notify(self, show: Callable[[str], None], line: str, terminal_is_raw: bool) -> None:
        """Show a line of Tracewake's own. It waits while a program such as an agent draws on the terminal."""
        if self.shares_input:  # Otherwise the TUI has the terminal.
            self._held_lines.append(partial(show, line))
            if not (terminal_is_raw and os.isatty(2)):
                self._show_held_lines()

    def _show_held_lines(self) -> None:
        lines, self._held_lines = self._held_lines, []
        on_terminal = self._interactive and os.isatty(2)
        with suppress(OSError):
            if lines and self.mid_line and (on_terminal or self.merged):
                os.write(2, b"\r\n" if on_terminal else b"\n")
                self.mid_line = False
            for show in lines:
                show()
                if on_terminal:
                    os.write(2, b"\r")  # In raw mode a newline leaves the cursor in its column.

    def _on_reply(self, reply: messages.ObserverReply) -> None:
        if isinstance(reply, messages.InputTaken):
            os.write(self._wake_fd, b"!")
        elif isinstance(reply, messages.JobSuspended):
            self._suspend()

    def _suspend(self) -> None:
        """Stop this process as the candidate has stopped, so that the caller's shell sees a stopped job."""
        self._restore()
        os.kill(os.getpid(), signal.SIGTSTP)
        tty.setraw(0, termios.TCSADRAIN)
        self._resized()
        self._send(messages.ContinueJob())

    def was_interrupted(self, exit_code: int) -> bool:
        """Whether a typed Ctrl-C ended the command. False if it handled the signal, as a shell does."""
        return self._typed_interrupt and exit_code == _INTERRUPTED

    def _restore(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)

    def _resized(self, *_: object) -> None:
        self._send(messages.ResizeTerminal(*termios.tcgetwinsize(0)))

    @contextmanager
    def _input_thread(self, work: Callable[[int], None]) -> Iterator[None]:
        wakeup, self._wake_fd = os.pipe()
        thread = threading.Thread(target=work, args=[wakeup], name="tracewake-input", daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.close(self._wake_fd)
            thread.join()
            os.close(wakeup)

    def _forward_stdin(self, wakeup: int) -> None:
        with suppress(OSError):
            while wakeup not in select.select([0, wakeup], [], [])[0] and (data := os.read(0, _INPUT_BYTES)):
                self._send(messages.StdinData(data))
                if not os.read(wakeup, 1):
                    return
        self._send(messages.StdinData(b""))

    def _forward_keys(self, wakeup: int) -> None:
        with suppress(OSError):
            while wakeup not in select.select([0, wakeup], [], [])[0] and (keys := os.read(0, 4096)):
                self._typed_interrupt |= self._modes[-1][termios.VINTR] in keys
                self._send(messages.TerminalInput(keys))


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
