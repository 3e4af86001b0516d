"""A client that does not keep to the protocol harms nobody but itself."""

import json
import math
import socket
import stat
import struct
from contextlib import ExitStack, closing

import msgspec
import pytest

from support import policy_of
from support.services import Daemon
from tracewake.policy import review
from tracewake.records import open_record
from tracewake.records._format.model import RunLimits
from tracewake.tracer import RunError
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._daemon import messages as wire
from tracewake.tracer._daemon.client import DaemonClient, DaemonConnection
from tracewake.tracer._daemon.server import MAX_CALLERS
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.channel import MessageChannel, frame
from tracewake.tracer._ipc.tree_transfer import EntryHeader, TreeEnd

POLICY = b'{"version": 1}'


def hello(wish, version=wire.VERSION):
    return frame(wire.ClientHello(version, msgspec.Raw(msgspec.msgpack.encode(wish))))


def connect(daemon):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(daemon.socket))
    return connection


def wait_for(connection, kind):
    while not isinstance(reply := connection.receive(), kind):
        pass
    return reply


@pytest.mark.parametrize(
    ("greeting", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "past the limit"),
        (struct.pack("<I", 0), "makes no sense"),
        (struct.pack("<I", 1000) + b"\x91" * 1000, "makes no sense"),
        (hello(wire.ListRuns(), version=2), "speaks version 1"),
        (hello(wire.FollowRun("../../signing-key.pem")), "makes no sense"),
    ],
    ids=["http", "empty", "nested", "version", "path"],
)
def test_a_bad_greeting_gets_one_refusal(daemon, greeting, answer):
    with connect(daemon) as connection:
        connection.sendall(greeting)
        assert answer in MessageChannel(connection, wire.DaemonReply).receive().message


@pytest.mark.parametrize(
    ("messages", "answer"),
    [
        ([RunSpec(policy=POLICY, isolation="none")], "the isolation must be one of"),
        ([RunSpec(policy=POLICY, isolation="host")], "a daemon never runs a command in place"),
        ([RunSpec(policy=POLICY, isolation="docker")], "did not say what to run"),
        ([RunSpec(policy=POLICY, limits=RunLimits(seconds=math.nan))], "positive number"),
        ([RunSpec(policy=b"{"), TreeEnd()], "the policy"),
        ([RunSpec(policy=POLICY, mounts=(b"/usr/lib",))], "has its own /usr"),
        ([RunSpec(policy=POLICY, mounts=(b"/data/../etc",))], "plain absolute path"),
        ([RunSpec(policy=POLICY, mounts=(b"//etc",))], "plain absolute path"),
        ([RunSpec(policy=POLICY, toolchains=(b"/workspace/private",))], "has its own /workspace"),
        ([RunSpec(policy=POLICY, toolchains=(b"/tmp",))], "has its own /tmp"),
        ([RunSpec(policy=POLICY), EntryHeader(b"../tmp/x", stat.S_IFREG), TreeEnd()], "not inside it"),
        ([RunSpec(policy=POLICY), protocol.FinishRun(False)], "before it had sent its workspace"),
        ([TreeEnd()], "did not say what to run"),
    ],
)
def test_a_run_that_cannot_be_is_refused_and_leaves_nothing(daemon, messages, answer):
    with closing(DaemonConnection(daemon.socket, wire.OpenRun(False))) as connection:
        run_id = wait_for(connection, wire.RunAdmitted).run_id
        connection.channel.wire.sendall(b"".join(map(frame, messages)))
        with pytest.raises(RunError, match=answer):
            wait_for(connection, protocol.SandboxReady)
    daemon.wait_idle()
    assert not list(daemon.state.glob(f"runs/*/{run_id}*"))


def step(number, **fields):
    return frame(protocol.ExecCommand(step=number, argv=(b"sleep", b"1000"), environment={}, **fields))


@pytest.mark.parametrize(
    "data",
    [
        struct.pack("<I", 2**32 - 1),
        struct.pack("<I", 3) + b"abc",
        step(0),
        step(1) + step(2),
        step(1, timeout=math.nan),
        frame(RunSpec(policy=POLICY)),
    ],
    ids=["huge", "nonsense", "step 0", "two steps at once", "nan", "a second start"],
)
def test_a_bad_order_ends_the_run_as_invalid(daemon, data):
    with closing(DaemonConnection(daemon.socket, wire.OpenRun(False))) as connection:
        run_id = wait_for(connection, wire.RunAdmitted).run_id
        connection.channel.wire.sendall(frame(RunSpec(policy=POLICY)) + frame(TreeEnd()) + data)
        assert "broke the protocol" in wait_for(connection, protocol.RunFinished).aborted
    assert not review(open_record(daemon.record(run_id))).valid


def test_silent_clients_are_bounded_and_keep_nobody_else_waiting():
    with Daemon() as daemon, ExitStack() as stack:
        for _ in range(MAX_CALLERS):
            stack.enter_context(connect(daemon)).sendall(b"\x05")
        with pytest.raises(RunError, match="too many connections"):
            DaemonClient(daemon.socket).public_key()
        assert daemon.client(54321, "key").stdout.startswith("-----BEGIN PUBLIC KEY")


def test_a_client_cannot_raise_the_daemons_limits(open_run):
    with Daemon("--max-disk", "1M", "--max-processes", "50") as daemon:
        run, _ = open_run(daemon, max_disk=1 << 30, max_processes=20)
        run.close()
    limits = open_record(run.path).header.limits
    assert (limits.disk_bytes, limits.processes) == (1 << 20, 20)


def test_a_schema_that_never_finishes_ends_only_its_own_run(open_run):
    request = {"method": "POST", "path": "/", "schema": {"pattern": "^(a|aa)+$"}}
    policy = policy_of({"version": 1, "service": {"requests": [request]}})
    body = json.dumps("a" * 60 + "!").encode()
    post = f"import urllib.request as r; r.urlopen('http://127.0.0.1:8765/', {body})"
    with Daemon() as daemon:
        run, run_id = open_run(daemon, policy=policy)
        with pytest.raises(RunError, match="schema took over"):
            run.exec(["python3", "-c", post])
        daemon.wait_idle()
        assert daemon.runs(54323)[run_id]["state"] in ("invalid", "ended")
