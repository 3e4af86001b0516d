"""What the observer sends to the recorder, and when."""

import os
import signal
import subprocess

from support import TRACEWAKE, shell, trace, write_files
from tracewake.policy import review
from tracewake.records import open_record
from tracewake.records._format.events import NO_EXTRA
from tracewake.records._record.run_control import locate_observer


def test_a_line_of_output_does_not_end_a_chunk(tmp_path):
    """A chunk ends at a step's start or end, or after 50 ms. So the bound holds on a slow machine too."""
    record = trace(tmp_path, shell("for n in $(seq 60); do echo $n; sleep 0.003; done")).record
    seconds = list(record.events)[-1].time
    assert len(record.output) == 60
    assert len(record.events.chunks) <= 5 + seconds / 0.05


def test_no_event_is_stored_with_an_empty_extra(tmp_path):
    run = trace(tmp_path, shell("echo 1 > a; mkdir b; mv a b; rm b/a"))
    assert run.events("create") and run.events("rename") and run.events("remove")
    assert [it for it in run.record.events if it.extra == NO_EXTRA and it.extra is not NO_EXTRA] == []


def test_a_command_that_ran_keeps_its_record_if_the_observer_dies_at_once(tmp_path):
    workspace, out = write_files(tmp_path / "workspace", {}), tmp_path / "record"
    command = [*TRACEWAKE, "run", "--out", out, "--", *shell("echo up; sleep 600")]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as cli:
        assert cli.stdout.readline() == b"up\n"
        record = open_record(out)
        os.kill(locate_observer(record.header.run_id)[1], signal.SIGKILL)
        cli.communicate(timeout=60)
    assert len(record.steps()) == 1, "the step was not stored before its command ran"
    assert cli.returncode == 2 and not review(open_record(out)).valid
