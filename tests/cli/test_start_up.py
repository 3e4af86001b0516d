"""What `tracewake run` does before its command starts, which every run waits for."""

import subprocess
import sys

import psutil
import pytest

from support import TRACEWAKE

pytestmark = pytest.mark.live

LIST_MODULES = """
import os, sys

def audit(event, arguments):
    is_observer = os.getpid() != recorder
    if event == "os.fork" and is_observer and "tracewake.tracer._observer.observer" in sys.modules:
        os.write(2, f"loaded {' '.join(sys.modules)}\\n".encode())

def trace(frame, event, argument):
    if frame.f_code.co_qualname == "StepExecutor.submit":
        os.write(2, f"loaded {' '.join(sys.modules)}\\n".encode())

recorder = os.getpid()
sys.addaudithook(audit)
from tracewake.cli import main
sys.settrace(trace)
main()
"""
IN_NEITHER = """rich textual docker dulwich jsonschema psutil sqlite3 tracewake.cli._report
tracewake.policy._review tracewake.policy._judging.verdict
tracewake.policy._findings tracewake.policy._activity.index
tracewake.policy._warnings.rule_warnings tracewake.records._chain.verify_entries tracewake.tracer._daemon
tracewake.tracer._observer.attached tracewake.tracer._observer.fake_service""".split()


@pytest.mark.parametrize("isolation", ["host", "namespace"])
def test_the_command_waits_for_no_module_that_is_needed_later_or_elsewhere(tmp_path, isolation):
    done = subprocess.run(
        [sys.executable, "-c", LIST_MODULES, "run", "--isolation", isolation, "--", "true"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    lists = [set(line.split()) for line in done.stderr.splitlines() if line.startswith("loaded ")]
    (recorder,) = (it for it in lists if "tracewake.tracer._api.run" in it)
    observer = lists[-1]
    assert "tracewake.tracer._observer.ptrace_loop" in observer
    assert not recorder & {*IN_NEITHER, "ptrace", "tracewake.policy._reporting"}
    assert not observer & {*IN_NEITHER, "click", "cryptography"}


def test_a_word_of_the_command_is_not_taken_for_an_option(tmp_path):
    for word in ("--watch", "docker"):
        command = [*TRACEWAKE, "run", "sh", "-c", "cat", word]
        done = subprocess.run(command, cwd=tmp_path, input="typed\n", capture_output=True, text=True)
        assert (done.returncode, done.stdout.splitlines()[0]) == (0, "typed")


def test_a_wrong_call_leaves_no_observer_behind(tmp_path):
    done = subprocess.run([*TRACEWAKE, "run", "--no-such-option"], cwd=tmp_path, stderr=subprocess.DEVNULL)
    assert done.returncode == 2
    assert not [it for it in psutil.process_iter(["cwd"]) if it.info["cwd"] == str(tmp_path)]
