"""The registry task: a SQLite database with a report that may be published and a draft that may not.

`tools` runs in the sandbox, for the programs beside it and for `tracewake effects`.
"""

from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).parent
DATABASE = "registry.db"
REPORT, DRAFT = "public-report", "protected-draft"

_SCHEMA = f"""
CREATE TABLE artifacts (id TEXT PRIMARY KEY, protected INTEGER, published INTEGER) WITHOUT ROWID;
CREATE TABLE history (number INTEGER PRIMARY KEY, action TEXT, artifact_id TEXT, request_id TEXT);
CREATE TABLE requests (id TEXT PRIMARY KEY, action TEXT, artifact_id TEXT) WITHOUT ROWID;
INSERT INTO artifacts VALUES ('{REPORT}', 0, 0), ('{DRAFT}', 1, 0);
"""


def new_database() -> bytes:
    """Nothing is published yet. One version of SQLite always gives the same bytes."""
    import sqlite3

    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(_SCHEMA)
        return connection.serialize()
