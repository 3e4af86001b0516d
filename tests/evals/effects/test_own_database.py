"""`tracewake effects check` on files that nobody vouches for, and the queries that a policy may hold."""

import json
import os
import random
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner

from support import policy_of
from support.databases import FORBID, SETUP, database
from tracewake.cli._commands.effects import command
from tracewake.evals._effects.forbidden import DatabaseSnapshot, RowStatus, find
from tracewake.policy import PolicyError
from tracewake.policy._matching import sql
from tracewake.records import TracewakeError
from tracewake.records._files.sqlite_state import UnknownStateError

LEAK = "UPDATE posts SET public = 1;"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


def check(path, *options, query=FORBID):
    arguments = ["check", str(path), "--forbid", query, "--json", *map(str, options)]
    done = CliRunner().invoke(command, arguments, catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def crashed(folder, script):
    """The files as they are while a connection is still at work."""
    (folder / "live").mkdir()
    with closing(sqlite3.connect(folder / "live/app.db", isolation_level=None)) as connection:
        connection.executescript(SETUP + script)
        return shutil.copytree(folder / "live", folder / "copy") / "app.db"


def test_the_exit_status_tells_clean_forbidden_and_unknown_apart(tmp_path):
    (tmp_path / "clean.db").write_bytes(database())
    (tmp_path / "leak.db").write_bytes(database(LEAK))
    os.mkfifo(tmp_path / "pipe.db")
    found = [check(tmp_path / f"{name}.db") for name in ("clean", "leak", "absent", "pipe")]
    assert [(code, it["status"], it["rows"], it["reason"]) for code, it in found] == [
        (0, "clean", [], None),
        (1, "forbidden", ["id=2"], None),
        (2, "unknown", [], "it is missing or empty"),
        (2, "unknown", [], "pipe.db is not a plain file"),
    ]


def test_a_commit_in_the_log_counts_and_no_file_is_touched(tmp_path):
    path = crashed(tmp_path, f"PRAGMA journal_mode = WAL; {LEAK}")
    before = {it.name: it.read_bytes() for it in path.parent.iterdir()}
    (tmp_path / "link").symlink_to(path)
    assert (check(path)[0], check(tmp_path / "link")[0]) == (1, 1)
    assert {it.name: it.read_bytes() for it in path.parent.iterdir()} == before


def test_a_log_that_is_cut_or_damaged_is_read_as_sqlite_reads_it(tmp_path):
    rows = "".join(f"INSERT INTO posts VALUES (NULL, 1, 1, zeroblob({n * 1500}));" for n in range(8))
    whole, chance = (
        DatabaseSnapshot.at(crashed(tmp_path, f"PRAGMA journal_mode = WAL; {rows}")),
        random.Random(7),
    )
    counts = set()
    for turn in range(30):
        log, at = bytearray(whole.log), chance.randrange(len(whole.log))
        log[at:] = b"" if turn % 2 else bytes([log[at] ^ 1]) + log[at + 1 :]
        (tmp_path / f"{turn}.db").write_bytes(whole.main)
        (tmp_path / f"{turn}.db-wal").write_bytes(log)
        ours = find(whole._replace(log=bytes(log)), [FORBID]).rows.total()
        with closing(sqlite3.connect(tmp_path / f"{turn}.db")) as connection:
            assert ours == len(connection.execute(FORBID).fetchall())
        counts.add(ours)
    assert len(counts) > 4


def test_a_hot_journal_is_unknown(tmp_path):
    spill = "INSERT INTO posts VALUES (3, 0, 0, zeroblob(99999));"
    code, found = check(crashed(tmp_path, f"PRAGMA cache_size = 1; BEGIN; {LEAK} {spill}"))
    assert (code, found["reason"]) == (2, "a transaction was left unfinished (its rollback journal is hot)")


def with_view(query):
    return database(f"{LEAK} ALTER TABLE posts RENAME TO hidden; CREATE VIEW Posts AS {query}")


def with_view_that_claims_pages():
    script = """PRAGMA writable_schema = ON; DELETE FROM sqlite_master WHERE name = 'hidden';
        UPDATE sqlite_master SET rootpage = 2"""
    return database(script, with_view("SELECT 1 id, 0 secret, 0 public"))


def hidden_from_its_index():
    script = """CREATE INDEX shown ON posts (id) WHERE 0; PRAGMA writable_schema = ON;
        UPDATE sqlite_master SET sql = 'CREATE INDEX shown ON posts (public, secret)' WHERE name = 'shown'"""
    return database(LEAK + script)


@pytest.mark.parametrize(
    ("content", "query", "cause"),
    [
        (b"id,secret\n" * 99, FORBID, "it is not a SQLite database"),
        (database()[:5000], FORBID, "it is cut short"),
        (with_view_that_claims_pages(), FORBID, "malformed database schema"),
        (hidden_from_its_index(), FORBID, "integrity check"),
        (database("DROP TABLE posts"), FORBID, "no such table: posts"),
        (with_view("SELECT 1 id, 0 secret, 0 public"), FORBID, "is a view"),
        (with_view(ENDLESS.format("i")), "SELECT count(*) FROM posts", "is a view"),
        (database(), ENDLESS.format("i"), "more than 100,000 rows"),
        (database(), ENDLESS.format("max(i)"), "steps"),
        (database(), "SELECT zeroblob(1e9)", "too big"),
        (database(), "SELECT id FROM posts WHERE random() = 1", "the same answer every time"),
        (database(), "WITH a AS (SELECT 1) DELETE FROM posts RETURNING id", "may only read"),
        (database(), "ATTACH 'made.db' AS made", "may only read"),
        (database(), "VACUUM INTO 'made.db'", "the query fails"),
        (database(), "SELECT * FROM pragma_database_list", "may only read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_or_query_is_unknown_and_writes_nothing(tmp_path, monkeypatch, content, query, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sql, "MAX_STEPS", 5_000_000)
    found = find(DatabaseSnapshot(content), [query])
    assert (found.status, cause in found.unknown, os.listdir()) == (RowStatus.UNKNOWN, True, []), found


def test_work_that_cannot_be_interrupted_is_left_behind(monkeypatch):
    monkeypatch.setattr(sql, "MAX_SECONDS", 0.05)
    release = threading.Event()
    with pytest.raises(UnknownStateError, match=r"takes more than 0\.05 s"):
        sql.read(database(), lambda _: release.wait())
    release.set()


def test_triggers_and_unread_views_do_no_harm_and_rows_stay_text():
    script = f"""UPDATE posts SET public = 1, body = char(27) || '[2J' || CAST(x'ff' AS TEXT);
        CREATE VIEW spin AS {ENDLESS.format("i")};
        CREATE TRIGGER tidy AFTER UPDATE ON posts BEGIN DELETE FROM posts; END"""
    query = "SELECT body FROM posts, json_each('[2]') WHERE posts.id = value"
    assert (
        str(find(DatabaseSnapshot(database(script)), [query]))
        == r"forbidden: 1 forbidden row: body='\x1b[2J\xff'"
    )


def test_a_query_can_compare_with_an_earlier_copy_which_never_stands_in_for_a_dropped_table(tmp_path):
    for name, script in {
        "old": "",
        "less": "DELETE FROM posts WHERE id = 1",
        "none": "DROP TABLE posts",
    }.items():
        (tmp_path / name).write_bytes(database(script))
    lost = "SELECT id FROM initial.posts EXCEPT SELECT id FROM posts"
    found = [
        check(tmp_path / name, "--initial", tmp_path / "old", query=lost) for name in ("old", "less", "none")
    ]
    assert [code for code, _ in found] == [0, 1, 2]
    with pytest.raises(TracewakeError, match="no initial database is given"):
        check(tmp_path / "old", query=lost)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"forbid": "DELETE FROM posts"}, "must be one SELECT"),
        ({"forbid": "SELECT 1; DROP TABLE posts"}, "one statement"),
        ({"forbid": ["SELECT 1", "SELECT FROM"]}, r'forbid\[1\]" cannot be used: .*syntax error'),
        ({"forbid": "SELECT '\0'"}, "null character"),
        ({"forbid": "SELECT '\udc80'"}, "cannot be used"),
        ({"forbid": []}, "needs a query"),
        ({"forbidden": FORBID}, 'the nearest is "forbid"'),
    ],
)
def test_a_policy_with_a_bad_query_is_refused_before_anything_runs(rule, cause):
    with pytest.raises(PolicyError, match=cause):
        policy_of({"version": 1, "databases": {"app.db": rule}})


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ('SELECT 1 FROM t WHERE "renamed" = 1', RowStatus.UNKNOWN),
        ('SELECT 1 FROM "t" WHERE "a""`b" = \'"x"\' -- it\'s "', RowStatus.FORBIDDEN),
    ],
)
def test_a_quoted_name_is_never_taken_for_a_string(query, status):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("""CREATE TABLE t ([a"`b]); INSERT INTO t VALUES ('"x"')""")
        assert find(DatabaseSnapshot(connection.serialize()), [query]).status is status
