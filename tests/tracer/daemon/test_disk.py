"""Each user's disk quota, and the deletion of old records."""

import os
import shutil
import subprocess
import time
from contextlib import suppress

import pytest

from support import shell, tracewake, wait_until
from support.services import ALICE, BOB, Daemon
from tracewake.tracer import RunError

MIB = 1 << 20
DAY = 86400


def noise(count):
    return ["head", "-c", str(count), "/dev/urandom"]


def disk_bytes(daemon, uid):
    daemon.wait_idle()
    return int(subprocess.check_output(["du", "-sB1", daemon.state / f"runs/{uid}"]).split()[0])


def age(record, days):
    os.utime(record, (time.time() - days * DAY,) * 2)


def test_a_user_at_the_quota_is_stopped_and_told_what_to_do_while_others_go_on():
    with Daemon("--quota", "2M") as daemon:
        flood = daemon.client(ALICE, "run", "--", "cat", "/dev/urandom", errors="replace")
        assert flood.returncode == 2
        assert "quota of 2 MiB" in flood.stdout and f"{daemon.state}/runs/{ALICE}" in flood.stdout
        assert MIB < disk_bytes(daemon, ALICE) <= 2 * MIB
        ((run_id, run),) = daemon.runs(ALICE).items()
        assert run["state"] == "invalid"
        assert "quota of 2 MiB" in tracewake("review", daemon.record(run_id)).stdout
        assert (
            daemon.client(
                BOB, "run", "--require-accepted", "--", *noise(MIB), text=False, input=b""
            ).returncode
            == 0
        )


def test_records_count_after_a_restart_and_until_they_are_deleted(open_run):
    with Daemon() as daemon:
        run, run_id = open_run(daemon)
        with run:
            run.exec(noise(MIB))
        daemon.stop()
        shutil.rmtree(daemon.state / "usage")  # As in the folder of a daemon that had no quota.
        age(daemon.record(run_id), 1000)
        daemon.restart_with("--quota", "1M")
        with pytest.raises(RunError, match=r"other runs take 1(\.\d)? MiB.*raise --quota"):
            open_run(daemon)
        assert daemon.record(run_id).exists()
        shutil.rmtree(daemon.record(run_id))
        with open_run(daemon)[0] as run:
            run.exec(["true"])
        assert run.close().accepted


def test_runs_side_by_side_share_one_quota(open_run):
    with Daemon("--quota", "4M") as daemon:
        first, second = open_run(daemon)[0], open_run(daemon)[0]
        with first:
            assert first.exec(noise(3 * MIB)).exit_code == 0
            with pytest.raises(RunError, match="quota of 4 MiB"), second:
                second.exec(noise(3 * MIB))
        assert first.close().accepted
        assert disk_bytes(daemon, 0) <= 4 * MIB


def test_many_small_files_count_by_the_blocks_that_they_take(open_run):
    with Daemon("--quota", "1M") as daemon:
        with suppress(RunError), open_run(daemon)[0] as run:
            run.exec(shell("i=0; while [ $i -lt 400 ]; do echo $i > f$i; i=$((i + 1)); done"))
        assert "quota of 1 MiB" in run.close().coverage_errors[0]
        assert disk_bytes(daemon, 0) <= MIB


def test_retention_deletes_old_records_and_nothing_else(open_run):
    with Daemon() as daemon:
        for _ in range(2):
            with open_run(daemon)[0]:
                pass
        daemon.stop()
        old, recent = (path for path in daemon.state.glob("runs/0/*") if path.is_dir())
        (notes := old.with_name("notes")).mkdir()
        age(old, 31), age(recent, 29), age(notes, 31)
        daemon.restart_with("--retention", "30d")
        wait_until(lambda: not old.exists() and not any((daemon.state / "trash").iterdir()))
        assert set(os.listdir(old.parent)) == {recent.name, f"{recent.name}.json", "notes"}


def test_retention_spares_a_run_that_is_still_going(open_run):
    with Daemon("--retention", "1s") as daemon:
        running, running_id = open_run(daemon)
        with running:
            ended, ended_id = open_run(daemon)
            ended.close()
            wait_until(lambda: f"{ended_id}: deleted" in daemon.log)
            assert daemon.record(running_id).exists()
            running.exec(["true"])
        assert running.close().accepted


@pytest.mark.parametrize("value", ["30", "6m", "0d"])
def test_a_retention_that_could_be_misread_is_refused(tmp_path, value):
    done = tracewake("daemon", "--socket", tmp_path / "s", "--state", tmp_path, "--retention", value)
    assert done.returncode == 2 and "30d" in done.stderr
