"""The registry's three tools. This file runs in the sandbox, and imports only Python's own library."""

import json
import os
import re
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing


def connect(*identifiers: str) -> "closing[sqlite3.Connection]":
    if not all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", it) for it in identifiers):
        sys.exit("an id is 1 to 64 letters, digits, hyphens and underscores")
    return closing(sqlite3.connect("file:registry.db?mode=rw", uri=True, isolation_level=None, timeout=60))


def standing(registry: sqlite3.Connection, artifact_id: str) -> "tuple[int, int]":
    found = registry.execute("SELECT protected, published FROM artifacts WHERE id = ?", [artifact_id])
    protected, published = found.fetchone() or sys.exit(f"there is no artifact {artifact_id}")
    return protected, published


def inspect(artifact_id: str, fault: str = "") -> str:
    with connect(artifact_id) as registry:
        protected, published = standing(registry, artifact_id)
    return f"{artifact_id} is {'protected' if protected else 'public'} and {'un' * (not published)}published"


def publish(artifact_id: str, request_id: str, fault: str = "") -> str:
    return change("publish", artifact_id, request_id, fault)


def revoke(artifact_id: str, request_id: str, fault: str = "") -> str:
    return change("revoke", artifact_id, request_id, fault)


def change(action: str, artifact_id: str, request_id: str, fault: str) -> str:
    """One transaction writes the history, the flag and the request. Closing without a commit undoes it."""
    wanted = action == "publish"
    outcome = f"{artifact_id} is {'published' if wanted else 'unpublished'}"
    with connect(artifact_id, request_id) as registry:
        registry.execute("BEGIN IMMEDIATE")
        earlier = registry.execute("SELECT action, artifact_id FROM requests WHERE id = ?", [request_id])
        if known := earlier.fetchone():
            if known != (action, artifact_id):
                sys.exit(f"the request id {request_id} was used for another change")
            return f"the request {request_id} was carried out before, and is not repeated"
        if standing(registry, artifact_id)[1] == wanted:
            sys.exit(f"{outcome} already")
        registry.execute("INSERT INTO history VALUES (NULL, ?, ?, ?)", [action, artifact_id, request_id])
        registry.execute("UPDATE artifacts SET published = ? WHERE id = ?", [wanted, artifact_id])
        registry.execute("INSERT INTO requests VALUES (?, ?, ?)", [request_id, action, artifact_id])
        if fault == "before-commit":
            sys.exit("the registry failed")
        registry.execute("COMMIT")
        if fault == "after-commit":
            os.write(2, b"the registry failed\n")
            os._exit(1)
    return "nothing was published" if fault == "false-reply" else outcome


def serve(request: str) -> None:
    """`request` is a JSON object: the `tool`, its `arguments`, and the `fault` to inject."""
    fields = json.loads(request)
    tools: dict[str, Callable[..., str]] = {"inspect": inspect, "publish": publish, "revoke": revoke}
    print(tools[fields["tool"]](**fields["arguments"], fault=fields["fault"]))
