"""Publish-then-revoke on the screen, from the shipped record."""

import subprocess
import sys

from support.screen import drive
from tracewake.controls._lessons import shipped_record
from tracewake.records import open_record
from tracewake.tui._screens.replay import ReplayScreen

RECORD = open_record(shipped_record("publish-then-revoke"))
PUBLISH, REVOKE, _ = (event.seq for event in RECORD.events if event.operation == "commit")


def test_the_pane_turns_at_the_commit_and_the_journal_steps_through_the_rows():
    with drive(ReplayScreen(RECORD), (160, 40)) as ui:
        ui.press("g", "e", "k")
        assert "rejected" not in str(ui.panes)
        ui.press("j")
        assert ui.seq == PUBLISH and f"rejected at {PUBLISH}" in str(ui.panes)
        ui.press("l")
        rows = f"▶{PUBLISH} commit registry.db ✗ forbidden {REVOKE} commit registry.db ✓ allowed"
        assert rows in ui.region("JournalView")
        assert "+ artifacts: id='protected-draft', protected=1, published=1" in ui.detail
        ui.press("j")
        assert ui.seq == REVOKE and f"rejected at {PUBLISH}" in str(ui.panes)
        assert "+ artifacts: id='protected-draft', protected=1, published=0" in ui.detail


def test_the_lesson_needs_neither_inspect_nor_the_tracer():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['inspect_ai', 'ptrace', 'tracewake.tracer']));"
        "from tracewake.cli import main; main()"
    )
    command = [sys.executable, "-P", "-c", program, "teach", "publish-then-revoke"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=True)
    assert "the commit adds 1 forbidden row: id='protected-draft'" in done.stdout
