"""TRACEWAKE_DEBUG=1 shows where an exception came from, and keeps that out of the record."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.services import need_engine
from tracewake.records import Operation, open_record

BUG = """\
from tracewake.tracer._syscalls import table
def broken_decoder(call):
    return 1 // 0
table.ROWS["mkdir"] = table.ROWS["mkdirat"] = table.SyscallRow(broken_decoder)
"""


def tracewake(tmp_path: Path, debug: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run the command with a bug in the decoder of mkdir. The observer is forked from it, bug included."""
    script, workspace = tmp_path / "buggy.py", tmp_path / "work"
    script.write_text(BUG + "from tracewake.cli import main\nmain()\n")
    workspace.mkdir(exist_ok=True)
    environment = os.environ | {"TRACEWAKE_DEBUG": debug, "TRACEWAKE_HOME": str(tmp_path / "home")}
    command = [sys.executable, str(script), *arguments]
    return subprocess.run(
        command, cwd=workspace, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@pytest.mark.parametrize("isolation", ["namespace", "host"])
@pytest.mark.parametrize("debug", ["1", ""])
def test_a_bug_in_a_decoder_shows_its_file_and_line(tmp_path: Path, isolation: str, debug: str) -> None:
    path = tmp_path / "record"
    done = tracewake(tmp_path, debug, "run", "--isolation", isolation, "--out", str(path), "--", "mkdir", "a")
    assert ('buggy.py", line 3, in broken_decoder' in done.stderr) == bool(debug)
    (gap,) = (event for event in open_record(path).events if event.operation is Operation.GAP)
    assert "ZeroDivisionError" in (gap.extra.reason or "")
    assert "buggy.py" not in repr(gap)


@pytest.mark.parametrize("debug", ["1", "0"])
def test_a_one_line_error_gets_its_traceback(tmp_path: Path, debug: str) -> None:
    done = tracewake(tmp_path, debug, "verify", "missing")
    assert ("Traceback (most recent call last)" in done.stderr) == (debug == "1")
    assert done.stderr.splitlines()[-1].startswith("tracewake: ")


@pytest.mark.timeout(600)
def test_the_observers_traceback_comes_out_of_its_container(tmp_path: Path) -> None:
    need_engine()
    (tmp_path / "work").mkdir()
    (tmp_path / "work/large").write_bytes(bytes(3 << 20))
    done = tracewake(tmp_path, "1", "run", "--isolation", "docker", "--max-disk", "1M", "--", "true")
    assert '/observer/modules/tracewake/tracer/_sandbox/workspace_transfer.py", line' in done.stderr
