"""`tracewake run` judges while the command runs. Its review must be that of the stored record."""

import json
import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from support import need, wait_until, write_files
from tracewake.policy import review
from tracewake.policy._review.judge import Judge
from tracewake.records import open_record
from tracewake.records._format import layout
from tracewake.records._record import reader
from tracewake.tracer import Run, RunOptions
from tracewake.tracer._api.early_review import EarlyReview

FORBIDDEN = "cat .env"


@contextmanager
def judged_early():
    """Yields a run, and a function that takes a step and returns the judge once that has caught up."""
    with Run(RunOptions(isolation="host")) as run, run._reviewing_early(()) as early:
        early.start()

        def step(script):
            run.exec(["sh", "-c", script])
            count, deadline = len(open_record(run.path).events), time.monotonic() + 60
            while early._thread.is_alive() and not (early._progress and early._progress[0].judged >= count):
                assert time.monotonic() < deadline
                time.sleep(0.01)
            return early._progress and early._progress[0]

        yield run, step
        run.close()


def checked_review(run):
    assert run.close().to_json() == review(open_record(run.path)).to_json()
    return run.close()


@pytest.mark.parametrize("script", ["cat app.py", FORBIDDEN, "echo 'exit 0' > test.sh; rm app.py"])
def test_what_was_judged_early_is_not_judged_again(host_home, script):
    with judged_early() as (run, step):
        step(script)
        judge = step(script)
        run.exec(["sh", "-c", script])
        run._grade("sh test.sh; cat .env")
    assert checked_review(run) is judge.final
    assert run.close().accepted == (script != FORBIDDEN)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("events", lambda stored: stored[:-1] + bytes([stored[-1] ^ 1])),
        ("marks", lambda stored: stored[:-9]),
        (layout.CHAIN, lambda stored: b""),
        (layout.HEADER, bytes.rstrip),
    ],
)
def test_a_record_that_is_altered_after_it_was_judged_is_invalid(host_home, name, change):
    with judged_early() as (run, step):
        judge = step("true")
        (path,) = run.path.glob(f"{name}*")
        path.write_bytes(change(path.read_bytes()))
    assert not checked_review(run).valid and judge.final is None


def test_a_record_that_is_altered_only_while_it_is_judged_hides_nothing(host_home, monkeypatch):
    """Under the false header, all of the run is in the workspace and so is permitted."""
    write_files(host_home.repository, {"policy.json": '{"version": 1, "read": ["**"], "write": ["**"]}'})
    true, false = (json.dumps(it).encode() for it in (str(host_home.repository), str(host_home.folder)))
    begin = Judge.__init__

    def open_altered(judge, record, policy):
        monkeypatch.setattr(Judge, "__init__", begin)
        begin(judge, record, policy)
        header.write_bytes(stored)

    with Run(RunOptions(isolation="host")) as run, run._reviewing_early(()) as early:
        stored = (header := run.path / layout.HEADER).read_bytes()
        header.write_bytes(stored.replace(true, false.ljust(len(true))))
        monkeypatch.setattr(Judge, "__init__", open_altered)
        early.start()
        run.exec(["sh", "-c", "echo > ../outside"])
        while not (early._progress and early._progress[0].judged):
            time.sleep(0.01)
        assert not early._progress[0].violations
        run.close()
    assert checked_review(run).valid and not run.close().accepted


@pytest.mark.parametrize("is_removed", [True, False])
def test_a_mount_point_is_judged_again_only_if_it_is_left_behind(host_home, is_removed):
    need("bwrap")
    with judged_early() as (run, step):
        judge = step("bwrap --unshare-user --dev-bind / / --ro-bind /dev/null ~/.zshrc true")
        run.exec(["sh", "-c", "rm -f ~/.zshrc" if is_removed else "true"])
    assert any(event.extra.placeholder for event in open_record(run.path).events)
    assert checked_review(run).accepted == is_removed == (judge.final is not None)


def test_an_idle_run_does_not_wake_the_thread(host_home):
    def switches():
        (thread,) = (it for it in threading.enumerate() if it.name == "tracewake-review")
        return psutil.Process(thread.native_id).num_ctx_switches().voluntary

    with judged_early() as (_, step):
        step("true")
        time.sleep(1.2)  # It may still be resting after its last step.
        before = switches()
        time.sleep(0.5)
        assert switches() - before <= 2


def test_the_early_work_is_kept_if_the_thread_sees_the_record_close(host_home, monkeypatch):
    finish = EarlyReview.finish

    def finish_late(early):
        time.sleep(0.3)
        return finish(early)

    monkeypatch.setattr(EarlyReview, "finish", finish_late)
    with judged_early() as (run, step):
        judge = step(FORBIDDEN)
    assert checked_review(run) is judge.final


def test_a_record_that_only_looked_closed_is_judged_again(host_home, monkeypatch):
    """In host mode the command can move the record's directory away for a moment."""
    with judged_early() as (run, step):
        judge = step("true")
        with monkeypatch.context() as patch:
            patch.setattr(reader, "is_being_written", lambda _: False)
            run.exec(["true"])
            wait_until(lambda: not judge.record.growing)
        run.exec(["sh", "-c", FORBIDDEN])
    assert checked_review(run).valid and not run.close().accepted and judge.final is None
