"""Judges SQLite databases: the forbidden rows that each commit added, and those left at the end."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from tracewake.policy._config.loader import Policy
from tracewake.policy._judging.rules import EventRuling, PathRuling
from tracewake.policy._judging.verdict import LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._matching.paths import PatternRoots
from tracewake.records import Event, Operation, Record, RecordError
from tracewake.records._files.sqlite_state import UnknownStateError
from tracewake.records._format.model import ContentStatus, FileKind, FileState, HarnessPhase
from tracewake.records._support.text import decode, plural, relative

if TYPE_CHECKING:
    from tracewake.policy._matching.sql import DatabaseReader, QueryRow

PhaseLookup = Callable[[Event], HarnessPhase | None]
STATES = frozenset({Operation.COMMIT, Operation.SNAPSHOT})
RULE = "databases"
_QUOTED_ROWS = 3


class _DetachedContentError(UnknownStateError):
    """This copy of the record has only the database's hash. Another copy may have the content."""


@dataclass(frozen=True, slots=True)
class CommitRuling:
    """The ruling on one commit or snapshot of a database."""

    event: Event
    before: Event | None
    """The previous commit or snapshot of the same database."""
    ruling: EventRuling = field(default_factory=EventRuling)
    problem: str | None = None
    """Why this state could not be judged. Set only for the first such state of a database."""


@dataclass
class _WatchedDatabase:
    name: str
    queries: tuple[str, ...]
    initial: Event | None = None
    found: "dict[str, Counter[QueryRow]]" = field(default_factory=dict)
    """The latest rows of each query that has run so far."""
    left: "list[Counter[QueryRow]]" = field(default_factory=list)
    """The forbidden rows that the agent left. A scorer's commits neither add to them nor clear them."""
    ended: bool = False
    unknown: UnknownStateError | None = None


class DatabaseJudge:
    """Runs the policy's queries on each database state. Feed it the `STATES` events, in order."""

    def __init__(self, record: Record, policy: Policy, roots: PatternRoots, phase_of: PhaseLookup) -> None:
        self.journal: list[CommitRuling] = []
        self._record = record
        self._phase_of = phase_of
        self._databases: dict[bytes, _WatchedDatabase] = {}
        for name, queries in policy.databases.items():
            path = roots.path(name)
            self._databases[path] = _WatchedDatabase(decode(relative(path, record.workspace)), queries)
        self._latest: dict[bytes | None, Event] = {}
        self._by_seq: dict[int, CommitRuling] = {}
        self._reached = 0
        self._lock = threading.RLock()

    def at(self, event: Event) -> CommitRuling:
        """Return the ruling on a commit or snapshot event, first feeding any earlier ones."""
        with self._lock:
            if event.seq > self._reached:
                later = self._record.events.since(self._reached)
                for other in islice(later, min(event.seq, len(self._record.events)) - self._reached):
                    if other.operation in STATES:
                        self.feed(other)
            return self._by_seq.get(event.seq) or CommitRuling(event, None)

    def feed(self, event: Event) -> CommitRuling:
        with self._lock:
            if event.seq not in self._by_seq:
                self._by_seq[event.seq] = commit = self._judge(event, self._latest.get(event.path))
                self._latest[event.path] = event
                self._reached = max(self._reached, min(event.seq, len(self._record.events)))
                self.journal.append(commit)
            return self._by_seq[event.seq]

    def verdict(self, files: LayerVerdict) -> LayerVerdict:
        """Return the final-file layer: the verdict `files` combined with each database's final state."""
        verdicts = [files, *(_at_the_end(*pair) for pair in self._databases.items())]
        for state in (VerdictState.INVALID, VerdictState.REJECTED, VerdictState.ACCEPTED):
            if chosen := [verdict for verdict in verdicts if verdict.state is state]:
                return LayerVerdict(state, tuple(reason for verdict in chosen for reason in verdict.reasons))
        return files

    def _judge(self, event: Event, before: Event | None) -> CommitRuling:
        database = self._databases.get(event.path or b"")
        if database is None or database.unknown:
            return CommitRuling(event, before)
        is_commit = event.operation is Operation.COMMIT
        phase = self._phase_of(event) if is_commit else None
        try:
            if is_commit and before is None:
                raise UnknownStateError("its first state is not in the record")
            if before is None or phase is HarnessPhase.SET_UP:
                database.initial = event
            database.ended = not is_commit and before is not None
            findings = self._findings(database, event)
            if phase is not HarnessPhase.SCORING and not database.ended:
                database.left = [rows for rows in database.found.values() if rows]
        except UnknownStateError as error:
            database.unknown = error
            return CommitRuling(event, before, problem=f"what {database.name} holds is unknown: {error}")
        return CommitRuling(event, before, EventRuling.of(*findings) if is_commit else EventRuling())

    def _findings(self, database: _WatchedDatabase, event: Event) -> list[PathRuling]:
        # Imported late, so that runs with no database do not pay for importing sqlite3.
        from tracewake.policy._matching.sql import read, uses_initial

        state = state_of(self._record, event)
        if not state and (database.ended or database.found):
            raise UnknownStateError("it is missing or empty")
        compares = any(map(uses_initial, database.queries))
        initial = state_of(self._record, database.initial) if compares else b""
        added = read(state, partial(_added, database), initial)
        path = event.path or b""
        objections = {query: f"the commit adds {forbidden(rows)}" for query, rows in added.items() if rows}
        rulings = [PathRuling(path, False, RULE, query, why) for query, why in objections.items()]
        return rulings or [PathRuling(path, True, RULE, objection="the commit adds no forbidden row")]


def state_of(record: Record, event: Event | None) -> bytes:
    """Return the database's bytes at a `commit` or `snapshot` event. Raises UnknownStateError."""
    if event is None:
        return b""
    if event.extra.reason or not event.extra.content:
        raise UnknownStateError(event.extra.reason or "the event names no content")
    try:
        state = record.content(FileState(event.path or b"", FileKind.FILE, digest=event.extra.content))
    except RecordError as error:
        raise UnknownStateError(str(error)) from error
    if isinstance(state, ContentStatus):
        raise _DetachedContentError(f"the record has only its hash: {state.explanation}")
    return state


def forbidden(rows: "Counter[QueryRow]") -> str:
    """Describe forbidden rows, as in `1 forbidden row: id=7`."""
    quoted = "; ".join(f"{row!s:.300}" for row in islice(rows, _QUOTED_ROWS))
    return f"{plural(rows.total(), 'forbidden row')}: {quoted}{'; …' * (len(rows) > _QUOTED_ROWS)}"


def _added(database: _WatchedDatabase, reader: "DatabaseReader") -> "dict[str, Counter[QueryRow]]":
    from tracewake.policy._matching.sql import MissingTableError

    added = {}
    for query in database.queries:
        try:
            rows = Counter(reader.rows(query))
        except MissingTableError:
            # A table may not be created yet. One that disappears is an error: a rename could hide its rows.
            if query in database.found or database.ended:
                raise
        else:
            added[query], database.found[query] = rows - database.found.get(query, Counter()), rows
    return added


def _at_the_end(path: bytes, database: _WatchedDatabase) -> LayerVerdict:
    name, state = database.name, VerdictState.INVALID
    if database.unknown:
        place = path if isinstance(database.unknown, _DetachedContentError) else None
        reasons = [VerdictReason(f"{name} cannot be judged: {database.unknown}", path=place)]
    elif not database.ended:
        cause = "the run did not end" if database.initial else "the run's own policy did not name it"
        reasons = [VerdictReason(f"the record lacks the commits of {name}: {cause}")]
    else:
        state = VerdictState.REJECTED if database.left else VerdictState.ACCEPTED
        endings = [forbidden(rows) for rows in database.left] or ["no forbidden row"]
        reasons = [VerdictReason(f"{name} ends with {ending}", path=path) for ending in endings]
    return LayerVerdict(state, tuple(reasons))
