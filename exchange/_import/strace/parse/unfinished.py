"""Joins `<unfinished ...>` and `resumed` lines into whole syscalls, and assigns each to its task."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import ImportBudget
from tracewake.exchange._import.strace.parse.arguments import ParsedSyscall, parse_call
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.exchange._import.strace.parse.prefix import LogLine
from tracewake.records._format.events import LogPosition

SPAWNING = frozenset({"clone", "clone3", "fork", "vfork"})
UNNAMED = 0
"""The tid that stands for the first task, in a log that does not give its real one."""

_UNFINISHED = re.compile(rb" <(?:unfinished|detached|pid changed to \d+) \.\.\.>\Z")
_RESUMED = re.compile(rb"<\.\.\. (\S{1,64}) resumed>")
_ENDED = re.compile(
    rb"\+\+\+ (?:exited with (\d{1,3})|killed by (SIG\w{1,16})(?: \(core dumped\))?"
    rb"|superseded by execve in pid (\d{1,7})(?:<[^<>]*>)?) \+\+\+\Z"
)
_SIGNAL = re.compile(rb"--- (?:stopped by )?SIG\w+ (?:[{(].*[})] )?---\Z")
_LINE_OVERHEAD = 1000
_NO_PID = "a line does not say which process it is about, as when strace -A has put two runs in one file"
_NOT_STRACE = (
    "a line is cut off or wrapped, or is not strace's account of a call; strace -o keeps other output out"
)


@dataclass(frozen=True, slots=True)
class ProcessExit:
    status: int | None = None
    signal: str | None = None
    """Both are None for a thread that called exec, and so continues under its process's pid."""


@dataclass(slots=True)
class LogEntry:
    source: LogPosition
    micros: int | None
    tid: int
    what: ParsedSyscall | ProcessExit | str
    """A syscall, an exit, or the reason why the line cannot be used."""
    size: int = 0

    @property
    def child(self) -> int | None:
        what = self.what
        return what.value or None if isinstance(what, ParsedSyscall) and what.name in SPAWNING else None


def read_entries(log: StraceLog, root: int) -> Iterator[LogEntry]:
    """Yield entries in the order that syscalls returned, but never before the clone that made their task."""
    return _in_spawn_order(_UnfinishedJoiner(root, log.quiet).entries(log.lines()), root)


class _UnfinishedJoiner:
    def __init__(self, root: int, quiet: bool) -> None:
        self._quiet = quiet
        self._live = {root}
        self._expected: set[int] = set()
        """Children that have been created but have no line yet."""
        self._early: set[int] = set()
        """Tasks whose first line came before the clone that created them had returned."""
        self._unnamed = root == UNNAMED
        self._alias: int | None = None
        self._begun: dict[int, LogLine] = {}
        self._waiting = ImportBudget(limits.WAITING_BYTES, "bytes in unfinished calls")
        self._unreadable = ImportBudget(limits.UNREADABLE_LINES, "lines that are not strace's")

    def entries(self, lines: Iterable[LogLine]) -> Iterator[LogEntry]:
        for line in lines:
            text = line.text
            if text.startswith(b"---") and _SIGNAL.match(text):
                self._owner(line)
            elif text.startswith(b"+++") and (ended := _ENDED.match(text)):
                yield from self._end(line, ended)
            elif (tid := self._owner(line)) is None:
                yield self._unusable(line, _NO_PID if parse_call(text) else _NOT_STRACE)
            else:
                yield from self._call(line, tid)
        for tid in list(self._begun):
            yield from self._abandon(tid)

    def _owner(self, line: LogLine) -> int | None:
        """Return a line's task. On standard error, strace omits the pid while it traces only one task."""
        if line.tid is None:
            candidates = self._live or self._expected
            if len(candidates) != 1:
                return None
            (tid,) = candidates
        else:
            tid = UNNAMED if line.tid == self._alias else line.tid
        if tid in self._live:
            return tid
        if tid in self._expected:
            self._expected.remove(tid)
        elif self._unnamed and (line.text.startswith(b"<...") or not self._is_spawning()):
            self._unnamed, self._alias, tid = False, tid, UNNAMED
        else:
            self._early.add(tid)
        self._live.add(tid)
        return tid

    def _is_spawning(self) -> bool:
        return any(line.text.startswith((b"clone", b"fork", b"vfork")) for line in self._begun.values())

    def _call(self, line: LogLine, tid: int) -> Iterator[LogEntry]:
        if line.text.startswith(b"<") and (resumed := _RESUMED.match(line.text)):
            begun = self._take(tid)
            if begun is None or not begun.text.startswith(resumed[1] + b"("):
                hint = ", as with strace -qqq" if resumed[1].startswith(b"execve") else ""
                yield self._unusable(line, f"a call is resumed whose start is not in the log{hint}")
                return
            line = line._replace(source=begun.source, text=begun.text + line.text[resumed.end() :])
        elif tid in self._begun:
            yield self._unusable(self._begun[tid], "a call is left unfinished, and its task goes on")
            yield from self._abandon(tid)
        text = line.text
        if text.endswith(b"...>") and (left := _UNFINISHED.search(text, max(0, len(text) - 40))):
            self._waiting.take(left.start() + _LINE_OVERHEAD)
            self._begun[tid] = line._replace(text=line.text[: left.start()])
        else:
            yield from self._whole(line, tid)

    def _whole(self, line: LogLine, tid: int) -> Iterator[LogEntry]:
        if not (call := parse_call(line.text)):
            yield self._unusable(line, _NOT_STRACE)
            return
        if call.value is None:
            call.arguments[-1] = call.arguments[-1].removesuffix(b"<unfinished ...>").strip()
        entry = LogEntry(line.source, line.micros, tid, call, len(line.text))
        if (child := entry.child) in self._early:
            self._early.remove(child)
        elif child:
            self._expected.add(child)
        yield entry
        if self._quiet and call.name in ("exit", "exit_group") and call.errno is None:
            self._live.discard(tid)
            status = int(call.arguments[0]) & 0xFF if re.fullmatch(rb"-?\d{1,10}", call.arguments[0]) else 0
            yield LogEntry(line.source, line.micros, tid, ProcessExit(status))

    def _end(self, line: LogLine, ended: re.Match[bytes]) -> Iterator[LogEntry]:
        if thread := int(ended[3] or 0):
            self._live.discard(thread)
        if (tid := self._owner(line)) is None:
            yield self._unusable(line, _NO_PID)
            return
        yield from self._abandon(tid)
        if thread:
            if thread in self._begun:
                self._begun[tid] = self._begun.pop(thread)
            yield LogEntry(line.source, line.micros, thread, ProcessExit())
        else:
            self._live.discard(tid)
            ending = ProcessExit(signal=ended[2].decode()) if ended[2] else ProcessExit(int(ended[1] or 0))
            yield LogEntry(line.source, line.micros, tid, ending)

    def _abandon(self, tid: int) -> Iterator[LogEntry]:
        """Yield the task's unfinished syscall with an unknown result, since it may have taken effect."""
        if begun := self._take(tid):
            yield from self._whole(begun._replace(text=begun.text + b") = ?"), tid)

    def _take(self, tid: int) -> LogLine | None:
        if begun := self._begun.pop(tid, None):
            self._waiting.give(len(begun.text) + _LINE_OVERHEAD)
        return begun

    def _unusable(self, line: LogLine, reason: str) -> LogEntry:
        self._unreadable.take(1)
        if reason is _NOT_STRACE and line.text.startswith(b"```"):
            reason = "a line is Markdown's fence; remove the lines with ```"
        return LogEntry(line.source, None, UNNAMED, reason)


def _in_spawn_order(entries: Iterable[LogEntry], root: int) -> Iterator[LogEntry]:
    """Delay entries until their task's clone has returned, which is often after the child's first lines."""
    known = {root}
    held: deque[LogEntry] = deque()
    holding: set[int] = set()
    size = 0
    for entry in entries:
        if (child := entry.child) in holding and child not in known:
            held.insert(next((at for at, it in enumerate(held) if it.tid == child), len(held)), entry)
        else:
            held.append(entry)
        holding.add(entry.tid)
        size += entry.size + _LINE_OVERHEAD
        while held and (held[0].tid in known or isinstance(held[0].what, str) or size > limits.WAITING_BYTES):
            first = held.popleft()
            size -= first.size + _LINE_OVERHEAD
            if isinstance(first.what, ProcessExit):
                known.discard(first.tid)
            elif isinstance(first.what, ParsedSyscall):
                known.update((first.tid, first.child or first.tid))
            yield first
        if not held:
            holding.clear()
    yield from held
