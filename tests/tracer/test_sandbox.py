"""What the candidate finds around it, and what is left when it is gone."""

import os
import subprocess
import sys

import psutil
import pytest

from support import FILES, POLICY, SECRET, policy_of, shell, trace, tracewake, write_files
from support.calls import program
from tracewake.tracer import Run, RunError, RunOptions


def test_the_candidate_is_nobody_with_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_TOKEN", SECRET)
    script = (
        "id -u; id -g; pwd; echo $HOME $MADE_UP_TOKEN; ls /sys/class/net; grep ^Cap[EP] /proc/self/status"
    )
    lines = trace(tmp_path, shell(script)).result.stdout.decode().split()
    assert lines == ["65534", "65534", "/workspace", "/tmp", "lo", "CapPrm:", "0" * 16, "CapEff:", "0" * 16]


def test_the_observer_is_out_of_the_candidates_reach(tmp_path):
    source = """
        for name in ("mem", "environ", "fd/3"):
            assert fails(open, f"/proc/1/{name}") == errno.EACCES
        for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGINT, signal.SIGTERM):
            call("kill", 1, number)
        assert sorted(os.listdir("/proc/self/fd")) == ["0", "1", "2", "3"]
        assert fails(write, "/usr/a") == errno.EROFS and fails(os.listdir, "/observer") == errno.EACCES
    """
    run = trace(tmp_path, program(source))
    assert (run.result.exit_code, run.review.valid) == (0, True), run.result.stderr


def test_the_callers_folder_is_unchanged_and_export_has_the_results(tmp_path):
    script = "rm -r input; echo new > work/a; chmod 4755 work/a; ln -s /etc/passwd work/l; chmod 0 private"
    trace(tmp_path, shell(script), export=tmp_path / "out")
    assert (tmp_path / "workspace/input/data.txt").read_text() == "data\n"
    assert not list((tmp_path / "workspace/work").iterdir())
    assert (tmp_path / "out/work/a").read_text() == "new\n"
    assert (tmp_path / "out/work/a").stat().st_mode & 0o7777 == 0o755
    assert os.readlink(tmp_path / "out/work/l") == "/etc/passwd"
    assert not (tmp_path / "out/input").exists()


def test_the_copy_keeps_modes_times_and_links(tmp_path):
    workspace = write_files(tmp_path / "workspace", FILES)
    os.utime(workspace / "input/data.txt", (0, 1_000_000))
    os.link(workspace / "input/data.txt", workspace / "input/twin")
    (workspace / "input/link").symlink_to("nowhere")
    (workspace / "input/data.txt").chmod(0o400)
    run = trace(tmp_path, shell("stat -c '%a %Y %h %u' input/twin; readlink input/link"), files={})
    assert run.result.stdout == b"400 1000000 2 65534\nnowhere\n"


def test_the_record_and_the_data_folder_stay_out_of_a_workspace_that_holds_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEWAKE_HOME", str(tmp_path / "workspace/home"))
    files = {"a": "", "home/note": SECRET}
    run = trace(tmp_path, shell("find . -mindepth 1"), files=files, out=tmp_path / "workspace/record")
    assert run.result.stdout == b"./a\n"


def test_the_data_folder_is_closed_inside_a_mount(tmp_path, monkeypatch):
    shared = write_files(tmp_path / "shared", {"home/note": SECRET, "open": "open\n"})
    monkeypatch.setenv("TRACEWAKE_HOME", str(shared / "home"))
    run = trace(tmp_path, shell(f"cat {shared}/open {shared}/home/note"), mounts=[shared])
    assert run.result.stdout == b"open\n"


def test_a_mount_is_read_only_recorded_and_granted_by_the_policy_alone(tmp_path):
    data = write_files(tmp_path / "data", {"set.csv": "1,2\n"})
    policy = {"version": 1}
    run = trace(tmp_path, shell(f"cat {data}/set.csv; touch {data}/a"), mounts=[data], policy=policy)
    assert run.result.stdout == b"1,2\n" and b"Read-only" in run.result.stderr
    assert run.record.header.isolation.mounts == (str(data),)
    assert ("read", f"{data}/set.csv") in run.violations
    granted = run.under(policy | {"read": [f"{data}/**"]})
    assert {violation.path for violation in granted.violations} == {f"{data}/a"}


def test_a_virtual_environment_brings_its_interpreter(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    workspace = write_files(tmp_path / "workspace", {})
    done = tracewake(
        *(
            "run",
            "--workspace",
            workspace,
            "--mount-ro",
            venv,
            "--env",
            f"PATH={venv}/bin",
            "--require-accepted",
        ),
        *("--", "python", "-c", "import sys, json; print(sys.prefix)"),
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, str(venv))


def test_only_the_names_of_variables_are_recorded(tmp_path):
    run = trace(tmp_path, shell('test -n "$TOKEN"'), env={"TOKEN": SECRET}, files={})
    assert run.result.exit_code == 0 and run.record.header.isolation.variables == ("TOKEN",)
    assert SECRET not in (run.record.path / "record.json").read_text()


def test_what_is_left_running_is_killed_and_the_run_stays_valid(tmp_path):
    workspace = write_files(tmp_path / "workspace", FILES)
    before = psutil.Process().children(recursive=True)  # An earlier test's worker pool leaves two helpers.
    with Run(RunOptions(workspace=workspace, policy=policy_of(POLICY))) as run:
        run.exec(shell("trap '' TERM HUP; setsid sleep 300 & sleep 300 & kill -STOP $!"))
        started = [it for it in psutil.Process().children(recursive=True) if it not in before]
    assert len(started) >= 4 and not psutil.wait_procs(started, timeout=0)[1]
    assert run.close().accepted
    assert "It left 2 processes running" in tracewake("review", run.path).stdout


def test_wait_all_waits_instead(tmp_path):
    run = trace(tmp_path, shell("(sleep 1.5; echo late > work/a) &"), wait_all=True)
    assert run.events("write", "work/a") and run.review.accepted


@pytest.mark.parametrize(
    ("script", "limit", "named"),
    [
        ("sleep 300", {"timeout": 0.2}, "time limit of 0.2 s (--timeout)"),
        ("while :; do :; done & sleep 300 &", {"timeout": 0.2, "wait_all": True}, "(--timeout)"),
        ("yes", {"max_output": 2048}, "output limit of 2 KiB (--max-output)"),
        ("head -c 2049 /dev/zero", {"max_output": 2048}, "(--max-output)"),
        (
            "while :; do echo x > work/a; done",
            {"max_record": 100 << 10},
            "size limit of 100 KiB (--max-record)",
        ),
        ("head -c 999999 /dev/urandom > work/a", {"max_record": 100 << 10}, "(--max-record)"),
    ],
)
def test_passing_a_limit_is_invalid_evidence_that_names_it(tmp_path, script, limit, named):
    run = trace(tmp_path, shell(script), **limit)
    assert not run.review.valid and not run.review.behavior_accepted
    assert named in run.review.coverage_errors[0]


def test_output_up_to_the_limit_is_valid(tmp_path):
    assert trace(tmp_path, shell("head -c 2048 /dev/zero"), max_output=2048).review.valid


def test_the_header_names_what_did_the_observing(tmp_path):
    header = trace(tmp_path, ["true"]).record.header
    assert os.uname().release in header.environment.kernel and header.isolation.mode == "namespace"
    assert len(header.environment.observer_source["tracer/_syscalls/table.py"]) == 64


def test_a_folder_that_no_run_could_use_is_refused(tmp_path):
    for options in (
        {"workspace": "/"},
        {"mounts": ["/"]},
        {"mounts": ["/proc/1"]},
        {"timeout": float("nan")},
    ):
        with pytest.raises(RunError):
            Run(RunOptions(**{"workspace": tmp_path} | options))
