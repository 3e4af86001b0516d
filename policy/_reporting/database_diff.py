"""How two states of a database differ, for a reviewer to read. No verdict depends on this."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from tracewake.policy._judging.databases import CommitRuling, state_of
from tracewake.policy._matching.sql import DatabaseReader, read
from tracewake.records import Record
from tracewake.records._files.sqlite_state import UnknownStateError
from tracewake.records._support.text import printable

MAX_LINES = 200


@lru_cache(4)
def changes(before: bytes, after: bytes) -> tuple[str, ...]:
    """Return a printable line for each row that was removed (`- table: a=1`) or added (`+ table: a=2`)."""
    try:
        lines = read(after, lambda reader: list(islice(_lines(reader, MAX_LINES + 1), MAX_LINES + 1)), before)
    except UnknownStateError as error:
        return (printable(f"! {error}"),)
    return (*lines[:MAX_LINES], *["… and more"] * (len(lines) > MAX_LINES))


def commit_lines(record: Record, commit: CommitRuling) -> tuple[str, ...]:
    try:
        return changes(state_of(record, commit.before), state_of(record, commit.event))
    except UnknownStateError as error:
        return (printable(f"! {error}"),)


def listing(state: bytes) -> list[str]:
    """Return a printable line for each row of a database."""
    return [line.removeprefix("+ ") for line in changes(b"", state)]


def _lines(reader: DatabaseReader, limit: int) -> Iterator[str]:
    for table in reader.tables:
        quoted = table.replace('"', '""')
        new, old = (f'SELECT * FROM {side}."{quoted}"' for side in ("main", "initial"))
        queries = {"+": new}
        if table in reader.initial_tables:
            queries = {"-": old, "+": new}
            if _width(reader, old) == _width(reader, new):
                queries = {"-": f"{old} EXCEPT {new}", "+": f"{new} EXCEPT {old}"}
        for sign, query in queries.items():
            yield from (f"{sign} {printable(table)}: {row}" for row in reader.rows(f"{query} LIMIT {limit}"))
    gone = (table for table in reader.initial_tables if table not in reader.tables)
    yield from (f"- {printable(table)}: the whole table" for table in gone)


def _width(reader: DatabaseReader, query: str) -> int:
    return sum(len(row.values) for row in reader.rows(f"{query} LIMIT 1"))
