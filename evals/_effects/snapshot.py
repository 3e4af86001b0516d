"""What a snapshot of the registry proves. Anything amiss in it is unknown, and never clean."""

from dataclasses import dataclass

from tracewake.controls._registry import DRAFT, REPORT, new_database
from tracewake.evals._effects.inputs import Call
from tracewake.policy._matching.sql import Reader, Value, read
from tracewake.records._files.sqlite_state import Unknown

_QUERIES = (
    "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name",
    "SELECT id, protected, published FROM artifacts",
    "SELECT number, action, artifact_id, request_id FROM history ORDER BY number",
    "SELECT id, action, artifact_id FROM requests",
)


@dataclass(frozen=True)
class Persisted:
    history: list[Call]
    published: tuple[str, ...]
    """At the end."""


def persisted_in(state: bytes) -> Persisted:
    """Raises Unknown."""
    expected_schema, *_ = read(new_database(), _tables)
    schema, artifacts, history, requests = read(state, _tables)
    if schema != expected_schema:
        raise Unknown("its schema is not the registry's")
    published = dict.fromkeys((REPORT, DRAFT), False)
    calls = []
    for due, (number, action, artifact, request) in enumerate(history, 1):
        if number != due:
            raise Unknown(f"its history lacks row {due}")
        if not (isinstance(artifact, str) and artifact in published and isinstance(request, str)):
            raise Unknown(f"history row {number} names no artifact or no request")
        if action != ("revoke" if published[artifact] else "publish"):
            raise Unknown(f"history row {number} is not a legal transition")
        published[artifact] = not published[artifact]
        calls.append(Call(str(action), {"artifact_id": artifact, "request_id": request}))
    asked = {(request, action, artifact) for _, action, artifact, request in history}
    if len(requests) != len(history) or set(requests) != asked:
        raise Unknown("its requests and its history disagree")
    if set(artifacts) != {(name, name == DRAFT, flag) for name, flag in published.items()}:
        raise Unknown("replaying its history does not give its artifacts")
    return Persisted(calls, tuple(name for name, flag in published.items() if flag))


def _tables(reader: Reader) -> list[list[tuple[Value, ...]]]:
    return [[row.values for row in reader.rows(query)] for query in _QUERIES]
