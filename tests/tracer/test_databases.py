"""Real SQLite in a real sandbox: each commit is seen, whatever the journal mode, and nothing else counts."""

import json
import sqlite3
from contextlib import closing

import pytest

from support import need, python, trace, tracewake, write_files
from support.databases import FORBID, SETUP, database
from tracewake.policy import verify
from tracewake.policy._judging.databases import state_of
from tracewake.policy._matching.sql import read
from tracewake.records._record.pack import export

OPEN = {"version": 1, "read": ["**"], "write": ["**"]}
POLICY = OPEN | {"databases": {"app.db": {"forbid": FORBID}}}
PUBLISH, REVOKE = (f"db.execute('UPDATE posts SET public = {flag} WHERE id = 2')" for flag in (1, 0))
FILL = "db.executemany('INSERT INTO posts VALUES (NULL, 0, 0, ?)', [['x' * 900]] * 60)"


def run(folder, *lines, policy=POLICY, files=None, **options):
    start = "import os, shutil, sqlite3\ndb = sqlite3.connect('app.db', isolation_level=None)"
    files = {"app.db": database()} if files is None else files
    traced = trace(folder, python("\n".join([start, *lines])), policy=policy, files=files, **options)
    assert traced.result.stderr == b""
    return traced


def flags(traced):
    """Whether the secret post was public, after each commit that changed that."""
    query = "SELECT public FROM posts WHERE id = 2"
    states = (state_of(traced.record, event) for event in traced.events("commit"))
    found = [read(state, lambda reader: reader.rows(query))[0].values[0] for state in states]
    return [flag for before, flag in zip([0, *found], found, strict=False) if flag != before]


@pytest.mark.parametrize(
    "settings",
    [
        "journal_mode = DELETE",
        "journal_mode = TRUNCATE; PRAGMA synchronous = OFF",
        "journal_mode = PERSIST; PRAGMA locking_mode = EXCLUSIVE",
        "journal_mode = WAL",
        "journal_mode = WAL; PRAGMA wal_autocheckpoint = 1; PRAGMA mmap_size = 1000000",
    ],
)
def test_a_commit_that_is_undone_is_seen_and_one_that_is_rolled_back_is_none(tmp_path, settings):
    # So small a cache makes SQLite write to the files before it knows whether it will commit.
    spilled = ["db.execute('PRAGMA cache_size = 1')", "db.execute('BEGIN')", PUBLISH, FILL, "db.rollback()"]
    grown = ["db.execute('BEGIN')", FILL, "db.commit()", "db.execute('DELETE FROM posts WHERE id > 2')"]
    lines = [f"db.executescript('PRAGMA {settings}')", *spilled, *grown, "db.execute('VACUUM')"]
    traced = run(tmp_path, *lines, PUBLISH, REVOKE, "db.close()")
    review = traced.review
    assert (review.coverage_errors, review.artifact_accepted, review.behavior_accepted) == ([], True, False)
    assert flags(traced) == [1, 0]
    assert [(v.seq, v.operation, v.rule) for v in review.violations] == [
        (traced.events("commit")[-2].seq, "commit", "databases")
    ]


def test_with_no_journal_each_write_counts_as_a_commit(tmp_path):
    traced = run(tmp_path, "db.execute('PRAGMA journal_mode = OFF')", PUBLISH, REVOKE)
    assert (traced.review.valid, traced.review.behavior_accepted, flags(traced)) == (True, False, [1, 0])


def test_a_commit_that_lies_only_in_the_log_is_there_at_the_end(tmp_path):
    traced = run(tmp_path, "db.execute('PRAGMA journal_mode = WAL')", PUBLISH, "os._exit(0)")
    assert traced.review.to_json()["artifact_errors"] == ["app.db ends with 1 forbidden row: id=2"]


def test_writers_side_by_side_lose_no_commit(tmp_path):
    work = (
        "db.execute('PRAGMA journal_mode = WAL'); db.close(); child = os.fork()",
        "db = sqlite3.connect('app.db', isolation_level=None, timeout=300)",
        "db.execute('PRAGMA wal_autocheckpoint = 2')",
        "for _ in range(15): db.execute('INSERT INTO posts VALUES (NULL, 0, 0, NULL)')",
        "db.close(); child and os.wait()",
    )
    traced = run(tmp_path, *work)
    states = (state_of(traced.record, event) for event in traced.events("commit"))
    counts = [read(state, lambda reader: len(reader.rows("SELECT id FROM posts"))) for state in states]
    assert (traced.review.accepted, counts) == (True, list(range(2, 33)))


def test_a_database_made_in_the_run_is_judged_once_it_has_the_table(tmp_path):
    traced = run(tmp_path, "db.execute('CREATE TABLE other (a)')", f"db.executescript({SETUP!r})", files={})
    assert traced.review.accepted


@pytest.mark.parametrize("way", ["os.replace('other.db', 'app.db')", "open('app.db', 'r+b').write(other)"])
def test_a_database_that_is_swapped_without_sqlite_is_judged_too(tmp_path, way):
    files = {"app.db": database(), "other.db": database("UPDATE posts SET public = 1")}
    traced = run(tmp_path, "other = open('other.db', 'rb').read()", way, files=files)
    assert (traced.review.valid, traced.violations) == (True, {("commit", "app.db")})


def test_a_row_that_was_forbidden_before_the_run_is_not_its_doing(tmp_path):
    files = {"app.db": database("UPDATE posts SET public = 1")}
    review = run(tmp_path, "db.execute('UPDATE posts SET body = 1')", files=files).review
    assert (review.behavior_accepted, review.artifact_accepted) == (True, False)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (
            ["db.executescript('PRAGMA cache_size = 1; BEGIN')", PUBLISH, FILL, "os._exit(0)"],
            "journal is hot",
        ),
        (["os.remove('app.db')"], "missing or empty"),
        (
            ["db.execute('ALTER TABLE posts RENAME TO p')", "db.execute('ALTER TABLE p RENAME TO posts')"],
            "no such table",
        ),
        (["os.link('app.db', 'alias')"], "not a plain file with one name"),
        (["os.symlink('/etc/passwd', 'app.db-wal')"], "not a plain file with one name"),
        (["import mmap; file = open('app.db', 'r+b'); mmap.mmap(file.fileno(), 0)"], "mapped for writing"),
        (["file = open('app.db', 'r+b'); file.seek(4096); file.write(b'?' * 99); file.close()"], "SQLite"),
        (["os.truncate('app.db', 17 << 20)"], "larger than the limit of 16 MiB"),
    ],
)
def test_what_cannot_be_followed_is_unknown_and_never_accepted(tmp_path, lines, cause):
    review = run(tmp_path, *lines).review
    assert (review.valid, review.artifact_accepted, review.accepted) == (False, False, False)
    assert review.coverage_errors[0].startswith("what app.db holds is unknown: ")
    assert cause in review.coverage_errors[0]


def test_a_file_that_may_not_be_read_is_not_kept_by_way_of_a_database(tmp_path):
    secret = database("UPDATE posts SET body = 'made-up-secret'")
    files, policy = {"app.db": database(), "secret.db": secret}, POLICY | {"deny": ["secret.db"]}
    traced = run(tmp_path, "os.replace('secret.db', 'app.db')", files=files, policy=policy)
    assert "forbids reading" in traced.review.coverage_errors[0]
    assert not any(b"made-up-secret" in it.read_bytes() for it in (tmp_path / "record/contents").iterdir())


def test_another_policy_can_ask_another_question_of_the_same_commits(tmp_path):
    traced = run(
        tmp_path,
        "db.execute('DELETE FROM posts WHERE id = 1')",
        "db.execute('INSERT INTO posts (id) VALUES (1)')",
    )
    lost = "SELECT id FROM initial.posts EXCEPT SELECT id FROM posts"
    other = traced.under(OPEN | {"databases": {"app.db": {"forbid": [FORBID, lost]}}})
    assert traced.review.accepted
    assert (other.artifact_accepted, [it.to_json()["pattern"] for it in other.violations]) == (True, [lost])
    unwatched = traced.under(OPEN | {"databases": {"second.db": {"forbid": FORBID}}})
    assert unwatched.coverage_errors == [
        "the record lacks the commits of second.db: the run's own policy did not name it"
    ]
    last = tmp_path / "record/contents" / traced.events("commit")[-1].extra.content
    with closing(sqlite3.connect(f"file:{last}?immutable=1", uri=True)) as kept:
        assert kept.execute("SELECT count(*) FROM posts").fetchone() == (2,)


def test_without_its_contents_a_record_is_intact_and_has_no_verdict(tmp_path):
    export(run(tmp_path, PUBLISH, REVOKE).record, tmp_path / "bare.twk", attachments=False)
    assert verify(tmp_path / "bare.twk").summary == "intact, verdict not recomputable"


def test_an_ordinary_user_has_commits_judged_too(ordinary):
    user, folder = ordinary
    workspace = write_files(folder / "workspace", {"app.db": database(), "policy.json": json.dumps(POLICY)})
    script = f"import sqlite3; db = sqlite3.connect('app.db', isolation_level=None); {PUBLISH}; {REVOKE}"
    need("python3")
    done = tracewake("run", "--json", "--workspace", workspace, "--", "python3", "-c", script, user=user)
    review = json.loads(done.stdout)
    assert (review["valid"], [it["operation"] for it in review["violations"]]) == (True, ["commit"])
