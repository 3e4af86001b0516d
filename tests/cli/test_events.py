"""`tracewake events` as a stream: --follow and --msgpack."""

import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import msgpack
import pytest

from support import TRACEWAKE, shell, tracewake, wait_until
from support.synthetic_run import SyntheticRun, order_task
from support.terminal import Terminal
from tracewake.records import Operation

READER = """\
import sys
import msgpack

for event in msgpack.Unpacker(sys.stdin.buffer.raw):
    print(event["seq"], event["operation"], event["path"], flush=True)
"""
"""As in the manual."""


@pytest.fixture
def live(tmp_path):
    run = SyntheticRun(tmp_path / "growing", {b"notes.txt": b""})
    run.start(b"python3")
    run.flush()
    return run


@contextmanager
def started(*command, stdin=subprocess.DEVNULL):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with subprocess.Popen(
        command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def following(record, *options):
    return started(*TRACEWAKE, "events", record, "--follow", *options)


def test_msgpack_has_the_values_of_json_and_bytes_for_what_is_not_utf8(live):
    live.write("café".encode(), b"a")
    live.write(b"caf\xe9", b"a")
    live.start(b"echo", b"\xff")
    live.finish()
    packed = tracewake("events", live.writer.path, "--follow", "--msgpack", text=False).stdout
    events = list(msgpack.Unpacker(io.BytesIO(packed)))
    assert {"/workspace/café", b"/workspace/caf\xe9"} <= {event["path"] for event in events}
    lines = tracewake("events", live.writer.path, "--json").stdout.splitlines()
    assert [json.dumps(event, default=os.fsdecode) for event in events] == lines


@pytest.mark.parametrize("options", [(), ("--json",), ("--msgpack",), ("--json", "--filter", "not op:write")])
@pytest.mark.parametrize("dies", [False, True])
def test_following_gives_what_the_saved_record_gives(live, options, dies):
    with following(live.writer.path, *options) as follower:
        first = follower.stdout.read(1)
        for name in (b"notes.txt", b"stray.txt"):
            live.write(name, b"a")
            live.flush()
        live.writer.abandon() if dies else live.finish()
        followed = first + follower.stdout.read(), follower.stderr.read(), follower.wait()
    saved = tracewake("events", live.writer.path, *options, text=False)
    assert followed == (saved.stdout, saved.stderr, saved.returncode)
    assert b"stray.txt" in saved.stdout and (b"was interrupted" in saved.stderr) == dies


def test_following_judges_under_another_policy(live, tmp_path):
    (policy := tmp_path / "other.json").write_text(json.dumps({"version": 1, "write": ["stray.txt"]}))
    with following(live.writer.path, "--json", "--policy", policy, "--filter", "op:write") as follower:
        for name in (b"stray.txt", b"notes.txt"):
            live.write(name, b"a")
            live.flush()
        assert [json.loads(follower.stdout.readline())["permitted"] for _ in range(2)] == [True, False]


def test_the_manuals_reader_sees_a_real_run_as_it_goes_and_ends_if_the_recorder_is_killed(tmp_path):
    out, workspace = tmp_path / "record", tmp_path / "workspace"
    workspace.mkdir()
    script = shell("echo > early; exec sleep 600")
    with started(*TRACEWAKE, "run", "--workspace", workspace, "--out", out, "--", *script) as run:
        wait_until(lambda: (out / "events.tws").exists() and (out / "events.tws").stat().st_size)
        with (
            following(out, "--msgpack") as follower,
            started(sys.executable, "-c", READER, stdin=follower.stdout) as reader,
        ):
            assert any(line.endswith(b" write /workspace/early\n") for line in reader.stdout)
            run.kill()
            assert follower.wait() == reader.wait() == 0
            assert b"was interrupted" in follower.stderr.read()


def test_a_closed_pipe_ends_it_quietly_while_the_run_is_idle(live):
    with following(live.writer.path) as follower:
        follower.stdout.readline()
        follower.stdout.close()
        assert (follower.wait(), follower.stderr.read()) == (141, b"")


def test_damage_ends_it_with_an_error(live):
    with following(live.writer.path) as follower:
        follower.stdout.readline()
        with open(live.writer.path / "events.tws", "ab") as stream:
            stream.write(b"x" * 100)
        assert follower.wait() == 2 and b"is damaged" in follower.stderr.read()


def test_a_placeholder_that_was_given_as_permitted_and_then_left_behind_is_reported(live):
    live.event(Operation.CREATE, b"stray", placeholder=1)
    live.flush()
    with following(live.writer.path, "--json", "--filter", "op:create") as follower:
        event = json.loads(follower.stdout.readline())
        live.finish()
        assert event["permitted"] and b"event %d is a violation" % event["seq"] in follower.stderr.read()


@pytest.mark.live
def test_msgpack_is_refused_on_a_terminal_and_with_json(tmp_path):
    record = order_task(tmp_path / "record").path
    both = tracewake("events", record, "--json", "--msgpack")
    assert (both.returncode, both.stdout) == (2, "") and "not both" in both.stderr
    with Terminal("events", record, "--msgpack") as terminal:
        assert "binary data" in terminal.wait("[exit 2]")
