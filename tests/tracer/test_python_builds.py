"""The tracer on a Python that was compiled against an old C library, as conda-forge's and uv's are."""

import subprocess
import sys

import pytest

from support import write_files

OLD_BUILD = """
import os, signal
for name in "pidfd_open", "memfd_create", "closerange", "posix_spawn":
    vars(os).pop(name, None)
vars(signal).pop("pidfd_send_signal", None)
"""
STEPS = """
import os, sys
from tracewake.tracer import Run, RunOptions

for number in map(int, sys.argv[3:]):
    os.close(number)
with Run(RunOptions(workspace=sys.argv[1], isolation=sys.argv[2])) as run:
    run.write_file("note", "kept")
    assert run.exec(["cat", "-", "note"], input=b"sent, ").stdout == b"sent, kept"
    assert run.exec(["ls", "/proc/self/fd"]).stdout.split() == [b"0", b"1", b"2", b"3"]
assert run.close().valid
"""


@pytest.mark.parametrize(("isolation", "closed"), [("namespace", ""), ("host", ""), ("namespace", "01")])
def test_a_run_needs_none_of_the_functions_that_such_a_build_lacks(tmp_path, monkeypatch, isolation, closed):
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path / "site", {"sitecustomize.py": OLD_BUILD})))
    command = [sys.executable, "-P", "-c", STEPS, write_files(tmp_path / "workspace", {}), isolation, *closed]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
