"""Input past each stated limit is refused, in little time and memory."""

import json
import shutil
import socket
import struct
import threading
import zipfile
import zlib

import pytest
import zstandard

from support import policy_of
from support.fuzzing import capped
from support.reference_verifier import CHUNK_HEAD
from support.synthetic_run import SyntheticRun, order_task
from tracewake.controls._lessons.document import load_lesson
from tracewake.policy import load_policy, review
from tracewake.policy._matching import schema_timeout as _allowance
from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.policy._reporting.filter import parse_filter
from tracewake.records import open_record
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._daemon import messages
from tracewake.tracer._daemon.listener import PendingClient
from tracewake.tracer._ipc.channel import LENGTH, MessageChannel
from tracewake.tracer._ipc.tree_transfer import EntryData, EntryHeader, TreeUnpacker

ROOTS = PatternRoots("/workspace", "/tmp")
LESSON = 'version = 1\ntitle = "t"\nrecord = "r"\n'


def holes(path, size):
    with open(path, "ab") as file:
        file.truncate(size)
    return path


def schema(**keywords):
    return {"outputs": {"a": {"schema": keywords}}}


@pytest.mark.parametrize("load", [load_policy, load_lesson])
def test_a_huge_or_endless_document(tmp_path, load):
    assert "larger than the limit" in capped(lambda: load(holes(tmp_path / "huge", 8 << 30)))
    assert "larger than the limit" in capped(lambda: load("/dev/zero"))


POLICIES = {
    "nested more than 64": lambda: {"description": json.loads("[" * 65 + "]" * 65)},
    "4096 characters": lambda: {"read": "a" * 4_000_000},
    "limit of 4096": lambda: {"connect": "@" + "[" * 4_000_000},
    "32 of **": lambda: {"read": "**/a/" * 33},
    "200,000 names": lambda: {"read": [f"{n}/" + "a/" * 2000 for n in range(1000)]},
    "20,000 of *": lambda: {"read": [f"{n}*" for n in range(20_001)]},
    "100,000 items": lambda: {"read": ["a"] * 800_000},
    "2,000 of [": lambda: {"deny": [f"{n}" + "[" * 4000 for n in range(1000)]},
    "repeats past the limit": lambda: schema(pattern="((a{1000}){1000}){1000}"),
    "past the limit of 100,000": lambda: schema(patternProperties={"(" * 30 + "a" + ")+" * 30: {}}),
    "not a keyword": lambda: schema(**{"ab" * 2_000_000: 1}),
    "not a known key": lambda: {"ab" * 2_000_000: 1},
    "has {a,b}": lambda: {"read": ["{," * 2040] * 900 + ["{a,b}"]},
}


@pytest.mark.parametrize("message", POLICIES)
def test_a_policy(message):
    assert message in capped(lambda: policy_of({"version": 1} | POLICIES[message]()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 1_000_000, "nested too deeply"),
        ("a" + ".a" * 400_000 + " = 1", "nested too deeply"),
        (LESSON + '[[scene]]\nevent = "x"\ncaption = "y"\n' * 201, "limit of 200 scenes"),
        (LESSON + f'intro = "{"x" * 2001}"', "limit of 2,000"),
        (LESSON.replace('"t"', f'"{"x" * 101}"'), "limit of 100"),
    ],
    ids=["arrays", "dotted keys", "scenes", "caption", "title"],
)
def test_a_lesson(tmp_path, text, message):
    (tmp_path / "lesson.toml").write_text(text)
    assert message in capped(lambda: load_lesson(tmp_path / "lesson.toml"))


@pytest.mark.parametrize(
    ("source", "message"),
    [("a " * 9_000_000, "limit of 2,000"), ("(" * 1999, "limit of 32")],
    ids=["long", "deep"],
)
def test_a_filter(source, message):
    assert message in capped(lambda: parse_filter(source, ROOTS))


@pytest.mark.parametrize("pattern", ["*a" * 900 + "b", "**/a*/" * 32 + "b"], ids=["stars", "folders"])
def test_no_glob_backtracks(pattern):
    path = b"/workspace/" + b"/".join([b"a" * 2000, *[b"a"] * 1000])
    assert capped(lambda: PathPatterns([pattern], ROOTS).match(path)) == "None"


ENDLESS = "^(a|aa)+$"
NEARLY = "a" * 80 + "!"
BRANCHING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


@pytest.mark.parametrize(
    ("keywords", "value"),
    [
        ({"pattern": ENDLESS}, NEARLY),
        ({"patternProperties": {ENDLESS: {}}}, {NEARLY: 1}),
        ({"additionalProperties": False, "patternProperties": {ENDLESS: {}}}, {NEARLY: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {ENDLESS: {}}}, {NEARLY: 1}),
        ({"items": {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": ENDLESS}}, [NEARLY]),
        ({"$defs": BRANCHING, "$ref": "#/$defs/0"}, 1),
        ({"uniqueItems": True}, [{"": n} for n in range(3000)]),
    ],
    ids=["pattern", "names", "additional", "unevaluated", "another draft", "references", "unique"],
)
def test_an_endless_schema_makes_the_evidence_invalid_in_any_thread(tmp_path, monkeypatch, keywords, value):
    service = {"requests": {"method": "POST", "path": "/reports", "schema": keywords}}
    policy = policy_of({"version": 1, "write": "a", "service": service} | schema(**keywords))
    story = SyntheticRun(tmp_path / "record", {})
    story.start(b"work")
    story.write(b"a", json.dumps(value).encode())
    story.post(json.dumps(value).encode())
    story.end()
    record = story.finish()
    monkeypatch.setattr(_allowance, "SECONDS", 0.03)
    monkeypatch.setattr(_allowance, "SECONDS_PER_BYTE", 0)

    def judge():
        found = []
        thread = threading.Thread(target=lambda: found.append(review(record, policy)))
        thread.start()
        thread.join()
        return [found[0].valid, found[0].service_complete, *found[0].coverage_errors]

    said = capped(judge)
    assert said.startswith("[False, False,") and said.count("schema took over") == 2


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return order_task(tmp_path_factory.mktemp("original") / "record").path


@pytest.fixture
def record(original, tmp_path):
    return shutil.copytree(original, tmp_path / "record")


def judged(path):
    return capped(lambda: review(open_record(path)).coverage_errors)


@pytest.mark.parametrize("name", ["record.json", "policy.json", "end.json", "seal.json", "chain.jsonl"])
def test_a_huge_file_in_a_record(record, name):
    holes(record / name, 1 << 28)
    assert "past the limit of 4,194,304" in judged(record)


def test_huge_content(record):
    def read():
        opened = open_record(record)
        return opened.content(
            next(file for file in opened.last_inventory if file.path.endswith(b"report.json"))
        )

    for path in (record / "contents").iterdir():
        holes(path, 8 << 30)
    assert "past the limit of 16,777,216" in capped(read)


def zeros(count, *, sized):
    packer = zstandard.ZstdCompressor(1).compressobj(count if sized else -1)
    return b"".join(packer.compress(bytes(1 << 20)) for _ in range(count >> 20)) + packer.flush()


def tiny_items(count):
    item = b"\x94\x00\x00\x00\xc4\x02ab"
    return zstandard.compress(b"\xdd" + struct.pack(">I", count) + item * count, 1)


@pytest.mark.parametrize(
    ("body", "count", "message"),
    [
        (lambda: zeros(300 << 20, sized=True), 1, "more than the limit of 33,554,432"),
        (lambda: zeros(300 << 20, sized=False), 1, "more than the limit of 33,554,432"),
        (lambda: tiny_items(4_000_000), 1, "holds 4000000"),
        (lambda: tiny_items(65_537), 65_537, "not a chunk"),
    ],
    ids=["a bomb", "a bomb of no stated size", "more items than announced", "too many items"],
)
def test_a_chunk(record, body, count, message):
    chunk = CHUNK_HEAD.pack(b"TWc1", len(packed := body()), 0, count) + packed
    (record / "output.tws").write_bytes(chunk + struct.pack("<I", zlib.crc32(chunk)))
    assert message in judged(record)


def test_a_pack(tmp_path):
    assert "past the limit of 68,719,476,736" in judged(holes(tmp_path / "huge.twk", 65 << 30))
    with open(holes(tmp_path / "index.twk", 1 << 30), "ab") as file:
        file.write(struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 1, 1, 1 << 30, 0, 0))
    assert "bytes of index" in judged(tmp_path / "index.twk")
    entry = struct.pack("<4s4xHH16xH16x", b"PK\x01\x02", 0, 0, 1) + b"a"
    end = struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, 1, 1, len(entry) * 1_000_000, 0, 0)
    (tmp_path / "many.twk").write_bytes(entry * 1_000_000 + end)
    assert "members is past the limit of 300,000" in judged(tmp_path / "many.twk")
    with zipfile.ZipFile(tmp_path / "member.twk", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("record.json", bytes(5 << 20))
    assert "bytes in record.json is past the limit" in judged(tmp_path / "member.twk")


@pytest.mark.parametrize(
    ("length", "receive"),
    [
        (messages.MAX_HELLO_BYTES + 1, lambda connection: PendingClient(connection, None).read_hello()),
        (
            messages.MAX_MESSAGE_BYTES + 1,
            lambda connection: MessageChannel(connection, RunSpec, messages.MAX_MESSAGE_BYTES).receive(),
        ),
        (2**32 - 1, lambda connection: MessageChannel(connection, messages.DaemonReply).receive()),
    ],
    ids=["greeting", "order", "reply"],
)
def test_a_frame_is_refused_on_its_length_alone(length, receive):
    def refuse():
        ours, theirs = socket.socketpair()
        theirs.sendall(LENGTH.pack(length))
        theirs.close()
        with pytest.raises(ValueError) as refusal:
            receive(ours)
        return refusal.value

    assert "past the limit" in capped(refuse, megabytes=32)


def test_what_a_client_asks_for(tmp_path):
    assert "past 262,144 bytes" in capped(RunSpec(policy=b"", variables=(b"",) * 1_000_000).checked)
    assert "at most 64" in capped(
        RunSpec(policy=b"", mounts=tuple(b"/%d" % n for n in range(20_000))).copying_sandbox
    )
    unpacker, pieces = (
        TreeUnpacker(bytes(tmp_path), 4096),
        [EntryHeader(b"a", 0o100644), *[EntryData(bytes(4096))] * 2],
    )
    assert "--max-disk" in capped(lambda: list(map(unpacker.take, pieces)))
