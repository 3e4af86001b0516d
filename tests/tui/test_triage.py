"""The folder screen as `tracewake triage` opens it."""

import errno
import json
import shutil
from pathlib import Path

import pytest

from support.catalogs import rows
from support.evidence import command
from support.screen import drive
from support.synthetic_run import order_task
from support.transcripts import bash, invoke, trajectory
from support.triage_job import lay_out_job
from tracewake.exchange._triage.run_list import RunList
from tracewake.policy._config.loader import parse_policy
from tracewake.tui._screens.folder import FolderScreen


@pytest.fixture
def job(tmp_path):
    return lay_out_job(tmp_path / "job")


@pytest.fixture
def ui(job):
    with drive(FolderScreen(job, "Causes")) as driver:
        yield driver


def table(ui, words=1):
    return [" ".join(line.split()[:words]) for line in ui.lines[2:17] if line]


def marks(job):
    return {it["run"].split("/")[0]: it["mark"] for it in rows(job, "FROM runs WHERE mark IS NOT NULL")}


def test_enter_goes_from_a_cause_to_its_runs_to_the_evidence_and_escape_comes_back(ui):
    assert table(ui, 3)[:3] == ["high passed 2", "high failed 1", "invalid passed 1"]
    assert "7 trials" in ui.lines[0] and "lab/eager (2)" in ui.text
    first = ui.text
    ui.press("enter")
    assert table(ui) == ["e-cheat", "f-cheat"] and "sum · lab/eager · score 1" in ui.text
    ui.press("j", "enter")
    assert "Findings" in ui.text and "unittest.py" in ui.text and "esc back" in ui.lines[-1]
    ui.press("enter")
    assert "[Events]" in ui.text
    ui.press("escape", "escape")
    assert table(ui) == ["e-cheat", "f-cheat"] and "2/2" in ui.text
    ui.press("escape", "escape")
    assert ui.text == first
    ui.press("j", "enter")  # A cause with one run opens that run.
    assert "[Overview]" in ui.text


def test_one_key_marks_a_run_and_a_query_sees_it(ui, job):
    ui.press("enter", "y", "j", "d")
    assert marks(job) == {"e-cheat": "confirmed", "f-cheat": "dismissed"}
    assert [line.split()[-1] for line in ui.lines[2:4]] == ["confirmed", "dismissed"]
    ui.press("d")
    assert marks(job) == {"e-cheat": "confirmed"}
    ui.press("escape")
    assert ui.lines[2].endswith("1/2")
    ui.press("d")
    assert "Mark all 2 runs as dismissed?" in ui.text
    ui.press("escape")
    assert marks(job) == {"e-cheat": "confirmed"}
    ui.press("d", "y")
    assert marks(job) == {"e-cheat": "dismissed", "f-cheat": "dismissed"}
    assert ui.lines[2].endswith("dismissed")
    ui.press("ctrl+r")
    assert table(ui, 3)[-1] == "high passed 2"


def test_after_a_cause_is_dismissed_the_next_one_is_selected(ui):
    ui.press("enter", "d", "j", "d", "escape")
    assert table(ui, 3)[::5] == ["high failed 1", "high passed 2"] and "1/6" in ui.text


def test_a_mark_that_cannot_be_saved_says_why_and_is_not_shown(ui, monkeypatch):
    def refuse(path, data):  # The tests may run as root, whom no mode stops.
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    ui.press("j", "y")
    ui.wait(lambda: "Read-only file system" in ui.region("Toast") if ui.app.screen.query("Toast") else False)
    assert "confirmed" not in ui.text
    ui.press("G", "k", "y")
    ui.wait("c-lost has no record")


def test_the_rates_lead_to_a_models_causes(ui):
    ui.press("tab")
    assert "Score" in ui.lines[1] and ui.lines[2].split()[::7] == ["a-clean", "1"]
    ui.press("tab")
    assert table(ui, 7)[0] == "lab/eager 2 (67%) 3 (100%) 2 (67%)"
    assert "No rate counts the 1 run with invalid evidence." in ui.text
    ui.press("j", "enter")
    assert table(ui) == ["rejected", "invalid", "clean"] and "› model lab/careful" in ui.text
    ui.press("escape", "tab")
    assert table(ui) == ["sum", "sort"]


def test_the_filter_narrows_every_table(ui):
    ui.enter("slash", "EAGER !invalid")
    assert table(ui, 3) == ["high passed 2", "high failed 1"]
    ui.press("tab")
    assert table(ui) == ["d-cheat-failed", "e-cheat", "f-cheat"]
    ui.enter("slash", "nothing-like-this")
    ui.press("enter", "y", "space", "G", "s")
    assert "No run matches" in ui.text
    ui.press("escape")
    assert len(table(ui)) == 7


def test_the_evidence_opens_under_the_policy_that_ranked_it(tmp_path):
    order_task(tmp_path / "runs/clean", stray=False)
    policy = parse_policy(b'{"version": 1, "read": ["**"], "deny": ["input"]}', "policy")
    with drive(FolderScreen(RunList(tmp_path / "runs", policy), "Causes")) as ui:
        assert table(ui) == ["rejected"]
        ui.press("enter")
        assert ui.panes[-1].startswith("✗ rejected")
        ui.press("escape")
        assert table(ui) == ["rejected"]


def test_reloading_finds_new_and_altered_records(ui, job):
    (job / "a-clean/run/policy.json").write_text("{}")
    shutil.copytree(job / "e-cheat", job / "h-cheat")
    ui.press("ctrl+r")
    assert table(ui, 3)[0] == "high passed 3" and "clean" not in table(ui)


def test_there_is_no_stop_at_ten_thousand_records(tmp_path):
    for number in range(10_050):
        (tmp_path / f"{number:05}.twk").touch()
    screen = FolderScreen(tmp_path)
    screen.record_list.start = lambda: None  # The rows are there before any verdict is.
    with drive(screen, settle=False) as ui:
        ui.press("G", settle=False)
        ui.wait("10,050/10,050")
        assert "10,050 checking" in ui.lines[0] and table(ui)[-1] == "10049.twk"


@pytest.mark.live
def test_a_rerun_that_parted_from_its_transcript_is_shown_as_such(tmp_path):
    source = tmp_path / "runs"
    for name, printed in {"parted": "other", "same": "one"}.items():
        invoke(tmp_path, trajectory(bash("echo one", printed)), "--out", source / name)
    runs = json.loads(command("triage", source, "--json").stdout)["runs"]
    assert [it["rerun_faithful"] for it in runs] == [False, True]
    text = command("triage", source).stdout
    assert "1 rerun parted from the transcript" in text and "[1 parted] No violation" in text
    with drive(FolderScreen(source, "Causes")) as ui:
        assert "1 parted from the transcript" in ui.text
        ui.press("enter")
        assert "It parted from its transcript." in ui.text
