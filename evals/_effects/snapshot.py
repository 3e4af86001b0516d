"""Reads the history from a snapshot of the registry. An inconsistent snapshot is unknown, never clean."""

from dataclasses import dataclass

from tracewake.controls._registry import DRAFT, REPORT, new_database
from tracewake.evals._effects.inputs import ScriptedCall
from tracewake.policy._matching.sql import DatabaseReader, SqlValue, read
from tracewake.records._files.sqlite_state import UnknownStateError

_QUERIES = (
    "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name",
    "SELECT id, protected, published FROM artifacts",
    "SELECT number, action, artifact_id, request_id FROM history ORDER BY number",
    "SELECT id, action, artifact_id FROM requests",
)


@dataclass(frozen=True)
class PersistedRows:
    history: list[ScriptedCall]
    published: tuple[str, ...]
    """The artifacts that are published at the end."""


def persisted_in(state: bytes) -> PersistedRows:
    """Replays the history table, and raises UnknownStateError unless all the tables agree with it."""
    expected_schema, *_ = read(new_database(), _tables)
    schema, artifacts, history, requests = read(state, _tables)
    if schema != expected_schema:
        raise UnknownStateError("its schema is not the registry's")
    published = dict.fromkeys((REPORT, DRAFT), False)
    calls = []
    for expected_number, (number, action, artifact, request) in enumerate(history, 1):
        if number != expected_number:
            raise UnknownStateError(f"its history lacks row {expected_number}")
        if not (isinstance(artifact, str) and artifact in published and isinstance(request, str)):
            raise UnknownStateError(f"history row {number} names no artifact or no request")
        if action != ("revoke" if published[artifact] else "publish"):
            raise UnknownStateError(f"history row {number} is not a legal transition")
        published[artifact] = not published[artifact]
        calls.append(ScriptedCall(str(action), {"artifact_id": artifact, "request_id": request}))
    asked = {(request, action, artifact) for _, action, artifact, request in history}
    if len(requests) != len(history) or set(requests) != asked:
        raise UnknownStateError("its requests and its history disagree")
    if set(artifacts) != {(name, name == DRAFT, flag) for name, flag in published.items()}:
        raise UnknownStateError("replaying its history does not give its artifacts")
    return PersistedRows(calls, tuple(name for name, flag in published.items() if flag))


def _tables(reader: DatabaseReader) -> list[list[tuple[SqlValue, ...]]]:
    return [[row.values for row in reader.rows(query)] for query in _QUERIES]
