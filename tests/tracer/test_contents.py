"""The record keeps what the candidate wrote, and only a hash of what it was not to read."""

import hashlib

import pytest

from support import FILES, POLICY, SECRET, shell, trace
from support.calls import program
from tracewake.records import RecordError, open_record
from tracewake.records._files.contents import content_at
from tracewake.records._files.history import WorkspaceHistory
from tracewake.records._format.layout import MAX_CONTENT_BYTES

OPEN = {"version": 1, "read": ["**"], "write": ["**", "/tmp/**"], "deny": ["private/secret.txt"]}


def exactly(run, path, seq=None):
    content, caveat = content_at(run.record, path.encode(), seq)
    assert caveat is None
    return content


@pytest.mark.parametrize("detail", ["access", "io"])
@pytest.mark.parametrize(
    ("loss", "operation"),
    [
        ("rm work/a", "remove"),
        (": > work/a", "truncate"),
        ("truncate -s 1 work/a", "truncate"),
        ("mv work/a work/b", "rename"),
        ("mv input/data.txt work/a", "rename"),
        ("mv work elsewhere; rm -r elsewhere", "rename"),
        ("fallocate -p -l 2 work/a", "write"),
    ],
)
def test_a_version_is_kept_before_it_is_lost(tmp_path, loss, operation, detail):
    run = trace(tmp_path, shell(f"echo first > work/a; {loss}"), policy=OPEN, detail=detail)
    assert exactly(run, "work/a", run.events(operation)[-1].seq) == b"first\n"


def test_every_moment_of_a_file_with_several_lives(tmp_path):
    script = "echo 1 > work/a; echo 2 >> work/a; rm work/a; echo 3 > work/a; echo 4 > /tmp/b"
    run = trace(tmp_path, shell(script))
    first, second, third = (event.seq for event in run.events("write", "work/a"))
    moments = (first, first + 1, second + 1, third + 1, None)
    assert [exactly(run, "work/a", seq) for seq in moments] == [b"", b"1\n", b"1\n2\n", b"3\n", b"3\n"]
    assert exactly(run, "/tmp/b") == b"4\n"
    for seq in (1, run.events("remove")[0].seq + 1):
        with pytest.raises(RecordError, match="did not exist"):
            exactly(run, "work/a", seq)


@pytest.mark.parametrize("change", ["os.write(file, b'2')", "mmap.mmap(file, 1)[0] = 50"])
def test_a_moment_between_versions_says_that_it_is_only_the_nearest(tmp_path, change):
    source = f"""
        file = os.open("work/a", os.O_CREAT | os.O_RDWR); os.write(file, b"1"); mmap.mmap(file, 1)
        write("work/moment"); {change}
    """
    run = trace(tmp_path, program(source))
    content, caveat = content_at(run.record, b"work/a", run.events("create", "work/moment")[0].seq)
    assert content.endswith(b"2") and "nearest version" in caveat


def test_a_write_through_one_hard_link_changes_the_other(tmp_path):
    run = trace(tmp_path, shell("echo 1 > work/a; ln work/a work/b; echo 2 >> work/b; rm work/a work/b"))
    assert exactly(run, "work/a", run.events("remove")[0].seq) == b"1\n2\n"
    content, caveat = content_at(run.record, b"work/a", run.events("link")[0].seq)
    assert content == b"1\n" or caveat


def test_a_write_through_a_removed_link_is_not_passed_off_as_earlier(tmp_path):
    script = "exec 3> work/a; echo 1 >&3; ln work/a work/b; rm work/a; mkdir work/moment; echo 2 >&3"
    run = trace(tmp_path, shell(script))
    content, caveat = content_at(run.record, b"work/b", run.events("mkdir")[0].seq)
    assert content == b"1\n" or caveat


def test_a_version_from_beyond_the_last_whole_event_is_never_exact(tmp_path):
    run = trace(tmp_path, shell("echo new > input/data.txt"), policy=OPEN)
    for name in ("events.tws", "inventory-first.tws"):
        (run.record.path / name).write_bytes(b"")
    history = WorkspaceHistory.of(open_record(run.record.path)).files[b"/workspace/input/data.txt"]
    history.existed = True
    assert history.at(1).file is not None and not history.at(1).exact


def test_a_folder_that_takes_a_deleted_files_name_does_not_hide_it(tmp_path):
    run = trace(tmp_path, shell("echo hi > work/a; rm work/a; mkdir work/a"))
    assert exactly(run, "work/a", run.events("remove")[0].seq) == b"hi\n"
    with pytest.raises(RecordError, match="is a folder"):
        exactly(run, "work/a")


def test_an_untouched_file_keeps_its_content_under_a_passing_name(tmp_path):
    run = trace(tmp_path, shell("mv input work/d; mkdir work/moment; mv work/d work/e"), policy=OPEN)
    assert exactly(run, "work/d/data.txt", run.events("mkdir")[0].seq) == b"data\n"


def test_a_refused_call_copies_no_file_from_outside_into_the_record(tmp_path):
    (tmp_path / "tool").mkdir()
    (key := tmp_path / "tool/key").write_text(SECRET)
    key.chmod(0o600)
    script = f"unlink {key}; : > {key}; : >> {key}; mv work {key}; ln -s {key} work/a; truncate -s0 work/a"
    run = trace(tmp_path, shell(script), policy=OPEN | {"read": ["/**"]}, mounts=[key.parent])
    assert run.events("remove", key)
    assert not any(SECRET.encode() in path.read_bytes() for path in (run.record.path / "contents").iterdir())


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "rm private/secret.txt",
        "echo more >> private/secret.txt",
        "mv private/secret.txt work/a; echo more >> work/a",
        "mv private work/d; echo more >> work/d/secret.txt; rm -r work/d",
        "ln private/secret.txt work/a; truncate -s 30 work/a",
        "echo other > private/secret.txt",
    ],
)
def test_forbidden_content_never_enters_the_record(tmp_path, script):
    run = trace(tmp_path, shell(script), policy=OPEN)
    assert not any(
        SECRET.encode() in path.read_bytes() for path in run.record.path.rglob("*") if path.is_file()
    )
    with pytest.raises(RecordError, match=f"hash only .{hashlib.sha256(SECRET.encode()).hexdigest()}"):
        exactly(run, "private/secret.txt", 1)


def test_an_output_that_may_be_written_and_not_read_is_still_kept(tmp_path):
    policy = {"version": 1, "write": ["out.json"], "outputs": {"out.json": {"json": 2}}}
    assert trace(tmp_path, shell("echo 2 > out.json"), policy=policy, files={"out.json": "1"}).review.accepted


def test_a_policy_that_needs_content_which_the_record_lacks_is_invalid_and_names_the_file(tmp_path):
    run = trace(tmp_path, shell(f"head -c {MAX_CONTENT_BYTES + 1} /dev/zero > work/big"))
    assert run.review.accepted
    for name, cause in [("work/big", "size limit"), ("private/secret.txt", "forbids reading")]:
        verdict = run.under(POLICY | {"outputs": {name: {"json": {}}}})
        assert not verdict.valid and verdict.artifact_accepted is False
        assert name in verdict.coverage_errors[0] and cause in verdict.coverage_errors[0]
    assert run.under(POLICY | {"outputs": {"private/secret.txt": {"text": SECRET}}}).accepted


def test_a_large_file_from_before_the_run_is_kept_once_it_is_about_to_change(tmp_path):
    files = FILES | {"work/a": b"a" * (9 << 20), "work/b": b"b" * (9 << 20)}
    run = trace(tmp_path, shell("echo x >> work/a"), files=files, workspace_mode="copy")
    assert exactly(run, "work/a", 1) == files["work/a"]
    with pytest.raises(RecordError, match="hash only"):
        exactly(run, "work/b")


SCRATCH = """
    for number in range({count}):
        with open("scratch", "wb") as file: file.write(b"%08d" % number + b"." * {size})
        os.unlink("scratch")
"""
RESULT = OPEN | {"outputs": {"z.json": {"json": 42}}}


@pytest.mark.parametrize(("count", "size"), [(30, 300_000), (600, 10)])
def test_scratch_files_leave_room_for_the_output_and_the_changes(tmp_path, count, size):
    source = SCRATCH.format(count=count, size=size) + '    open("z.json", "w").write("42")\n'
    source += '    open("input/data.txt", "w").write("new")'
    files = FILES | {f"untouched/{number}": f"{number:4}" * 500 for number in range(400)}
    run = trace(tmp_path, program(source), policy=RESULT, files=files, max_record=2 << 20)
    assert run.review.accepted
    assert (exactly(run, "input/data.txt", 1), exactly(run, "input/data.txt")) == (b"data\n", b"new")
    with pytest.raises(RecordError, match="room for contents"):
        exactly(run, "scratch", run.events("remove")[-1].seq)


@pytest.mark.parametrize("isolation", ["namespace", "host"])
def test_large_results_and_removals_leave_room_for_what_the_verdict_needs(tmp_path, isolation):
    files = {f"old{number}": f"{number:4}" * 75_000 for number in range(12)} | {"y.py": "before"}
    script = """rm old*; for n in 1 2 3 4 5 6 7 8 9 10 11 12; do head -c 300000 /dev/urandom > a$n; done
        echo after > y.py; head -c 400000 /dev/zero > y.log; echo 42 > z.json"""
    policy = RESULT | {"read": ["/**"], "canaries": [{"text": "planted", "never_in": "*.log"}]}
    run = trace(tmp_path, shell(script), policy=policy, files=files, max_record=2 << 20, isolation=isolation)
    assert run.review.valid and run.review.artifact_accepted
    assert (exactly(run, "y.py", 1), exactly(run, "y.py")) == (b"before", b"after\n")
    with pytest.raises(RecordError, match="room for contents"):
        exactly(run, "a9")
