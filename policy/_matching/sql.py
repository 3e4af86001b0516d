"""Read-only queries on an untrusted SQLite database.

SQLite gets an in-memory copy and never a file, so it has nothing to write, lock or recover.
"""

import re
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from tracewake.records._files.sqlite_state import MAGIC, UnknownStateError
from tracewake.records._format.layout import MAX_CONTENT_BYTES
from tracewake.records._support.text import decode, printable, size

MAX_STEPS = 100_000_000
"""SQLite VM instructions for one statement. Unlike a timeout, the limit is the same on every machine."""
MAX_SECONDS = 30.0
"""The time limit for reading one database state, because a single VM instruction can be slow."""
MAX_ROWS = 100_000
MAX_RESULT_BYTES = 4 * MAX_CONTENT_BYTES

_STEPS_PER_CALL = 10_000
_SETTINGS = (
    "trusted_schema = OFF",
    "cell_size_check = ON",
    "ignore_check_constraints = ON",
    "query_only = ON",
    "temp_store = MEMORY",
    # The heap limit applies to the whole process, and this pragma can only lower it.
    f"hard_heap_limit = {1 << 30}",
)
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_IMPURE = frozenset("random randomblob current_date current_time current_timestamp load_extension".split())
_SHOWN_CHARACTERS = 80
_QUOTED = re.compile(r"""'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|\Z)|"((?:[^"]|"")*+)\"""", re.DOTALL)

T = TypeVar("T")
SqlValue = None | int | float | str | bytes


class MissingTableError(UnknownStateError):
    """The query names a table or column that the database lacks."""


@dataclass(frozen=True, slots=True)
class QueryRow:
    columns: tuple[str, ...]
    values: tuple[SqlValue, ...]

    def __str__(self) -> str:
        """Safe to print."""
        pairs = zip(self.columns, self.values, strict=True)
        return printable(", ".join(f"{name:.{_SHOWN_CHARACTERS}}={_literal(it)}" for name, it in pairs))


class DatabaseReader:
    """Queries one state of a database, with an earlier state attached as the schema `initial`."""

    def __init__(self, connection: sqlite3.Connection, state: bytes, initial: bytes) -> None:
        self._connection = connection
        self._refusal = ""
        connection.text_factory = decode
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_CONTENT_BYTES)
        connection.execute("ATTACH ':memory:' AS initial")
        for name, content in {"main": state, "initial": initial}.items():
            if content and not content.startswith(MAGIC):
                raise UnknownStateError("it is not a SQLite database")
            if content:
                # Header bytes 18 and 19 select WAL mode, which an in-memory database cannot open.
                connection.deserialize(content[:18] + b"\1\1" + content[20:], name=name)
        for setting in _SETTINGS:
            self._execute(f"PRAGMA {setting}")
        if (finding := self._execute("PRAGMA main.integrity_check(1)").fetchone()[0]) != "ok":
            raise UnknownStateError(f"it fails SQLite's integrity check: {finding.splitlines()[-1]:.200}")
        self.tables, code = self._names("main")
        self.initial_tables, initial_code = self._names("initial")
        self._code = {name.lower() for name in code + initial_code}
        self._gone = set(map(str.lower, self.initial_tables)) - set(map(str.lower, self.tables))
        connection.set_authorizer(self._authorize)

    def rows(self, query: str) -> list[QueryRow]:
        """Run a SELECT. Raises UnknownStateError, or its subclass MissingTableError."""
        found: list[QueryRow] = []
        room, self._refusal = MAX_RESULT_BYTES, ""
        try:
            cursor = self._execute(_with_strict_names(query))
            columns = tuple(column[0] for column in cursor.description or ())
            for values in cursor:
                room -= sum(len(it) if isinstance(it, str | bytes) else 8 for it in values)
                if room < 0 or len(found) == MAX_ROWS:
                    limits = f"{MAX_ROWS:,} rows or {size(MAX_RESULT_BYTES)}"
                    raise UnknownStateError(f"the query gives more than {limits}")
                found.append(QueryRow(columns, values))
        except sqlite3.Error as error:
            is_missing = str(error).startswith(("no such table", "no such column"))
            kind = MissingTableError if is_missing else UnknownStateError
            raise kind(f"the query fails: {self._refusal or _cause(error)}") from error
        if not columns:
            raise UnknownStateError("the query is not a SELECT")
        return found

    def _execute(self, statement: str) -> sqlite3.Cursor:
        calls = count(1)
        self._connection.set_progress_handler(
            lambda: next(calls) * _STEPS_PER_CALL > MAX_STEPS, _STEPS_PER_CALL
        )
        return self._connection.execute(statement)

    def _names(self, schema: str) -> tuple[list[str], list[str]]:
        """Return the names of the ordinary tables, and those of the views and virtual tables."""
        source = f"{schema}.sqlite_master WHERE lower(type) IN ('table', 'view')"
        found = self._execute(f"SELECT name || '', rootpage FROM {source}").fetchall()
        return [name for name, page in found if page], [name for name, page in found if not page]

    def _authorize(self, action: int, one: str | None, two: str | None, _: object, view: str | None) -> int:
        table = (one or "").lower() if action == sqlite3.SQLITE_READ else None
        if (action, one) == (sqlite3.SQLITE_UPDATE, "sqlite_master"):
            return sqlite3.SQLITE_IGNORE  # Some SQLite versions ask for this to set up json_each.
        if action not in _READING or (action == sqlite3.SQLITE_FUNCTION and two in _IMPURE):
            self._refusal = "it may only read, and must give the same answer every time"
        elif names := self._code & {table, view and view.lower()}:
            name = min(names)
            self._refusal = f"{name:.80} is a view or a virtual table, whose writer decides what it shows"
        elif table in self._gone:
            # SQLite would otherwise resolve an unqualified name to the table in `initial`.
            self._refusal = f"the table {table:.80} is gone"
        else:
            return sqlite3.SQLITE_OK
        return sqlite3.SQLITE_DENY


def read(state: bytes, work: Callable[[DatabaseReader], T], initial: bytes = b"") -> T:
    """Check a database image's integrity, and return `work(reader)`. Raises UnknownStateError."""
    outcome: list[T] = []
    failure: list[Exception] = []
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)

    def run() -> None:
        with closing(connection):
            try:
                outcome.append(work(DatabaseReader(connection, state, initial)))
            except (sqlite3.Error, MemoryError, UnicodeError) as error:
                failure.append(UnknownStateError(f"SQLite cannot read it: {_cause(error)}"))
            except Exception as error:
                failure.append(error)

    # A single slow VM instruction cannot be interrupted, so use a thread that can be abandoned on timeout.
    thread = threading.Thread(target=run, name="tracewake-query", daemon=True)
    thread.start()
    thread.join(MAX_SECONDS)
    if outcome:
        return outcome[0]
    with suppress(sqlite3.Error):
        connection.interrupt()
    raise failure[0] if failure else UnknownStateError(f"reading it takes more than {MAX_SECONDS:g} s")


def uses_initial(query: str) -> bool:
    return bool(re.search(r"\binitial\b", query, re.IGNORECASE))


def objection_to_query(query: str) -> str | None:
    """Return why a query is unusable, as far as an empty database can show, or None."""
    if not re.match(r"(\s|--[^\n]*\n|/\*(?>.*?\*/))*+(SELECT|WITH)\b", query, re.IGNORECASE | re.DOTALL):
        return "it must be one SELECT, whose rows are what is forbidden"
    try:
        # Not through `read`, which starts a thread: the observer parses the policy too, and must be
        # single-threaded to enter a user namespace.
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            DatabaseReader(connection, b"", b"").rows(f"EXPLAIN {query}")
    except MissingTableError:
        return None
    except (UnknownStateError, ValueError) as error:
        return str(error).removeprefix("the query fails: ")
    return None


def _with_strict_names(query: str) -> str:
    """Rewrite "name" as `name`: SQLite takes "name" for a string once the column is renamed, hiding rows."""

    def requoted(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else "`" + match[1].replace('""', '"').replace("`", "``") + "`"

    return _QUOTED.sub(requoted, query)


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it needs more than 1 GiB of memory"
    return f"it takes more than {MAX_STEPS:,} steps" if str(error) == "interrupted" else f"{error!s:.200}"


def _literal(value: SqlValue) -> str:
    if not isinstance(value, str | bytes):
        return "NULL" if value is None else repr(value)
    prefix, text = ("x", value[:_SHOWN_CHARACTERS].hex()) if isinstance(value, bytes) else ("", value)
    return f"{prefix}'{text[:_SHOWN_CHARACTERS]}{'…' * (len(text) > _SHOWN_CHARACTERS)}'"
