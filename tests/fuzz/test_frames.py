"""No frame from a client gives the daemon a traceback, and none from a daemon gives the client one."""

import shutil
import socket
import stat

import msgpack
import msgspec

from support.fuzzing import fuzz, mutate, mutate_value
from tracewake.records import TracewakeError
from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._daemon import messages as wire
from tracewake.tracer._daemon.listener import PendingClient
from tracewake.tracer._ipc import messages as protocol
from tracewake.tracer._ipc.channel import LENGTH, MessageChannel
from tracewake.tracer._ipc.tree_transfer import EntryData, EntryHeader, TreeEnd, TreeMessage, TreeUnpacker

RUN = "20260102-030405-0123abcd"
WORDS = ("type", "Name", "Data", "Exec", "Open", "..", "a/b", "a", "/usr", "docker", "link", "\0")
REFUSALS = (TracewakeError, ValueError, EOFError)
"""The last two are what the daemon catches around a read, to answer that the protocol was broken."""


def framed(rng, message):
    """Usually with the right length in front, so that it is decoded."""
    value = msgpack.unpackb(msgspec.msgpack.encode(message))
    try:
        body = msgpack.packb(mutate_value(rng, value, WORDS) if rng.random() < 0.7 else value)
    except OverflowError:
        body = msgpack.packb(value)
    body = mutate(rng, body) if rng.random() < 0.2 else body
    frame = LENGTH.pack(len(body)) + body
    return (mutate(rng, frame) if rng.random() < 0.1 else frame)[:50_000]


def having_sent(data):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(data)
    return ours


def test_greetings():
    wishes = [
        wire.OpenRun(False),
        wire.ListRuns(),
        wire.FollowRun(RUN),
        wire.ControlRun(RUN, next(iter(ControlRequest))),
    ]

    def hear(data):
        with having_sent(data) as connection:
            return type(PendingClient(connection, None).read_hello())

    outcomes = fuzz(lambda rng: framed(rng, {"version": 1, "wish": rng.choice(wishes)}), hear, 600, REFUSALS)
    assert all(outcomes[type(wish)] for wish in wishes)


def test_what_follows_a_greeting():
    messages = [
        RunSpec(
            policy=b"{}", title=b"t", mounts=(b"/data", b"/data/a"), toolchains=(b"/x",), variables=(b"A",)
        ),
        protocol.ExecCommand(step=1, argv=(b"true",), environment={b"A": b"b"}),
        protocol.FinishRun(False),
    ]

    def receive(data):
        with having_sent(data) as connection:
            try:
                message = MessageChannel(connection, RunSpec | TreeMessage | protocol.ClientCommand).receive()
            except REFUSALS:
                return None
        if isinstance(message, RunSpec):
            message.checked().copying_sandbox()
        return type(message)

    outcomes = fuzz(lambda rng: framed(rng, rng.choice(messages)), receive, 800)
    assert all(outcomes[type(message)] for message in messages)


def test_a_parcel_makes_nothing_outside_its_folder(tmp_path):
    pieces = [
        EntryHeader(b"a", stat.S_IFDIR | 0o755, 1),
        EntryHeader(b"a/b", stat.S_IFREG | 0o644),
        EntryData(b"text"),
        EntryHeader(b"c", stat.S_IFLNK | 0o777, link=b".."),
        EntryHeader(b"d", stat.S_IFREG | 0o644, link=b"a/b"),
        TreeEnd(),
    ]

    def make(rng):
        chosen = rng.randrange(len(pieces))
        plain = (LENGTH.pack(len(body)) + body for body in map(msgspec.msgpack.encode, pieces))
        return b"".join(framed(rng, pieces[at]) if at == chosen else frame for at, frame in enumerate(plain))

    def unpack(data):
        (top := tmp_path / "top").mkdir()
        unpacker = TreeUnpacker(bytes(top), public=True)
        try:
            with having_sent(data) as connection:
                while not unpacker.take(MessageChannel(connection, TreeMessage).receive()):
                    pass
            return True
        finally:
            unpacker.close()
            for path in top.iterdir():
                if not path.is_symlink():
                    path.chmod(0o700)
            shutil.rmtree(top)
            assert not list(tmp_path.iterdir())

    assert fuzz(make, unpack, 200, REFUSALS)[True] > 20


def test_replies():
    replies = [
        wire.FileAppend("events.tws", 0, b"x"),
        wire.RunAdmitted(RUN),
        wire.QueryDone("a"),
        protocol.SandboxReady(),
    ]

    def receive(data):
        with having_sent(data) as connection:
            reply = MessageChannel(connection, wire.DaemonReply).receive()
        assert not isinstance(reply, wire.FileAppend) or not (
            reply.name.startswith(("/", ".")) or "/." in reply.name
        )
        return type(reply)

    outcomes = fuzz(lambda rng: framed(rng, rng.choice(replies)), receive, 400, REFUSALS)
    assert all(outcomes[type(reply)] for reply in replies)
