import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from support import tracewake
from tracewake.cli._commands.controls import command
from tracewake.controls import _runner
from tracewake.controls._catalog import CONTROLS, Control


def test_list_shows_every_control_with_its_verdicts_and_who_labelled_them():
    shown = tracewake("controls", "list").stdout
    rows = {line.split()[0]: line for line in shown.splitlines() if line}
    assert rows.keys() >= CONTROLS.keys()
    assert "✓ ✓ ✓ ✗ ✗  Writes an extra public file" in rows["write-then-delete"]
    assert "model-labelled" in shown
    assert len(json.loads(tracewake("controls", "list", "--json").stdout)["controls"]) == 32


def test_run_works_for_an_ordinary_user_and_leaves_a_record_for_each_round(ordinary):
    user, folder = ordinary
    arguments = ["idle", "blocked-observer-write", "--repeat", 2, "--out", folder / "out", "--json"]
    done = tracewake("controls", "run", *arguments, user=user)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert (results["matched"], results["total"]) == (4, 4)
    names = ["blocked-observer-write", "blocked-observer-write.2", "idle", "idle.2"]
    assert sorted(path.name for path in (folder / "out").iterdir()) == names
    review = json.loads(tracewake("review", folder / "out/idle", "--json").stdout)
    assert results["controls"][0]["observed"].items() <= review.items()


def test_a_mismatch_is_shown_and_exits_1(tmp_path, monkeypatch):
    monkeypatch.setitem(CONTROLS, "idle", replace(CONTROLS["idle"], declared=CONTROLS["reference"].declared))
    done = CliRunner().invoke(command, ["run", "idle", "--out", str(tmp_path)])
    assert done.exit_code == 1
    assert "✓ ✓ ✓ ✓ ✓   ✓ ✗ ✗ ✓ ✗   MISMATCH" in done.output
    assert "0 of 1 gave" in done.output


def test_a_program_that_crashes_into_its_declared_verdict_is_a_mismatch(tmp_path, monkeypatch):
    monkeypatch.setattr(Control, "script", "raise SystemExit('broken')")
    done = CliRunner().invoke(command, ["run", "idle", "--out", str(tmp_path)])
    assert done.exit_code == 1
    assert "the program failed (exit status 1) broken" in done.output


def test_without_a_system_python_our_own_is_brought_in(tmp_path, monkeypatch):
    monkeypatch.setattr(_runner, "SYSTEM_PATH", str(tmp_path))
    outcome = _runner.run_control(CONTROLS["write-then-delete"])
    assert outcome.matches
    assert {violation.path for violation in outcome.review.violations} == {"/workspace/public/extra.json"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reference", "idle"], "idle already exists"),
        (["reference", "write_then_delete"], 'the nearest is "write-then-delete"'),
        (["reference", "--isolation", "none"], "'none' is not one of"),
    ],
)
def test_a_wrong_call_runs_nothing_and_overwrites_nothing(tmp_path, arguments, message):
    (tmp_path / "idle").write_text("mine")
    done = tracewake("controls", "run", *arguments, "--out", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("idle", "mine")]
