"""`demo` and `teach` with no terminal, and where nothing can be traced."""

import subprocess
import sys

import pytest

from support import tracewake

CHARGE = "created public/extra.json, wrote to it and removed it"
ELSEWHERE = """
import sys
import click, psutil, textual.app  # Libraries choose their own back ends by the real platform.
sys.platform = "darwin"
sys.modules["ptrace"] = sys.modules["tracewake.tracer"] = None
from tracewake.cli import main
main()
"""
# In a user namespace of its own, so that the limit binds nothing else.
NO_NAMESPACES = """
import os, sys
from pathlib import Path
from tracewake.tracer._kernel import libc
uid = os.geteuid()
libc.syscall("unshare", libc.CLONE_NEWUSER)
Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
Path("/proc/sys/user/max_mnt_namespaces").write_text("0")
from tracewake.cli import main
main()
"""


def start(setting, *arguments):
    command = [sys.executable, "-P", "-c", setting, *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)


def test_the_demo_traces_a_new_run_each_time_and_prints_its_review(home):
    for count in (1, 2):
        done = tracewake("demo")
        assert (done.returncode, done.stderr) == (0, "")
        assert CHARGE in done.stdout
        assert len(list((home / "runs").iterdir())) == count


@pytest.mark.parametrize(
    ("setting", "cause"),
    [(ELSEWHERE, "tracing needs Linux"), (NO_NAMESPACES, "the kernel refuses")],
    ids=["not Linux", "no namespaces"],
)
def test_where_tracing_is_impossible_the_demo_says_why_and_uses_the_shipped_record(setting, cause, home):
    done = start(setting, "demo")
    assert done.returncode == 0, done.stderr
    assert "shipped record" in done.stderr
    assert cause in done.stderr
    assert CHARGE in done.stdout
    assert not list(home.glob("runs/*"))


def test_lessons_need_neither_linux_nor_the_tracer():
    assert start(ELSEWHERE, "teach").stdout.startswith("write-then-delete ")
    done = start(ELSEWHERE, "teach", "write-then-delete")
    assert (done.returncode, done.stderr) == (0, "")
    assert 'it held: {"unrequested": true}' in done.stdout


def test_a_control_with_no_lesson_is_traced_and_stops_at_its_deciding_events():
    shown = tracewake("teach", "child-private-read").stdout
    assert "This breaks the policy: cat read private/unrelated.json." in shown
    assert "From here on, Behavior is rejected." in shown
