"""Keeps what each process ran, read and changed. This is the only part of findings that sees every event."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct, field

from tracewake.policy._activity.model import NEVER
from tracewake.policy._activity.summary import SYSTEM_PREFIXES
from tracewake.policy._judging.inventory_check import CHANGING
from tracewake.records import Event, Operation, Record
from tracewake.records._format.compact import compact
from tracewake.records._support.text import encode

_LIBRARIES = (
    *(b"/usr/lib", b"/usr/local/lib", b"/lib", b"/usr/include/", b"/usr/share/", b"/etc/"),
    *(b"/proc/", b"/sys/", b"/dev/null", b"/dev/tty", b"/dev/urandom", b"/dev/pts/"),
)
_LOOKS = frozenset({Operation.READ, Operation.MAP_READ, Operation.METADATA})
_MAX_ANCESTORS = 64


class ProcessFacts(Struct, eq=False):
    """One process, from its fork to its exit."""

    step: int
    seq: int
    parent: "ProcessFacts | None" = None
    end_seq: int = NEVER
    listens: bool = False
    """Whether it bound a socket, as a server does."""
    children: "list[ProcessFacts]" = field(default_factory=list)
    scripts: list[bytes] | None = None
    """The cache of `run_facts.scripts_of`."""
    changes: list[Event] = field(default_factory=list)
    executions: list[Event] = field(default_factory=list)
    reads: dict[bytes, int] = field(default_factory=dict)
    """The `seq` of the first open or exec of each file. Unchanged system libraries are left out."""

    @property
    def argv(self) -> tuple[bytes, ...]:
        """That of its last exec, or else of the process that it was forked from."""
        if self.executions:
            return self.executions[-1].extra.argv
        return next((it.executions[-1].extra.argv for it in self.lineage() if it.executions), ())

    @property
    def program(self) -> bytes:
        """The file name in `argv[0]`. For a `#!` script, that is its interpreter."""
        return argv[0].rpartition(b"/")[2] if (argv := self.argv) else b""

    def lineage(self) -> Iterator["ProcessFacts"]:
        """This process, and then its ancestors."""
        process: ProcessFacts | None = self
        for _ in range(_MAX_ANCESTORS):
            if process is None:
                return
            yield process
            process = process.parent

    def descendants(self) -> "list[ProcessFacts]":
        """This process, and all that it started."""
        found = [self]
        for process in found:
            found.extend(process.children)
        return found


class ProcessLog:
    """Feed it a record's events in order."""

    def __init__(self, record: Record) -> None:
        self.processes: list[ProcessFacts] = []
        self.changes: list[Event] = []
        """The events that changed a file. Of one process's writes to one file in a row, only the first."""
        self.actors: dict[int, ProcessFacts] = {}
        """The process of each event in `changes`, by `seq`."""
        self.libraries: set[bytes] = set()
        """The system's and the toolchains' files that were read."""
        self.rereads: dict[tuple[ProcessFacts, bytes], int] = {}
        """The `seq` of the last open, if a process opened a file more than once."""
        self.symlink_reads: list[Event] = []
        """The opens and execs that followed a symlink which the run had made."""
        self._workspace = record.workspace + b"/"
        toolchains = (encode(it) + b"/" for it in record.header.isolation.toolchains)
        self._library_folders = (*_LIBRARIES, *toolchains)
        self._system_libraries: set[bytes] = set()
        """Those of `libraries` that no summary lists."""
        self._running: dict[int, ProcessFacts] = {}
        self._changed: set[bytes | None] = set()
        self._last_writer: dict[bytes | None, int] = {}
        self._handlers: dict[Operation, Callable[[Event], None]] = {
            **dict.fromkeys((*CHANGING, Operation.MAP_WRITE), self._on_change),
            Operation.WRITE: self._on_write,
            Operation.EXECUTE: self._on_execute,
            Operation.SPAWN: self._on_spawn,
            Operation.EXIT: self._on_exit,
            Operation.BIND: self._on_bind,
        }

    @property
    def may_hold_findings(self) -> bool:
        """Every finding rests on a change to a file, or on a read of git's objects."""
        return bool(self.changes) or any(b"/objects/" in path for it in self.processes for path in it.reads)

    def feed(self, events: Iterable[Event]) -> list[Event]:
        """Take the next events, and return those that other indexes of files and processes need too.

        That leaves out most: reads, lookups, failed opens, and repeated opens of the system's libraries.
        """
        handlers, libraries, system = self._handlers, self.libraries, self._system_libraries
        acts, looks, opening = [], _LOOKS, Operation.OPEN_READ
        for event in events:
            operation = event.operation
            if operation is opening:
                if event.errno is None and event.path not in system:
                    acts.append(event)
                    if event.path not in libraries:
                        self._on_open(event)
            elif operation not in looks:
                acts.append(event)
                if operation in handlers and event.errno is None:
                    handlers[operation](event)
        return acts

    def _process(self, event: Event) -> ProcessFacts:
        process = self._running.get(event.pid)
        if process is None or process.step != event.step:
            process = self._running[event.pid] = ProcessFacts(event.step, event.seq)
            self.processes.append(process)
        return process

    def _on_spawn(self, event: Event) -> None:
        if event.extra.child:
            parent = self._process(event)
            child = ProcessFacts(event.step, event.seq, parent)
            parent.children.append(child)
            self._running[event.extra.child] = child
            self.processes.append(child)

    def _on_exit(self, event: Event) -> None:
        self._process(event).end_seq = event.seq

    def _on_bind(self, event: Event) -> None:
        self._process(event).listens = True

    def _note_symlinks(self, event: Event) -> None:
        for link, _ in event.extra.links:
            if link in self._changed:
                self.symlink_reads.append(event)
                return

    def _on_execute(self, event: Event) -> None:
        process = self._process(event)
        if not event.extra.interpreter:
            process.executions.append(event)
        process.reads.setdefault(event.location or b"", event.seq)
        self._note_symlinks(event)

    def _on_open(self, event: Event) -> None:
        extra = event.extra
        path = extra.via or event.path or b""
        is_library = not path.startswith(self._workspace) and path.startswith(self._library_folders)
        if is_library and path not in self._changed:
            self.libraries.add(path)
            if path.startswith(SYSTEM_PREFIXES) and not path.startswith(b"/dev/shm/"):
                self._system_libraries.add(path)
        elif not extra.directory:
            process = self._process(event)
            if process.reads.setdefault(path, event.seq) != event.seq:
                self.rereads[process, path] = event.seq
            if extra.links:
                self._note_symlinks(event)

    def _on_write(self, event: Event) -> None:
        if self._last_writer.get(event.path) != event.pid:
            self._on_change(event)
            self._last_writer[event.path] = event.pid

    def _on_change(self, event: Event) -> None:
        compact(event)
        self.changes.append(event)
        process = self.actors[event.seq] = self._process(event)
        process.changes.append(event)
        self._last_writer.pop(event.path, None)
        for path in (event.location, event.target):
            self._changed.add(path)
            if path in self.libraries:
                self.libraries.discard(path)
                self._system_libraries.discard(path)
