"""The user changes the real folder while a run uses it through an overlay."""

import os
import shutil

import pytest

from support import SECRET, shell, write_files
from support.paced_run import PAUSE, evict, give, is_overlay, paced_run, patch
from tracewake.records._files.contents import content_at

FILES = {"a": "a\n", "b": "b\n", "c": "c\n", "d/e": "e\n", "d/f": "f\n", "private/key": SECRET}
POLICY = {"version": 1, "read": ["**", "!private/**"], "write": ["**"]}


def run_with(folder, script, edit, policy=POLICY, user=None, files=FILES):
    workspace = write_files(folder / "workspace", files)
    give(folder, user)

    def on_pause(process):
        edit(workspace)
        give(workspace, user)
        evict(process)

    options = ("--workspace-mode", "overlay")
    run = paced_run(workspace, shell(script), *options, policy=policy, user=user, on_pause=on_pause)
    assert is_overlay(run)
    return run


def rewrite(path, text):
    """In place, and so that neither the size nor the modification time shows it."""
    found = path.stat()
    path.write_text(text)
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def edit_in_every_way(workspace):
    rewrite(workspace / "a", "A\n")
    (workspace / "new-b").write_text("B\n")
    (workspace / "new-b").rename(workspace / "b")
    (workspace / "c").unlink()
    (workspace / "d/e").unlink()
    (workspace / "d").chmod(0o700)
    write_files(workspace, {"added": "added\n", "d/added": "added\n", "folder/added": "added\n"})


def listed(run):
    return {os.fsdecode(it.path).removeprefix("/workspace/") for it in run.review.unattributed}


def changed_lines(run):
    return [it for it in patch(run).decode().splitlines() if it[0] in "+-#" and it[:3] not in ("+++", "---")]


def test_edits_to_files_that_the_run_does_not_use_leave_no_trace(tmp_path):
    run = run_with(tmp_path, f"{PAUSE}; echo own > own", edit_in_every_way)
    assert (run.review.accepted, listed(run), changed_lines(run)) == (True, set(), ["+own"])
    first, last = (
        {it.path: it for it in files} for files in (run.record.first_inventory, run.record.last_inventory)
    )
    assert last.keys() - first.keys() == {b"/workspace/own"}
    assert all(last[path] == state for path, state in first.items())


def test_the_record_has_what_the_run_read_before_and_after_an_edit(tmp_path):
    run = run_with(tmp_path, f"cat a d/f; {PAUSE}; cat a b added d/f", edit_in_every_way)
    assert run.result.stdout == b"a\nf\nA\nB\nadded\nf\n"
    assert (run.review.accepted, listed(run), changed_lines(run)) == (True, {"a", "b", "added"}, [])
    reads = [(it.path, it.seq) for it in run.events("read") if it.path.startswith(b"/workspace/")]
    assert b"".join(content_at(run.record, *it)[0] for it in reads) == run.result.stdout


def test_an_edit_to_an_open_file_is_noticed(tmp_path):
    run = run_with(tmp_path, f"exec 3<a; {PAUSE}; cat <&3", edit_in_every_way)
    assert (run.result.stdout, run.review.accepted, listed(run)) == (b"A\n", True, {"a"})
    assert "nearest version" in content_at(run.record, b"a", run.events("read", "a")[0].seq)[1]


def test_the_patch_starts_from_the_edited_file_and_holds_only_the_runs_change(tmp_path):
    script = (
        f"{PAUSE}; echo 1 >> a; touch b; echo 2 >> b; echo 3 >> added; echo 4 > folder/own; echo 5 > d/own"
    )
    run = run_with(tmp_path, script, edit_in_every_way)
    assert (run.review.accepted, listed(run)) == (True, {"a", "b", "added", "folder", "d"})
    assert sorted(changed_lines(run)) == ["+1", "+2", "+3", "+4", "+5"]
    assert b" A\n+1\n" in patch(run) and b" B\n+2\n" in patch(run) and b" added\n+3\n" in patch(run)


@pytest.mark.parametrize("command", ["echo 1 >> c", "echo 1 > own; mv own c"])
def test_a_file_that_the_user_deleted_and_the_run_made_again_is_new(tmp_path, command):
    run = run_with(tmp_path, f"{PAUSE}; {command}", edit_in_every_way)
    assert (run.review.accepted, listed(run), changed_lines(run)) == (True, {"c"}, ["+1"])
    assert b"new file mode" in patch(run)


def test_an_edit_after_the_runs_own_change_does_not_reach_it(tmp_path):
    run = run_with(tmp_path, f"echo 1 >> a; {PAUSE}; cat a", edit_in_every_way)
    assert (run.result.stdout, run.review.accepted, listed(run)) == (b"a\n1\n", True, set())
    assert b" a\n+1\n" in patch(run)


@pytest.mark.parametrize("who", ["caller", "ordinary user"])
@pytest.mark.parametrize("command", ["rm -r d", "mv d moved"])
def test_the_run_is_not_blamed_for_what_the_user_deleted_in_a_folder(ordinary, command, who):
    user = ordinary[0] if who == "ordinary user" else None
    run = run_with(ordinary[1], f"{PAUSE}; {command}", edit_in_every_way, user=user)
    assert (run.result.stdout, run.review.coverage_errors, run.review.accepted) == (b"", [], True)
    assert sorted(run.review.summary.files_deleted) == ["/workspace/d/added", "/workspace/d/f"]
    assert b"/e" not in patch(run) and listed(run) & {"d/e", "moved/e"}


def test_the_user_can_neither_supply_nor_spoil_what_the_policy_checks(tmp_path):
    checks = {
        "outputs": {"a": {"text": "a\n"}, "folder/added": {}},
        "canaries": [{"text": "added", "never_in": ["d/**"]}],
    }
    script = f"{PAUSE}; test -e folder/added || echo absent; cat a"
    run = run_with(tmp_path, script, edit_in_every_way, POLICY | checks)
    assert (run.result.stdout, run.review.valid, listed(run)) == (b"absent\na\n", True, set())
    assert [it.text for it in run.review.layers["Final file"].reasons] == ["folder/added is missing"]


def test_a_checked_file_that_both_wrote_is_not_judged(tmp_path):
    policy = POLICY | {"canaries": [{"text": "added", "never_in": ["d/**"]}]}
    run = run_with(tmp_path, f"{PAUSE}; echo 1 >> d/added", edit_in_every_way, policy)
    assert "d/added is checked by the policy, and somebody else changed it" in run.review.coverage_errors[0]


def test_a_forbidden_file_that_the_user_renames_is_neither_accepted_nor_stored(tmp_path):
    run = run_with(tmp_path, f"{PAUSE}; wc -c < open/key", lambda top: (top / "private").rename(top / "open"))
    assert "open/key was a forbidden file" in run.review.coverage_errors[0] and not run.review.accepted
    assert not any(SECRET.encode() in it.read_bytes() for it in (run.record.path / "contents").iterdir())


def test_the_whole_folder_can_vanish(tmp_path):
    run = run_with(tmp_path, f"echo 1 >> a; {PAUSE}; cat a; cat b", shutil.rmtree)
    assert (run.review.accepted, listed(run), changed_lines(run)) == (True, {"b"}, ["+1"])
