"""The candidate's processes and threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tracewake.tracer._kernel import libc, ptrace

if TYPE_CHECKING:
    from tracewake.tracer._calls.closing import Lookout

_PATH_MAX = 4096

Finish = Callable[[int | None], None]
"""Takes a call's result, or minus its error number, or None if the task was killed first."""


class Unreadable(Exception):
    """A call's arguments make no sense. The kernel should refuse it too; if not, that is a gap."""


@dataclass(slots=True, eq=False)
class Process:
    pid: int
    step: int
    program: bytes
    threaded: bool = False
    lookouts: "set[Lookout]" = field(default_factory=set)
    """One for each open that is in progress, if it has threads."""
    last_mapped: bytes | None = None
    """The runtime file that it mapped last. A loader maps each library in several pieces."""
    latent_mappings: bool = False
    """It has mapped a file in a way that a later mprotect could make readable or writable."""


@dataclass(slots=True, eq=False)
class Task:
    """One thread."""

    tid: int
    process: Process
    finish: Finish | None = None
    """Set between the entry to a call and its exit."""
    may_go_early: bool = False
    """Set at an exit stop, until the task is resumed. See `let_go`."""
    descriptors: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.renumber(self.tid)

    def renumber(self, tid: int) -> None:
        self.tid = tid
        self.descriptors = b"/proc/%d/fd/" % tid

    def let_go(self) -> None:
        """Resume it from an exit stop now, so that the rest of the decoding costs it no time.

        It cannot get past its next stop before this one is dealt with, so no name can change meanwhile.
        """
        if self.may_go_early:
            self.may_go_early = False
            ptrace.resume(ptrace.CONT, self.tid, 0)

    def read(self, address: int, length: int) -> bytes:
        data = b""
        while len(data) < length:
            data += self._read_some(address + len(data), length - len(data))
        return data

    def read_string(self, address: int) -> bytes:
        text = b""
        while len(text) < _PATH_MAX:
            piece, ended, _ = self._read_some(address + len(text), 256).partition(b"\0")
            text += piece
            if ended:
                return text
        raise Unreadable("a name is too long")

    def _read_some(self, address: int, length: int) -> bytes:
        try:
            return libc.read_memory(self.tid, address, length)
        except OSError as error:
            raise Unreadable(f"its memory cannot be read ({error.strerror})") from None
