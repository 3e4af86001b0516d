"""The command's standard streams: pipes or a pseudo-terminal, whose output is recorded."""

import fcntl
import os
import select
import stat
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tracewake.tracer._ipc.messages import ExecCommand, TerminalSettings
from tracewake.tracer._kernel import libc
from tracewake.tracer._observer.event_loop import EventLoop

_READ_SIZE = 1 << 16
_MAX_DRAINED_READS = 64
"""Limits `drain`, which a background process could otherwise keep reading for ever."""


class CommandStdio:
    def __init__(
        self,
        event_loop: EventLoop,
        user: int | None,
        on_output: Callable[[int, int, bytes], None],
        on_input_taken: Callable[[], None] | None,
    ) -> None:
        """`on_output` gets the step, the fd (1 or 2) and the bytes.

        If `on_input_taken` is given, stdin arrives through `feed` instead of being inherited.
        """
        self._on_input_taken = on_input_taken
        self._fed: int | None = None
        self._unfed = bytearray()
        self._event_loop = event_loop
        self._user = user
        self._on_output = on_output
        self._sources: dict[int, tuple[int, int]] = {}
        self._terminal: tuple[int, int] | None = None
        self._keys = bytearray()

    def open(self, command: ExecCommand) -> tuple[int, int, int]:
        """Return a step's stdin, stdout and stderr. The caller closes them after the fork."""
        if command.terminal:
            output = self._open_terminal(command.step, command.terminal)
            source = os.dup(output)
        else:
            output = self._pipe(command.step, 1)
            source = self._input(command.input)
        return source, output, os.dup(output) if command.merge_output else self._pipe(command.step, 2)

    def drain(self) -> None:
        # This is called three times for each process, and one poll costs less than two failed reads.
        for fd, _ in self._event_loop.ready(0):
            for _ in range(_MAX_DRAINED_READS):
                if fd not in self._sources or not self._read(fd):
                    break

    def is_open(self, step: int) -> bool:
        """Whether some process can still write to this step's stdout or stderr."""
        return any(source == step for source, _ in self._sources.values())

    def terminal_is_raw(self) -> bool:
        return self._terminal is not None and not termios.tcgetattr(self._terminal[1])[3] & termios.ICANON

    def close(self, step: int, number: int) -> None:
        for fd, source in list(self._sources.items()):
            if source == (step, number) and fd not in (self._terminal or ()):
                self._close(fd)

    def type(self, keys: bytes) -> None:
        if self._terminal is None:
            return
        master = self._terminal[0]
        self._keys += keys
        with suppress(BlockingIOError):
            del self._keys[: os.write(master, self._keys) if self._keys else 0]
        events = select.POLLIN | (select.POLLOUT if self._keys else 0)
        self._event_loop.watch(master, self._serve_terminal, events)

    def feed(self, data: bytes) -> None:
        if self._fed is not None and data:
            self._unfed += data
            self._event_loop.watch(self._fed, self._serve_input, select.POLLOUT)
        else:
            self._end_input()

    def _serve_input(self) -> None:
        assert self._fed is not None and self._on_input_taken is not None
        try:
            del self._unfed[: os.write(self._fed, self._unfed)]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._end_input()
            return
        if not self._unfed:
            self._event_loop.forget(self._fed)
            self._on_input_taken()

    def _end_input(self) -> None:
        if self._fed is not None:
            self._event_loop.forget(self._fed)
            os.close(self._fed)
        self._fed = None
        self._unfed.clear()

    def resize(self, rows: int, columns: int) -> None:
        if self._terminal:
            termios.tcsetwinsize(self._terminal[0], (rows, columns))

    def _open_terminal(self, step: int, terminal: TerminalSettings) -> int:
        if self._terminal is None:
            # Make the pty the controlling terminal of the observer's session, which job control needs.
            self._terminal = os.openpty()
            fcntl.ioctl(self._terminal[1], termios.TIOCSCTTY, 0)
            os.set_blocking(self._terminal[0], False)
            self._allow_reopen(self._terminal[1])
        master, slave = self._terminal
        modes: list[int | list[int]] = [*terminal.modes, list(terminal.characters)]
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        self.resize(terminal.rows, terminal.columns)
        self._sources[master] = step, 1
        self._event_loop.watch(master, self._serve_terminal)
        return os.dup(slave)

    def _serve_terminal(self) -> None:
        assert self._terminal is not None
        self._read(self._terminal[0])
        self.type(b"")

    def _input(self, data: bytes | None) -> int:
        if data is None and self._on_input_taken:
            self._end_input()
            theirs, self._fed = os.pipe()
            os.set_blocking(self._fed, False)
            self._allow_reopen(theirs)
            return theirs
        if data is None:
            if self._user is not None and os.readlink("/proc/self/fd/0").startswith("pipe:"):
                # Opening /dev/stdin checks the pipe's mode, and the caller's pipe belongs to root.
                os.fchmod(0, stat.S_IMODE(os.fstat(0).st_mode) | stat.S_IROTH)
            return os.dup(0)
        if not data:
            return os.open(os.devnull, os.O_RDONLY)
        fd = libc.memfd_create("input")
        with open(fd, "wb", closefd=False) as file:
            file.write(data)
        os.lseek(fd, 0, os.SEEK_SET)
        return fd

    def _pipe(self, step: int, number: int) -> int:
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._allow_reopen(theirs)
        self._sources[ours] = step, number
        self._event_loop.watch(ours, partial(self._read, ours))
        return theirs

    def _allow_reopen(self, fd: int) -> None:
        """Let the command's user reopen this fd through /proc, as `> /dev/stderr` does."""
        if self._user is not None:
            try:
                os.fchown(fd, self._user, self._user)
            except PermissionError:  # In a container the observer lacks CAP_CHOWN.
                os.fchmod(fd, 0o666)

    def _read(self, fd: int) -> bool:
        try:
            data = os.read(fd, _READ_SIZE)
        except BlockingIOError:
            return False
        if data:
            self._on_output(*self._sources[fd], data)
        else:
            self._close(fd)
        return bool(data)

    def _close(self, fd: int) -> None:
        self._event_loop.forget(fd)
        del self._sources[fd]
        os.close(fd)
