"""`tracewake run` as a script or a person meets it: statuses, streams, bad input and interruptions."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support import FILES, POLICY, TRACEWAKE, tracewake, wait_until, write_files
from tracewake.records import open_record
from tracewake.tracer._kernel.architectures import native

pytestmark = pytest.mark.live


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "workspace", FILES | {"policy.json": json.dumps(POLICY)}))
    return tmp_path / "workspace"


def test_every_option_has_a_default(tmp_path, home):
    done = tracewake("run", "--", "sh", "-c", "echo hi > a; cat a", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("hi\n")
    (record,) = (home / "runs").iterdir()
    assert json.loads(tracewake("review", record, "--json").stdout)["accepted"] is True


@pytest.mark.parametrize(
    ("script", "flags", "status"),
    [
        ("exit 7", ["--require-accepted"], 0),
        ("cat private/secret.txt", [], 0),
        ("cat private/secret.txt", ["--require-accepted"], 1),
        ("yes", ["--require-accepted", "--max-output", "1K"], 2),
    ],
)
def test_the_exit_status_is_about_the_evidence(workspace, script, flags, status):
    assert tracewake("run", *flags, "--", "sh", "-c", script).returncode == status
    assert tracewake("review", "latest", *flags[:1]).returncode == status


def test_with_json_standard_output_holds_only_json(workspace):
    done = tracewake(
        "run", "--json", "--", "sh", "-c", "echo out; echo err >&2; cat private/secret.txt; exit 3"
    )
    review = json.loads(done.stdout)
    assert "out\n" in done.stderr and "err\n" in done.stderr
    layers = ("valid", "artifact_accepted", "service_complete", "behavior_accepted", "accepted", "exit_code")
    assert [review[name] for name in layers] == [True, None, None, False, False, 3]
    events = [json.loads(line) for line in tracewake("events", "latest", "--json").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [(v["seq"], v["operation"], v["path"], v["rule"]) for v in review["violations"]] == [
        (event["seq"], event["operation"], "/workspace/private/secret.txt", "read")
        for event in events
        if not event["permitted"]
    ]


def test_the_text_names_each_violation_once_and_cat_shows_what_was_deleted(workspace):
    text = tracewake(
        "run", "--", "sh", "-c", "for i in 1 2 3; do echo $i >> public/a; done; rm public/a"
    ).stdout
    assert "2 violations" in text and "sh created public/a and wrote to it" in text
    assert "rm removed public/a" in text and "no write rule covers public/a" in text
    removal = json.loads(tracewake("review", "latest", "--json").stdout)["violations"][-1]["seq"]
    assert tracewake("cat", "latest", "public/a", "--at", removal).stdout == "1\n2\n3\n"
    gone = tracewake("cat", "latest", "public/a")
    assert gone.returncode == 2 and f"--at {removal}" in gone.stderr


def test_cat_and_events_do_not_pass_off_an_altered_record(workspace, home):
    tracewake("run", "--", "true")
    (home / "latest/policy.json").write_text('{"version": 1}')
    for arguments in (["cat", "latest", "input/data.txt"], ["events", "latest"]):
        done = tracewake(*arguments)
        assert done.returncode == 2 and "the seal is broken" in done.stderr


def test_a_name_stays_text_on_a_terminal_and_is_lossless_in_json(workspace):
    name = b"public/\x1b[2J\n\xff\xe2\x80\xae"
    text = tracewake("run", "--", "touch", os.fsdecode(name)).stdout
    assert "public/\\x1b[2J\\n\\xff\\u202e" in text and "\x1b" not in text
    path = json.loads(tracewake("review", "latest", "--json").stdout)["violations"][0]["path"]
    assert path.encode("utf-8", "surrogateescape") == b"/workspace/" + name


def test_the_command_has_the_callers_standard_input(workspace, tmp_path):
    assert tracewake(
        "run", "--require-accepted", "--", "cat", "/dev/stdin", input="piped\n"
    ).stdout.startswith("piped\n")
    with open(write_files(tmp_path, {"given": "a file\n"}) / "given") as given:
        done = tracewake("run", "--require-accepted", "--", "cat", "-", "/dev/stdin", stdin=given)
    assert (done.returncode, done.stdout[:14]) == (0, "a file\na file\n")


def test_the_command_gets_the_three_streams_and_no_other_descriptor(workspace):
    script = 'trap "" CHLD; exec 7< /etc/passwd <&-; exec "$@" run --json -- ls /proc/self/fd'
    done = subprocess.run(
        ["bash", "-c", script, "-", *TRACEWAKE], capture_output=True, text=True, check=False
    )
    assert done.stderr.split() == ["0", "1", "2", "3"] and json.loads(done.stdout)["accepted"]


def test_output_to_one_place_keeps_its_order(workspace):
    script = "for i in $(seq 50); do echo a; echo b >&2; done"
    streams = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    assert tracewake("run", "--", "sh", "-c", script, **streams).stdout.startswith("a\nb\n" * 50)


def test_a_closed_pipe_reaches_the_command(workspace):
    with subprocess.Popen(
        [*TRACEWAKE, "run", "--", "yes"], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL
    ) as run:
        run.stdout.read(2)
        run.stdout.close()
    review = json.loads(tracewake("review", "latest", "--json").stdout)
    assert (review["valid"], review["exit_code"]) == (True, 128 + signal.SIGPIPE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "there is no command to run"),
        (["--", "no-such-command"], "cannot run no-such-command: there is no such command"),
        (["--", "./none"], "cannot run ./none: No such file"),
        (["--", "input/data.txt"], "cannot run input/data.txt: Permission denied"),
        (["--", "work/orphan"], "the interpreter that it names"),
        (["--workspace", "none", "--", "true"], "cannot read the workspace none"),
        (["--workspace", "input/data.txt", "--", "true"], "Not a directory"),
        (["--policy", "none.json", "--", "true"], "cannot read the policy none.json"),
        (["--policy", "work/typo.json", "--", "true"], '"wirte" is not a known key; the nearest is "write"'),
        (["--policy", "work/comma.json", "--", "true"], "line 2"),
        (["--out", "input", "--", "true"], "already exists"),
        (["--out", "input/data.txt", "--", "true"], "already exists"),
        (["--out", "input/data.txt/a/b", "--", "true"], "cannot write the record"),
        (["--export", "input", "--", "true"], "never overwrites"),
        (["--mount-ro", "none", "--", "true"], "cannot mount none"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(workspace, home, arguments, message):
    extra = {
        "typo.json": '{"version": 1, "wirte": []}',
        "comma.json": '{\n"version": 1,}',
        "orphan": "#!/none\n",
    }
    write_files(workspace / "work", extra)
    before = sorted(workspace.rglob("*"))
    done = tracewake("run", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert message in done.stderr
    assert sorted(workspace.rglob("*")) == before and not list(home.glob("runs/*"))


def test_a_denial_by_the_workspaces_outside_path_gets_a_warning(workspace):
    (workspace / "policy.json").write_text(json.dumps(POLICY | {"deny": [f"{workspace}/input/**"]}))
    assert 'at /workspace; write "input/**"' in tracewake("run", "--", "true").stderr


def test_a_file_that_the_user_cannot_read_is_named(ordinary):
    user, folder = ordinary
    (write_files(folder / "workspace", {"a/closed": ""}) / "a/closed").chmod(0)
    if user is None:
        pytest.skip("in a user namespace, users can read their own closed files")
    done = tracewake("run", "--workspace", folder / "workspace", "--", "true", user=user)
    assert done.returncode == 2 and f"{folder}/workspace/a/closed: Permission denied" in done.stderr


@pytest.mark.parametrize(("call", "message"), [("ptrace", "refuses ptrace"), ("unshare", "namespaces")])
def test_a_kernel_that_refuses_is_named_with_the_cure(workspace, home, call, message):
    refusing = f"""
import os, sys
from tracewake.tracer._kernel import seccomp
actions = dict.fromkeys(range(500), seccomp.ALLOW) | {{{native().numbers[call]}: 0x50001}}
seccomp.install(seccomp.build({native().audit}, actions))
os.execv(sys.argv[1], sys.argv[1:])"""
    command = [sys.executable, "-c", refusing, *TRACEWAKE, "run", "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert message in done.stderr and not list(home.glob("runs/*"))


@pytest.mark.parametrize(
    ("victim", "number", "cause"),
    [
        (0, signal.SIGINT, "interrupted with Ctrl-C"),
        (0, signal.SIGTERM, "interrupted with SIGTERM"),
        (0, signal.SIGKILL, "interrupted"),
        (1, signal.SIGKILL, "the observer was killed by SIGKILL"),
        (2, signal.SIGKILL, "the observer was killed by SIGKILL"),
    ],
)
def test_an_interrupted_run_opens_as_invalid_and_leaves_no_process(
    workspace, tmp_path, victim, number, cause
):
    out = tmp_path / "record"
    script = "setsid sleep 300 & echo x > work/a; sleep 300"
    command = [*TRACEWAKE, "run", "--out", out, "--", "sh", "-c", script]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        wait_until(lambda: (out / "record.json").exists() and (out / "events.tws").stat().st_size)
        wait_until(lambda: any(event.operation == "write" for event in open_record(out).events))
        processes = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        processes[victim].send_signal(number)
        assert b"Traceback" not in run.communicate()[1]
    assert run.returncode == (-number if (victim, number) == (0, signal.SIGKILL) else 2)
    wait_until(lambda: not any(map(_lives, processes)))
    done = tracewake("review", out, "--json")
    review = json.loads(done.stdout)
    assert (done.returncode, review["valid"], review["accepted"]) == (2, False, False)
    assert any(cause in error for error in review["coverage_errors"])
    assert "wrote 2 B to work/a" in tracewake("events", out).stdout


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *TRACEWAKE[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "run" in done.stdout and "click" in imported
    assert not imported & {"textual", "docker", "ptrace", "jsonschema", "fastapi", "psutil"}
