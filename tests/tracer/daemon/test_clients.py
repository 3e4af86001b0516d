"""What ordinary users can do through the daemon, and what they cannot."""

import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from support import SECRET, as_user, shell, tracewake, wait_until
from support.services import ALICE, BOB, GROUP, REVIEWER, Daemon, need_engine
from support.terminal import Terminal
from tracewake.records import open_record
from tracewake.tracer._daemon.client import DaemonClient


def files_of(record):
    return {path.relative_to(record): path.read_bytes() for path in record.rglob("*") if path.is_file()}


def run_as(daemon, user, *arguments):
    return os.path.basename(json.loads(daemon.client(user, "run", "--json", *arguments).stdout)["record"])


@pytest.mark.timeout(600)
def test_the_controls_give_their_declared_verdicts_to_an_ordinary_user(daemon):
    results = json.loads(daemon.client(ALICE, "controls run", "--out", "../controls", "--json").stdout)
    assert [control["name"] for control in results["controls"] if not control["matches"]] == []
    assert results["matched"] == 32


def test_a_user_gets_an_exact_copy_that_the_daemons_key_has_sealed(daemon):
    run_id, home = run_as(daemon, ALICE, "--", *shell("echo made > file")), daemon.home(ALICE)
    (home / "key.pem").write_text(daemon.client(ALICE, "key").stdout)
    assert daemon.client(ALICE, "fetch", run_id, "--out", home / "fetched").returncode == 0
    assert (
        files_of(home / "fetched") == files_of(home / "home/runs" / run_id) == files_of(daemon.record(run_id))
    )
    assert tracewake("verify", home / "fetched", "--signer", home / "key.pem").returncode == 0
    assert open_record(home / "fetched").header.isolation.client == ALICE
    assert daemon.runs(ALICE)[run_id]["state"] == "accepted"
    assert "already exists" in daemon.client(ALICE, "fetch", run_id, "--out", home / "fetched").stderr


def test_another_users_run_is_out_of_reach_but_for_a_reviewer(daemon, open_run):
    run, run_id = open_run(daemon)
    with run:
        assert run_id not in daemon.runs(BOB)
        for command in ("fetch", "watch", "pause", "stop"):
            done = daemon.client(BOB, command, run_id)
            assert (done.returncode, done.stderr) == (
                2,
                f"tracewake: the daemon has no run {run_id} that you may see\n",
            )
        script = "from tracewake.records._record.run_control import *\n"
        script += f"send_request({run_id!r}, ControlRequest.KILL)"
        direct = subprocess.run(
            [*as_user(BOB, GROUP), sys.executable, "-P", "-c", script], capture_output=True
        )
        assert b"belongs to another user" in direct.stderr
        for path in (daemon.record(run_id) / "record.json", daemon.state / "signing-key.pem"):
            assert (
                b"Permission denied"
                in subprocess.run([*as_user(BOB, GROUP), "cat", path], capture_output=True).stderr
            )
        assert daemon.client(REVIEWER, "pause", run_id).returncode == 0
        wait_until(lambda: daemon.runs(REVIEWER)[run_id]["state"] == "paused")
        assert daemon.client(REVIEWER, "resume", run_id).returncode == 0
        run.exec(["true"])
    assert run.close().accepted


def test_credentials_are_checked_even_if_the_socket_is_open_to_all():
    with Daemon() as daemon:
        assert "ask to be put in its group" in daemon.client(BOB, "runs", groups=()).stderr
        daemon.socket.chmod(0o666)
        assert f"uid {BOB} is not in the daemon's group" in daemon.client(BOB, "runs", groups=()).stderr


def test_a_client_gets_at_no_file_that_it_could_not_reach_itself(daemon):
    (closed := daemon.folder / "closed").mkdir(mode=0o700)
    (closed / "secret").write_text(SECRET)
    for option, path in [("--workspace", closed), ("--mount-ro", closed), ("--policy", closed / "secret")]:
        done = daemon.client(BOB, "run", option, path, "--", "cat", "secret", closed / "secret")
        assert (done.returncode, done.stdout, "Permission denied" in done.stderr) == (2, "", True), option
    for option in ("--out", "--export"):
        assert daemon.client(BOB, "run", option, closed / "new", "--", "true").returncode == 2
    (daemon.home(BOB) / "workspace/link").symlink_to(closed / "secret")
    done = daemon.client(BOB, "run", "--export", "../exported", "--", "cat", "link")
    assert "No such file" in done.stderr
    assert os.readlink(daemon.home(BOB) / "exported/link") == str(closed / "secret")
    assert os.listdir(closed) == ["secret"]


@pytest.mark.parametrize("inside", [None, "/opt"], ids=["elsewhere", "in a folder that the sandbox shows"])
def test_a_candidate_reaches_neither_key_nor_record_nor_socket(open_run, inside):
    with Daemon(inside=inside) as daemon:
        daemon.socket.chmod(0o666)
        run, run_id = open_run(daemon)
        connect = (
            "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', chr(0)))"
        )
        with run:
            for command in (
                ["cat", f"{daemon.state}/signing-key.pem"],
                shell(f"echo >> {daemon.record(run_id)}/events.tws"),
                shell(f"echo >> {daemon.record(run_id)}/journal.tws"),
                ["ls", "/proc/1/fd/", "/proc/1/root/"],
                ["python3", "-c", connect, str(daemon.socket)],
                ["python3", "-c", connect, f"@tracewake/{run_id}"],
            ):
                assert run.exec(command).exit_code in (1, 2), command
            assert run.exec(["id"]).stdout.startswith(b"uid=65534")
        assert run.close().valid
        assert tracewake("verify", daemon.record(run_id)).returncode == 0


def test_two_candidates_neither_see_nor_signal_each_other(daemon, open_run):
    with open_run(daemon)[0] as first, open_run(daemon)[0] as second:
        pid = first.exec(shell("echo > /tmp/mine; sleep 4321 & echo $!")).stdout.decode().strip()
        assert b"4321" not in second.exec(shell("cat /proc/*/cmdline")).stdout
        assert second.exec(shell("test -e /tmp/mine")).exit_code == 1
        outside = next(
            process.pid for process in daemon.descendants() if "4321" in " ".join(process.cmdline())
        )
        assert b"No such process" in second.exec(shell(f"kill -0 {outside}")).stderr
        for kind in ("pid", "net", "ipc", "mnt"):
            mine, theirs = (run.exec(["readlink", f"/proc/self/ns/{kind}"]).stdout for run in (first, second))
            assert mine != theirs
        first.exec(["sh", "-c", f"kill {pid}"])


def test_viewers_join_late_and_catch_up(daemon, open_run, tmp_path):
    run, run_id = open_run(daemon)
    client = DaemonClient(daemon.socket)
    fetcher = threading.Thread(target=client.fetch, args=[run_id, tmp_path / "fetched"])
    with run, ExitStack() as stack:
        run.write_file("early", "before any viewer")
        fetcher.start()
        viewers = [open_record(stack.enter_context(client.watching(run_id))) for _ in range(3)]
        assert [(viewer.growing, len(viewer.steps())) for viewer in viewers] == [(True, 1)] * 3
        run.exec(["true"])
        run.close()
        for viewer in viewers:
            wait_until(lambda viewer=viewer: viewer.refresh() or viewer.finished)
            assert files_of(viewer.path) == files_of(daemon.record(run_id))
    fetcher.join()
    assert files_of(tmp_path / "fetched") == files_of(daemon.record(run_id))


def test_the_tui_watches_a_daemons_run(daemon, open_run):
    run, run_id = open_run(daemon)
    with run, Terminal("watch", "--daemon", daemon.socket, run_id, size=(120, 30)) as terminal:
        terminal.wait("Evidence")
        run.write_file("seen-live.txt", "x")
        terminal.wait("seen-live.txt")


def test_stop_ends_a_run_whose_client_is_idle(daemon, open_run):
    run, run_id = open_run(daemon)
    run.exec(shell("sleep 1000 &"))
    assert daemon.client(REVIEWER, "stop", run_id).returncode == 0
    wait_until(lambda: daemon.runs(REVIEWER)[run_id]["state"] == "invalid")
    assert "a reviewer killed the run" in run.close().coverage_errors[0]
    assert "has ended" in daemon.client(REVIEWER, "stop", run_id).stderr


@pytest.mark.docker
def test_the_daemon_uses_docker_for_a_user_but_only_with_its_own_images(daemon):
    need_engine()
    run_id = run_as(daemon, ALICE, "--isolation", "docker", "--", "true")
    assert daemon.runs(ALICE)[run_id]["isolation"] == "docker"
    done = daemon.client(ALICE, "run", "--isolation", "docker", "--base-image", "mine", "--", "true")
    assert "offers these base images only" in done.stderr
