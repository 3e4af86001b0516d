"""Merges the lines of one log, which is a single file or the files of `strace -ff`."""

import heapq
import re
from collections.abc import Iterator
from itertools import count

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import ImportBudget
from tracewake.exchange._import.logfile import LogFile, unpacking_budget
from tracewake.exchange._import.strace.parse import prefix
from tracewake.exchange._import.strace.parse.prefix import LogLine, TimestampReader

_SPAWN = rb"(?:clone3?|v?fork)\([^\r\n]*\) ++= (?P<child>\d{1,7})\b"
_SPAWN_LINE = re.compile(_SPAWN)
_SPAWN_LINES = re.compile(rb"(?<![^\r\n])%s%s" % (prefix.PREFIX.pattern, _SPAWN))
_EXIT_LINES = re.compile(rb"(?<![^\r\n])%s\+\+\+ exited with " % prefix.PREFIX.pattern)


class StraceLog:
    """One log. The constructor reads every file once, to hash it and to enforce the size limits."""

    def __init__(
        self, name: str, files: dict[int | None, LogFile], unpacking: ImportBudget | None = None
    ) -> None:
        """`files` has a tid as the key of each file from -ff, or None as the key of a single file."""
        self.name = name
        self.files = files
        self.split = None not in files
        self.quiet = True
        """Whether the log has no "+++ exited" lines, as with -qq."""
        children, unpacking = set(), unpacking or unpacking_budget()
        for file in files.values():
            for block in map(prefix.strip_formatting, file.blocks(unpacking)):
                if self.quiet and b"+++ exited" in block and _EXIT_LINES.search(block):
                    self.quiet = False
                if self.split and (b"clone" in block or b"fork" in block):
                    spawned = (int(spawn["child"]) for spawn in _SPAWN_LINES.finditer(block))
                    children |= {child for child in spawned if child in files}
        self._tasks = sorted(files, key=lambda tid: (tid in children, tid))
        self.clock = TimestampReader()
        self.first = next(prefix.read_lines(files[self._tasks[0]], self.clock, self._tasks[0]), None)
        self.ordered = not self.split or self.clock.fine
        """Whether the true order of lines is known. If not, a child's lines are read right after its fork."""

    def lines(self) -> Iterator[LogLine]:
        if not self.split:
            yield from prefix.read_lines(self.files[None], TimestampReader())
            return
        unread = dict(self.files)
        for tid in self._tasks:
            if tid in unread:
                yield from self._process_tree(tid, unread)

    def _process_tree(self, root: int | None, unread: dict[int | None, LogFile]) -> Iterator[LogLine]:
        heap: list[tuple[int, int, LogLine, Iterator[LogLine]]] = []
        start_order = count()
        waiting = ImportBudget(limits.WAITING_BYTES, "bytes in lines that wait for their turn")

        def push(lines: Iterator[LogLine], started: int) -> None:
            if line := next(lines, None):
                waiting.take(len(line.text))
                turn = (line.micros or 0) if self.ordered else -started
                heapq.heappush(heap, (turn, started, line, lines))

        def start(tid: int | None, now: int | None) -> None:
            push(prefix.read_lines(unread.pop(tid), TimestampReader(now), tid), next(start_order))

        start(root, None)
        while heap:
            _, started, line, lines = heapq.heappop(heap)
            waiting.give(len(line.text))
            yield line
            push(lines, started)
            if (spawn := _SPAWN_LINE.match(line.text)) and int(spawn["child"]) in unread:
                start(int(spawn["child"]), line.micros)
