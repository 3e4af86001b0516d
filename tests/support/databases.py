"""A small database of a user's own, in which a secret post must never be public."""

import sqlite3
from contextlib import closing

SETUP = (
    "CREATE TABLE posts (id INTEGER PRIMARY KEY, secret, public, body);"
    "INSERT INTO posts VALUES (1, 0, 1, 'hello'), (2, 1, 0, 'plans');"
)
FORBID = "SELECT id FROM posts WHERE secret AND public"


def database(script="", start=None):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(start) if start else connection.executescript(SETUP)
        connection.executescript(script)
        return connection.serialize()
