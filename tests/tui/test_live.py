"""The viewer on real runs."""

import json
import subprocess
import uuid
from contextlib import closing, contextmanager

import pytest

from support import FILES, POLICY, TRACEWAKE, shell, tracewake, wait_until, write_files
from support.screen import drive
from support.synthetic_run import SyntheticRun
from support.terminal import Terminal
from tracewake.records import open_record
from tracewake.records._format.model import MarkKind
from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer._recorder.control_server import ControlServer
from tracewake.tui._model.session import ReviewSession
from tracewake.tui._screens.live import LiveScreen

FOREVER = shell("while :; do echo >> work/log; sleep 0.1; done")


@pytest.fixture
def workspace(tmp_path):
    return write_files(tmp_path / "workspace", FILES | {"policy.json": json.dumps(POLICY)})


@contextmanager
def running(workspace, command):
    out = workspace.with_name("record")
    arguments = ["run", "--workspace", workspace, "--out", out, "--", *command]
    with subprocess.Popen(
        [*TRACEWAKE, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as run:
        try:
            wait_until(lambda: (out / "events.tws").exists() and (out / "events.tws").stat().st_size)
            yield open_record(out)
        finally:
            run.terminate()


def reviewer_marks(path):
    routine = (MarkKind.STEP_STARTED, MarkKind.STEP_ENDED, MarkKind.FINISHED, MarkKind.LEFTOVERS_KILLED)
    return [mark.kind for mark in open_record(path).marks if mark.kind not in routine]


def test_it_follows_the_tail_until_you_scroll_and_counts_what_is_new(tmp_path, snapshot):
    story = SyntheticRun(tmp_path / "growing", {b"notes.txt": b""})
    story.start(b"python3")
    story.write(b"notes.txt", b"a", b"b")
    story.flush()
    with drive(LiveScreen(open_record(story.writer.path), "Events")) as ui:
        ui.wait("event 4/4")
        ui.wait("CPU and memory n/a")
        ui.press("k")
        story.write(b"stray.txt", b"c")
        story.flush()
        ui.wait(
            lambda: (
                "3 new" in ui.text and "✗" in ui.lines[4] and ui.app.screen.playhead.session.files.fed == 7
            )
        )
        ui.settle()
        assert ui.seq == 3 and ui.text == snapshot
        ui.press("F")
        assert ui.seq == 7 and ui.panes[3] == "✗ rejected" and "new" not in ui.text
        story.writer.abandon()
        ui.wait("The run was interrupted. It ends after event 7.")
        assert ui.panes[4] == "! invalid"


def test_the_real_processes_are_paused_advanced_continued_and_killed(workspace):
    with running(workspace, FOREVER) as record, drive(LiveScreen(record)) as ui:
        ui.press("p")
        ui.wait("PAUSED")
        before = len(open_record(record.path).events)
        ui.press("a")
        ui.wait(lambda: len(reviewer_marks(record.path)) == 3 and ui.seq > before)
        ui.press("c")
        ui.wait(lambda: "LIVE" in ui.text and ui.seq > before + 20)
        ui.press("X", "escape")
        assert record.growing
        ui.press("X", "y")
        ui.wait("! invalid")
        ui.wait(lambda: "the run has ended" in ui.text and "kill" not in ui.lines[-1])
    assert reviewer_marks(record.path) == ["paused", "advanced", "paused", "continued", "killed"]


@pytest.mark.live
def test_leaving_a_paused_run_asks_first_in_a_real_terminal(workspace):
    with running(workspace, FOREVER) as record:
        with Terminal("watch", record.path) as terminal:
            terminal.wait("LIVE")
            terminal.press("p")
            terminal.wait("PAUSED")
            terminal.press("C-c")
            terminal.wait("The run is paused. Before you go:")
            terminal.press("l")
            assert "the run is still paused; to see it again: tracewake watch" in terminal.wait("[exit 0]")
        assert reviewer_marks(record.path) == ["paused"]
        with drive(LiveScreen(record)) as ui:
            ui.press("q", "c", settle=False)
            ui.wait(
                lambda: ui.app.return_code == 0 and reviewer_marks(record.path) == ["paused", "continued"]
            )


@pytest.fixture
def lagging(tmp_path, monkeypatch):
    """A viewer that never catches up, on a run that takes requests and is slow to obey them."""
    monkeypatch.setattr(ReviewSession, "start", lambda _: None)
    # The folder's name is the run's id, and so names a socket that all the tests on the machine share.
    story, requests = SyntheticRun(tmp_path / uuid.uuid4().hex[:12], {}), []
    story.start(b"python3")
    story.flush()
    record = open_record(story.writer.path)
    with closing(ControlServer(record.header.run_id, requests.append)):
        yield story, record, requests
    story.writer.abandon()


@pytest.mark.parametrize(
    ("marks", "keys", "asks"),
    [
        ("paused", "", True),
        ("held", "", True),
        ("paused advanced", "", True),
        ("paused continued", "", False),
        ("", "p", True),
        ("", "a", True),
        ("", "p c", False),
        ("", "p c p", True),
        ("paused", "c", False),
        ("paused", "p", True),
    ],
)
def test_leaving_asks_by_the_state_of_the_run_and_not_of_the_screen(lagging, marks, keys, asks):
    story, record, requests = lagging
    with drive(LiveScreen(record)) as ui:
        for kind in marks.split():
            story.mark(MarkKind(kind))
        story.flush()
        ui.burst(*keys.split(), "q")
        ui.wait(lambda: ui.app.return_code == 0 or "Before you go" in ui.text)
        assert (ui.app.return_code is None) == asks
        if asks:
            ui.press("c", settle=False)
        ui.wait(lambda: ui.app.return_code == 0)
    assert requests[len(keys.split()) :] == ([ControlRequest.CONTINUE] if asks else [])


def test_the_first_frame_shows_a_pause_that_came_after_the_record_was_opened(lagging):
    story, record, _ = lagging
    story.mark(MarkKind.PAUSED)
    story.flush()
    with drive(LiveScreen(record)) as ui:
        assert "PAUSED" in ui.lines[0]


@pytest.mark.live
def test_a_watched_run_is_held_at_its_first_violation_in_a_real_terminal(workspace):
    command = shell("cat private/secret.txt > /dev/null; echo > work/after")
    with Terminal(
        "run", "--workspace", workspace, "--watch", "--hold-on-violation", "--", *command
    ) as terminal:
        terminal.wait("HELD at a violation")
        assert "created work/after" not in terminal.wait("✗ cat")
        terminal.press("c")
        terminal.wait("✓ valid")
        terminal.wait("created work/after")
        terminal.press("q")
        assert "cat read private/secret.txt" in terminal.wait("[exit 0]")


@pytest.mark.live
def test_replay_in_a_real_terminal_takes_keys_typed_in_one_burst(record):
    with Terminal("replay", record.path) as terminal:
        terminal.wait("sealed")
        terminal.press(":", "1", "1", "Enter")
        terminal.wait('{"unrequested": true}')
        terminal.press("q")
        terminal.wait("[exit 0]")


@pytest.mark.parametrize("command", ["replay", "watch"])
def test_without_a_terminal_it_says_what_to_use(record, command):
    result = tracewake(command, record.path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("tracewake: this needs a terminal; without one, use: tracewake review")
