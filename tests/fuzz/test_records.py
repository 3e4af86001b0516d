"""No record gives a traceback or a hang. Most are sealed again, so that they reach the parsers."""

import hashlib
import itertools
import json
import shutil
import struct
import zlib

import msgpack
import pytest
import zstandard
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.forging import Forgery
from support.fuzzing import fuzz, mutate, mutate_value
from support.reference_verifier import CHUNK_HEAD
from support.sealed import full_record
from support.synthetic_run import order_task
from tracewake.cli._main import _tracewake
from tracewake.records import Operation, open_record
from tracewake.records._record.pack import export

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
STREAMS = "events events events journal marks marks output versions inventory-first inventory-last".split()
WORDS = (
    *(operation.value for operation in Operation),
    *"""/ /workspace /workspace/ /workspace/public /workspace/notes.txt/x ../x 127.0.0.1:1 [::]:x @ ENOENT via
    origins moved journal directory symlink special step_started step_ended finished partial host scorer setup
    duty inode link digest""".split(),
)
READERS = (
    "review {}",
    "verify {} --json",
    "events {} --json",
    "events {} --filter e",
    "cat {} notes.txt --at 20",
    "cat {} public/extra.json --at 11",
    "policy learn {} --allow-invalid",
)
FORMATS = ("jsonl", "junit", "chrome", "html")
_exports = itertools.count()


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    return order_task(folder / "story").path, full_record(folder)


@pytest.fixture
def copy(tmp_path):
    def copy(original):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(original, tmp_path / "copy")

    return copy


def read(path):
    """Put it through the commands that read a record, and give the exit status of `verify`."""
    statuses = []
    out = path.with_name(f"export-{(number := next(_exports))}")
    for reader in (*READERS, f"export {{}} --format {FORMATS[number % len(FORMATS)]} --out {out}"):
        result = CliRunner().invoke(_tracewake, reader.format(path).split(), catch_exceptions=False)
        assert "\x1b" not in result.output
        statuses.append(result.exit_code)
    return statuses[1]


def seal(forgery):
    forgery.sign_again(KEY)
    forgery.save()
    return forgery.path


def test_the_items_of_a_stream(originals, copy):
    def make(rng):
        forgery, name = Forgery(copy(originals[0])), f"{rng.choice(STREAMS)}.tws"
        batches = forgery.stream(name)
        batch = rng.choice(batches)
        for at in rng.sample(range(len(batch)), min(2, len(batch))):
            batch[at] = mutate_value(rng, batch[at], WORDS)
        try:
            forgery.write_stream(name, batches)
        except (OverflowError, UnicodeEncodeError):  # msgpack cannot say it.
            return make(rng)
        return seal(forgery)

    assert fuzz(make, read, 60)[0] > 30


def test_the_bytes_of_a_chunk(originals, copy):
    def make(rng):
        forgery, name = Forgery(copy(originals[0])), f"{rng.choice(STREAMS)}.tws"
        items, *_ = forgery.stream(name)
        stored, depth = (forgery.path / name).read_bytes(), rng.randrange(3)
        body = zstandard.compress(mutate(rng, msgpack.packb(items)) if depth else msgpack.packb(items))
        body = mutate(rng, body) if depth == 0 else body
        chunk = CHUNK_HEAD.pack(b"TWc1", len(body), 0, len(items)) + body
        rest = stored[CHUNK_HEAD.size + CHUNK_HEAD.unpack_from(stored)[1] + 4 :]
        (forgery.path / name).write_bytes(chunk + struct.pack("<I", zlib.crc32(chunk)) + rest)
        seal(forgery)
        if rng.random() < 0.2:
            (forgery.path / name).write_bytes(
                mutate(rng, stored[: CHUNK_HEAD.size]) + stored[CHUNK_HEAD.size :]
            )
        return forgery.path

    assert fuzz(make, read, 25)[0] > 5


def test_the_header_and_the_end(originals, copy):
    def make(rng):
        forgery = Forgery(copy(originals[0]))
        file = forgery.path / rng.choice(["record.json", "record.json", "end.json"])
        file.write_text(json.dumps(mutate_value(rng, json.loads(file.read_bytes()), (*WORDS, "\udcff"))))
        return seal(forgery)

    assert fuzz(make, read, 30)[0] > 5


def test_the_chain(originals, copy):
    def make(rng):
        forgery = Forgery(copy(originals[1]))
        forgery.sign_again(KEY)
        at = rng.randrange(len(forgery.lines))
        line = forgery.lines[at]
        line["entry"] = mutate_value(rng, line["entry"], (*WORDS, "events.tws", "chain.jsonl", "contents/x"))
        forgery.rehash(at)
        try:
            forgery.sign_again(KEY)
        except (LookupError, TypeError, ValueError, AttributeError, OSError, struct.error):
            forgery.rehash(at)  # It is too broken to sign, and still has the right hash.
        forgery.save()
        if rng.random() < 0.15:
            file = forgery.path / rng.choice(["chain.jsonl", "seal.json"])
            file.write_bytes(mutate(rng, file.read_bytes()))
        return forgery.path

    outcomes = fuzz(make, read, 30)
    assert outcomes[0] and outcomes[1]


def test_a_pack(originals, tmp_path):
    export(open_record(originals[0]), tmp_path / "whole.twk")
    whole = (tmp_path / "whole.twk").read_bytes()
    index = whole.index(b"PK\x01\x02")

    def make(rng):
        packed = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.choice(
                [rng.randrange(index, len(whole) - 90), len(whole) - rng.randint(90, 110), rng.randrange(30)]
            )
            field = rng.choice([b"\0", b"\xff" * 4, b"\x01\0", rng.randbytes(1)])
            packed[at : at + len(field)] = field
        packed[-64:] = hashlib.sha256(packed[:-64]).hexdigest().encode()
        (tmp_path / "pack.twk").write_bytes(mutate(rng, bytes(packed)) if rng.random() < 0.2 else packed)
        return tmp_path / "pack.twk"

    outcomes = fuzz(make, read, 30)
    assert outcomes[0] and outcomes[2]
