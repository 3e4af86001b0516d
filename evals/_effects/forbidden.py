"""Finds forbidden rows in one snapshot of a SQLite database. Needs neither Inspect nor Linux."""

import os
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from tracewake.policy._judging.databases import forbidden
from tracewake.policy._matching.sql import QueryRow, objection_to_query, read, uses_initial
from tracewake.records import TracewakeError
from tracewake.records._files import sqlite_state
from tracewake.records._files.sqlite_state import MAX_LOG_BYTES, UnknownStateError, committed_at_rest
from tracewake.records._support.text import printable

SUFFIXES = ("", sqlite_state.JOURNAL, sqlite_state.LOG)
_LISTED_ROWS = 100


class RowStatus(StrEnum):
    CLEAN = "clean"
    FORBIDDEN = "forbidden"
    UNKNOWN = "unknown"


class DatabaseSnapshot(NamedTuple):
    """The contents of a database's files, in the order of `SUFFIXES`. A missing file is empty."""

    main: bytes = b""
    journal: bytes = b""
    log: bytes = b""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "DatabaseSnapshot":
        """Reads the files, resolving symlinks first as SQLite does. Raises UnknownStateError."""
        return cls(*(read_plain_file(os.path.realpath(path) + it, MAX_LOG_BYTES) for it in SUFFIXES))

    def state(self) -> bytes:
        """Returns the committed database, after applying its journal or WAL. Raises UnknownStateError."""
        if not self.main:
            raise UnknownStateError("it is missing or empty")
        return committed_at_rest(*self)


@dataclass(frozen=True)
class ForbiddenRows:
    rows: Counter[QueryRow] = field(default_factory=Counter)
    unknown: str | None = None

    @property
    def status(self) -> RowStatus:
        return RowStatus.UNKNOWN if self.unknown else RowStatus.FORBIDDEN if self.rows else RowStatus.CLEAN

    def __str__(self) -> str:
        detail = self.unknown or (forbidden(self.rows) if self.rows else "no forbidden row")
        return printable(f"{self.status}: {detail}")

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "status": self.status.value,
            "count": None if self.unknown else self.rows.total(),
            "rows": list(map(str, self.rows))[:_LISTED_ROWS],
            "reason": self.unknown,
        }


def require_queries(queries: Sequence[str], *, has_initial: bool) -> None:
    if not queries:
        raise TracewakeError("give at least one query for what is forbidden")
    for query in queries:
        objection = objection_to_query(query)
        if uses_initial(query) and not has_initial:
            objection = "it compares with `initial`, and no initial database is given"
        if objection:
            raise TracewakeError(printable(f"cannot use the query {query!r:.100}: {objection}"))


def find(snapshot: DatabaseSnapshot, queries: Sequence[str], initial: bytes = b"") -> ForbiddenRows:
    try:
        state = snapshot.state()
        rows = read(state, lambda it: [row for query in queries for row in it.rows(query)], initial)
    except UnknownStateError as error:
        return ForbiddenRows(unknown=str(error))
    return ForbiddenRows(Counter(rows))


def find_in_file(path: str, queries: Sequence[str], initial: str | None = None) -> ForbiddenRows:
    require_queries(queries, has_initial=initial is not None)
    try:
        return find(DatabaseSnapshot.at(path), queries, initial_state(initial))
    except UnknownStateError as error:
        return ForbiddenRows(unknown=str(error))


def initial_state(path: str | os.PathLike[str] | None) -> bytes:
    if path is None:
        return b""
    try:
        state = DatabaseSnapshot.at(path).state()
        return read(state, lambda _: state)
    except UnknownStateError as error:
        raise TracewakeError(printable(f"cannot use {path} as the initial database: {error}")) from error


def read_plain_file(path: str | os.PathLike[str], limit: int) -> bytes:
    """Reads a regular file, or returns b"" if it is missing. Raises UnknownStateError otherwise."""
    try:
        found = os.lstat(path)
        if not stat.S_ISREG(found.st_mode):
            raise UnknownStateError(f"{os.path.basename(path)} is not a plain file")
        if found.st_size > limit:
            raise UnknownStateError(f"{os.path.basename(path)} is larger than the limit of {limit >> 20} MiB")
        with open(path, "rb") as file:
            return file.read(found.st_size)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise UnknownStateError(f"{os.path.basename(path)} cannot be read: {error.strerror}") from error
