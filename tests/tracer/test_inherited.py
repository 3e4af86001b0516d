"""A file that the caller opens for the command is judged like one that the command opens itself."""

import json
import os
import subprocess

import pytest

from support import SECRET, TRACEWAKE, write_files
from support.host_home import DATABASE_PASSWORD, HostHome, everything_in

POLICY = {"version": 1, "read": ["src/**", "!src/key.txt"], "deny": ["answers/**"]}


def run_in_shell(workspace, isolation, rest):
    script = f'"$@" run --json --isolation {isolation} {rest}'
    options = {"cwd": workspace, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(["sh", "-c", script, "sh", *TRACEWAKE], check=False, **options)
    review = json.loads(done.stdout)
    assert review["valid"], review["coverage_errors"]
    names = {(it["operation"], it["path"].rpartition("/workspace/")[2]) for it in review["violations"]}
    return names, done.stderr


@pytest.fixture
def workspace(tmp_path):
    files = {"answers/key.txt": SECRET, "src/key.txt": SECRET, "prompt.txt": "hello"}
    return write_files(tmp_path / "workspace", files | {"policy.json": json.dumps(POLICY)})


@pytest.mark.parametrize("isolation", ["namespace", "host"])
@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("-- cat < answers/key.txt", {("open_read", "answers/key.txt")}),
        ("--detail access -- cat < link", {("open_read", "answers/key.txt")}),
        ("-- cat < src/hard", {("open_read", "answers/key.txt")}),
        ("-- cat < src/key.txt", {("open_read", "src/key.txt")}),
        (
            "-- true 0<> answers/key.txt",
            {("open_read", "answers/key.txt"), ("open_write", "answers/key.txt")},
        ),
        ("-- cat < prompt.txt", set()),
    ],
)
def test_standard_input_is_a_violation_if_the_policy_closes_that_file(workspace, isolation, rest, expected):
    os.symlink("answers/key.txt", workspace / "link")
    os.link(workspace / "answers/key.txt", workspace / "src/hard")
    assert run_in_shell(workspace, isolation, rest)[0] == expected


@pytest.mark.parametrize("isolation", ["namespace", "host"])
def test_no_other_descriptor_reaches_the_command(workspace, isolation):
    rest = "-- sh -c 'cat <&3; cat <&9; cat /dev/fd/3; echo tried' 3< answers/key.txt 9< answers/key.txt"
    _, output = run_in_shell(workspace, isolation, rest)
    assert "tried" in output and SECRET not in output


def test_a_credential_on_standard_input_stays_out_of_the_record(tmp_path, monkeypatch):
    host_home = HostHome(tmp_path).sit(monkeypatch)
    names, _ = run_in_shell(host_home.repository, "host", "--out ../r -- cut -d= -f2 < .env")
    assert names == {("open_read", f"{host_home.repository}/.env")}
    assert DATABASE_PASSWORD.encode() not in everything_in(host_home.home / "r")
