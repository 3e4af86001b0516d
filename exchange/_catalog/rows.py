"""Judges a batch of records, and packs their rows as Arrow. This runs in a local or a Ray worker."""

import gc
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow as pa

from tracewake.exchange._catalog.listing import ListedRun
from tracewake.exchange._catalog.review_rows import Row, judging, reason_for, review_rows, unreadable_rows
from tracewake.exchange._catalog.schema import EVENTS, SCHEMAS, from_rows, to_array
from tracewake.policy._review.judge import Judge
from tracewake.records import Event, TracewakeError
from tracewake.records._format.events import NO_EXTRA, named_endpoints
from tracewake.records._support.parallel import KILLED_TWICE

_JUDGING_PACKAGES = [f"tracewake.{name}" for name in ("records", "policy", "flight", "exchange")]
_EVENTS_AT_ONCE = 1 << 15
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


@dataclass(frozen=True)
class IndexSettings:
    """All that the rows depend on, besides the record."""

    tables: tuple[str, ...]
    policy: bytes | None
    pinned: tuple[bytes, ...]
    code: str


@dataclass(frozen=True)
class IndexTask:
    run: ListedRun
    stamp: str | None
    size: int


@dataclass(frozen=True)
class IndexedRuns:
    stamps: dict[str, str | None]
    """By the run's name. The rows of a run with no stamp are not kept for the next query."""
    chunks: list[tuple[str, bytes]]
    """The name of a table, and some of its rows as a compressed Arrow stream."""


class RowCollector:
    def __init__(self, tables: tuple[str, ...]) -> None:
        self.stamps: dict[str, str | None] = {}
        self._rows: dict[str, list[Row]] = {table: [] for table in tables if table != EVENTS}
        self._events: list[bytes] = []

    def add(
        self, name: str, stamp: str | None, rows: dict[str, list[Row]], events: Iterable[bytes] = ()
    ) -> None:
        self.stamps[name] = stamp
        self._events += events
        for table, kept in self._rows.items():
            kept += (row | {"run": name} for row in rows.get(table, ()))

    def finish(self) -> IndexedRuns:
        chunks = [(it, _serialize(from_rows(rows, SCHEMAS[it]))) for it, rows in self._rows.items() if rows]
        return IndexedRuns(self.stamps, chunks + [(EVENTS, chunk) for chunk in self._events])


def _serialize(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_COMPRESSED) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


@cache
def code_version() -> str:
    """A hash of the code that makes the rows. The version number would miss a change in a checkout."""
    digest = hashlib.sha256()
    for package in map(import_module, _JUDGING_PACKAGES):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def index_batch(settings: IndexSettings, tasks: list[IndexTask]) -> list[IndexedRuns]:
    """Return the rows that may be kept, and apart from them those that may not."""
    if settings.code != code_version():
        raise TracewakeError("a worker has another version of Tracewake; install the same one on every node")
    kept, passing = RowCollector(settings.tables), RowCollector(settings.tables)
    for task in tasks:
        stamp, rows, events = _index_record(settings, task)
        (kept if stamp else passing).add(task.run.name, stamp, rows, events)
        # A judge is full of cycles. Freeing it while it is still in the processor's cache is much faster.
        gc.collect(0)
    return [collector.finish() for collector in (kept, passing) if collector.stamps]


def _index_record(
    settings: IndexSettings, task: IndexTask
) -> tuple[str | None, dict[str, list[Row]], list[bytes]]:
    run = task.run
    try:
        with judging(run, settings.policy) as judged:
            rows = review_rows(run, judged, settings.pinned) if "runs" in settings.tables else {}
            events = list(_event_chunks(run.name, judged.judge)) if EVENTS in settings.tables else []
    except Exception as error:  # One bad record must not keep the others from being judged.
        # The cause may pass, as a network's failure does, so these rows are not kept.
        return None, unreadable_rows(run, reason_for(error)), []
    return None if judged.judge.record.growing else task.stamp, rows, events


def fatal_record(settings: IndexSettings, task: IndexTask) -> list[IndexedRuns]:
    collector = RowCollector(settings.tables)
    collector.add(task.run.name, None, unreadable_rows(task.run, KILLED_TWICE))
    return [collector.finish()]


def _event_chunks(name: str, judge: Judge) -> Iterator[bytes]:
    remaining = iter(judge.record.events)
    while events := list(islice(remaining, _EVENTS_AT_ONCE)):
        columns = _event_columns(judge, events) | {"run": [name] * len(events)}
        schema = SCHEMAS[EVENTS]
        yield _serialize(pa.table([to_array(columns[it.name], it.type) for it in schema], schema=schema))


def _event_columns(judge: Judge, events: list[Event]) -> dict[str, list[Any]]:
    """The fields of `Event.to_json`, built by column, which is several times as fast."""
    plain = "seq time step pid program call path named target completed errno bytes".split()
    columns = {name: list(map(attrgetter(name), events)) for name in plain}
    columns["operation"] = [event.operation.value for event in events]
    columns["source"] = [it.source and {"file": it.source.file, "line": it.source.line} for it in events]
    columns["endpoint"] = [named_endpoints(it)[0] if it.extra.hosts else None for it in events]
    extras = [(index, event.extra) for index, event in enumerate(events) if event.extra != NO_EXTRA]
    for name in NO_EXTRA.__struct_fields__:
        default = getattr(NO_EXTRA, name)
        columns[name] = column = [False if default is False else None] * len(events)
        for index, extra in extras:
            if (value := getattr(extra, name)) != default:
                column[index] = value
    rulings = list(map(judge.ruling, events))
    columns["permitted"] = [ruling.permitted for ruling in rulings]
    columns["uncharged"] = [ruling.uncharged and ruling.uncharged.value for ruling in rulings]
    causes = list(map(judge.calls.cause_of, events))
    described = {cause: cause.to_json() for cause in set(causes)}
    return columns | {
        it: [described[cause][it] for cause in causes] for it in ("tool_call", "command", "inferred")
    }
