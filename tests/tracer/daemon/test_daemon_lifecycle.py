"""The queue, and every way for a run or the daemon to end."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import TRACEWAKE, shell, tracewake, wait_until, write_files
from support.services import ALICE, Daemon, is_gone, need_engine
from tracewake.policy import review
from tracewake.records import open_record
from tracewake.records._format.model import RunLimits
from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer import RunError
from tracewake.tracer._daemon import cgroups
from tracewake.tracer._daemon.client import DaemonClient


def errors(record):
    return " ".join(review(open_record(record)).coverage_errors)


def test_the_queue_is_bounded_and_moves_on(open_run):
    with Daemon("--max-runs", "1", "--max-queue", "1") as daemon, ThreadPoolExecutor() as pool:
        told = []
        with open_run(daemon)[0]:
            second = pool.submit(open_run, daemon, progress=told.append)
            assert "number 1 in its queue" in wait_until(lambda: told)[0]
            with pytest.raises(RunError, match="queue of 1 is full"):
                open_run(daemon)
        with second.result()[0] as run:
            assert run.exec(["true"]).exit_code == 0


def test_a_user_who_fills_the_queue_gives_way_to_another(open_run):
    with Daemon("--max-runs", "1", "--max-queue", "2") as daemon, ThreadPoolExecutor() as pool:
        told, waiting = [], []
        with open_run(daemon)[0]:
            for count in (1, 2):
                waiting.append(pool.submit(lambda: open_run(daemon, progress=told.append)[0].close()))
                wait_until(lambda count=count: len(told) == count)
            other = pool.submit(daemon.client, ALICE, "run", "--", "true")
            wait_until(lambda: other.done() or waiting[1].done())
        with pytest.raises(RunError, match="queue of 2 is full"):
            waiting[1].result()
        assert other.result().returncode == 0
        assert waiting[0].exception() is None


def test_a_pause_has_a_limit_of_its_own_and_does_not_use_up_the_time_limit(open_run):
    with Daemon("--timeout", "4", "--max-pause", "6") as daemon:
        run, run_id = open_run(daemon)
        DaemonClient(daemon.socket).send_control(run_id, ControlRequest.PAUSE)
        daemon.wait_idle()
        assert "paused for longer than the daemon's limit of 6 s" in run.close().coverage_errors[0]


def test_sigterm_seals_the_runs_as_invalid_and_leaves_nothing(open_run):
    with Daemon() as daemon:
        run, run_id = open_run(daemon)
        run.exec(shell("sleep 1000 &"))
        started = daemon.descendants()
        assert daemon.stop() == 0
        assert all(map(is_gone, started))
        assert not daemon.socket.exists()
        assert not os.listdir(daemon.state / "tickets")
        assert run.close().coverage_errors[0] == "the daemon was stopped"
        assert tracewake("verify", daemon.record(run_id)).returncode == 0


@pytest.mark.parametrize("isolation", ["namespace", "docker"])
def test_after_sigkill_no_candidate_lives_and_the_next_start_clears_up(open_run, isolation):
    engine = need_engine() if isolation == "docker" else None
    with Daemon() as daemon:
        run, run_id = open_run(daemon, isolation=isolation)
        run.exec(shell("sleep 1000 &"))
        started = daemon.descendants()
        folders = json.loads((daemon.state / "tickets" / run_id).read_text())["cgroups"]
        assert engine or (folders and len(started) == 4), (
            "the worker, the observer with its parent, and sleep"
        )
        daemon.stop(signal.SIGKILL)
        wait_until(lambda: all(map(is_gone, started)))
        if engine:
            wait_until(lambda: not engine.api.containers(all=True, filters={"name": run_id}))
        assert not run.close().valid
        daemon.start()
        assert "the daemon was killed during the run" in errors(daemon.record(run_id))
        assert (daemon.record(run_id) / "seal.json").exists()
        assert not any(map(os.path.exists, folders))


def test_a_killed_worker_or_client_gives_a_closed_invalid_record(daemon, open_run, tmp_path):
    run, run_id = open_run(daemon)
    run.exec(["true"])
    daemon.worker(run_id).kill()
    with pytest.raises(RunError, match="connection to the daemon was lost"):
        run.exec(["true"])
    command = [*TRACEWAKE, "run", "--daemon", daemon.socket, "--out", tmp_path / "copy", "--"]
    with subprocess.Popen(
        [*command, *shell("echo up; sleep 1000")],
        cwd=tmp_path / "workspace",
        stdin=subprocess.DEVNULL,
        stdout=-1,
    ) as client:
        assert client.stdout.readline() == b"up\n"
        client.kill()
    daemon.wait_idle()
    assert "worker was killed by SIGKILL" in errors(daemon.record(run_id))
    assert "the client went away" in errors(daemon.record(open_record(tmp_path / "copy").header.run_id))


def test_an_idle_client_cannot_keep_its_place_past_the_time_limit(open_run):
    with Daemon("--timeout", "0.5") as daemon:
        run, _ = open_run(daemon)
        daemon.wait_idle()
        assert "time limit of 0.5 s" in run.close().coverage_errors[0]


def test_a_full_disk_gives_invalid_evidence_and_the_daemon_goes_on():
    daemon = Daemon()
    daemon.state.mkdir()
    small = f'mount -t tmpfs -o size=1m,mode=700 none {daemon.state} && exec "$@"'
    daemon.start(prefix=["unshare", "--mount", "sh", "-c", small, "sh"])
    try:
        done = daemon.client(ALICE, "run", "--", "cat", "/dev/urandom", errors="replace")
        assert done.returncode == 2
        assert "No space left" in done.stdout + done.stderr + daemon.log
        assert {run["state"] for run in daemon.runs(ALICE).values()} == {"invalid"}
    finally:
        daemon.__exit__()


def test_it_refuses_to_start_where_it_could_not_keep_its_promises(daemon, tmp_path, ordinary):
    def start(socket, state, *more, **options):
        done = tracewake("daemon", "--socket", socket, "--state", state, *more, **options)
        assert done.returncode == 2
        return done.stderr

    user, theirs = ordinary
    assert "must run as root" in start(theirs / "s", theirs / "state", user=user)
    assert "must be root's" in start(tmp_path / "s", theirs)
    assert "another daemon is using" in start(tmp_path / "s", daemon.state)
    assert "another program does" in start(daemon.socket, tmp_path / "state")
    assert "not a socket" in start(write_files(tmp_path, {"file": "kept"}) / "file", tmp_path / "state")
    assert "no group named" in start(tmp_path / "s", tmp_path / "state", "--group", "no-such-group")


def test_with_cgroups_version_2_the_daemon_moves_aside_and_hands_out_its_controllers(tmp_path):
    """Plain files stand in for the kernel's, which a machine with version 1 cannot show."""
    files = {"cgroup.procs": f"{os.getpid()}\n", "cgroup.subtree_control": ""}
    own = write_files(tmp_path / "fs/system.slice/tracewake.service", files)
    mount = f"35 24 0:30 / {tmp_path}/fs rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    process = write_files(
        tmp_path / "self", {"cgroup": "0::/system.slice/tracewake.service\n", "mountinfo": mount}
    )
    assert cgroups.find_parents(process) == (own,)
    assert (own / "daemon/cgroup.procs").read_text() == str(os.getpid())
    assert (own / "cgroup.subtree_control").read_text() == "+memory +pids"
    with pytest.raises(FileNotFoundError, match=r"pids\.max"):
        cgroups.create([Path(own, "run")], RunLimits(processes=20, memory_bytes=1 << 30))
