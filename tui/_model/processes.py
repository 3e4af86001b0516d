"""The tree of a run's processes, built from its spawn, execute and exit events."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tracewake.records import Event, Operation

_MAX_INDENT = 12


@dataclass(eq=False, slots=True)
class ProcessNode:
    pid: int
    first: int
    """The event that spawned the process, or else the process's own first event."""
    program: bytes
    parent: "ProcessNode | None" = None
    runs: list[int] = field(default_factory=list)
    """The events at which the process executed a program."""
    last: int | None = None
    """The process's `exit` event."""
    children: list["ProcessNode"] = field(default_factory=list)


class ProcessTree:
    def __init__(self) -> None:
        self._roots: list[ProcessNode] = []
        self._by_pid: dict[int, list[ProcessNode]] = {}
        self._alive: dict[int, ProcessNode] = {}
        self._count = 0
        self._tree: list[tuple[str, ProcessNode]] = []
        self._rows: dict[ProcessNode, int] = {}

    def feed(self, events: Iterable[Event]) -> None:
        for event in events:
            process = self._alive.get(event.pid) or self._first_seen(event)
            if process is None:
                continue
            operation = event.operation
            if operation is Operation.SPAWN and event.extra.child:
                self._add(ProcessNode(event.extra.child, event.seq, event.program, process))
            elif operation is Operation.EXECUTE and event.completed and not event.extra.interpreter:
                process.runs.append(event.seq)
            elif operation is Operation.EXIT:
                process.last = event.seq
                del self._alive[event.pid]

    def tree(self) -> list[tuple[str, ProcessNode]]:
        """Each process below its parent, with the branches to draw before it."""
        if len(self._tree) < self._count:
            tree = []
            waiting = [("", "", root) for root in reversed(self._roots)]
            while waiting:
                branch, below, process = waiting.pop()
                tree.append((branch, process))
                below = below[-2 * _MAX_INDENT :]
                for number, child in enumerate(reversed(process.children)):
                    own, under = ("├ ", "│ ") if number else ("└ ", "  ")
                    waiting.append((below + own, below + under, child))
            self._tree, self._rows = tree, {process: row for row, (_, process) in enumerate(tree)}
        return self._tree

    def row_of(self, event: Event) -> int | None:
        """The index in `tree` of the event's process. A pid can be reused, so the event's time decides."""
        self.tree()
        known = [process for process in self._by_pid.get(event.pid, ()) if process.first <= event.seq]
        return self._rows.get(known[-1]) if known else None

    def _first_seen(self, event: Event) -> ProcessNode | None:
        # A service event can name a process that has exited, and the observer's own events have no process.
        if not event.pid or event.extra.journal is not None or event.operation is Operation.GAP:
            return None
        return self._add(ProcessNode(event.pid, event.seq, event.program))

    def _add(self, process: ProcessNode) -> ProcessNode:
        (process.parent.children if process.parent else self._roots).append(process)
        self._by_pid.setdefault(process.pid, []).append(process)
        self._alive[process.pid] = process
        self._count += 1
        return process
