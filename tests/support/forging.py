"""A forger's tools. They follow docs/reference/record-format.md, and use none of Tracewake's code."""

import base64
import hashlib
import json
import struct
import zlib

import msgpack
import zstandard

from support.reference_verifier import CHUNK_HEAD, chunks, leaf, merkle_root, signed_bytes


class Forgery:
    """A copy of a record, open for editing. Nothing changes on disk until `save`."""

    def __init__(self, path):
        self.path = path
        self.lines = [json.loads(line) for line in (path / "chain.jsonl").read_bytes().splitlines()]
        self.seal = json.loads((path / "seal.json").read_bytes())

    def find(self, kind, having=None):
        bodies = enumerate(line["entry"]["body"] for line in self.lines)
        return [at for at, body in bodies if body["kind"] == kind and (having is None or having in body)]

    def body(self, at):
        return self.lines[at]["entry"]["body"]

    def step(self, at):
        return self.lines[at]["entry"]["step"]

    def rehash(self, at):
        self.lines[at]["hash"] = leaf(_stored(self.lines[at]["entry"])).hex()

    def sign_again(self, key):
        """Make everything agree again, under the forger's own key."""
        self.body(0)["signer"] = base64.b64encode(key.public_key().public_bytes_raw()).decode()
        offsets = {}
        for at, line in enumerate(self.lines):
            body = self.body(at)
            line["entry"] |= {"index": at, "prev": self.lines[at - 1]["hash"] if at else "0" * 64}
            for span in body.get("spans", ()):
                self._repair(span, offsets)
            if body["kind"] == "checkpoint":
                body["envelope"] = self._statement(body["envelope"], at, key)
            if "receipt" in body:
                body["receipt"] = sign(with_payload(body["receipt"], text_sha256=digest(body["text"])), key)
            self.rehash(at)
        self.seal = self._statement(self.seal, len(self.lines), key)

    def save(self):
        (self.path / "chain.jsonl").write_bytes(b"".join(_stored(line) + b"\n" for line in self.lines))
        if (self.path / "seal.json").exists():
            (self.path / "seal.json").write_bytes(_stored(self.seal) + b"\n")

    def stream(self, name):
        """The items of each chunk."""
        return [items for _, items in chunks((self.path / name).read_bytes())]

    def write_stream(self, name, batches):
        """With good framing and checksums, so that only the seal can tell."""
        stored, first = b"", 0
        before = list(chunks((self.path / name).read_bytes()))
        for items in batches:
            untouched = (body for body, original in before if original == items)
            body = next(untouched, None) or zstandard.compress(msgpack.packb(items))
            chunk = CHUNK_HEAD.pack(b"TWc1", len(body), first, len(items)) + body
            stored += chunk + struct.pack("<I", zlib.crc32(chunk))
            first += len(items)
        (self.path / name).write_bytes(stored)

    def _repair(self, span, offsets):
        stored, offset = (self.path / span["file"]).read_bytes(), offsets.get(span["file"], 0)
        if span.get("items"):
            stored = stored[offset:][: CHUNK_HEAD.size + CHUNK_HEAD.unpack_from(stored, offset)[1] + 4]
        elif span["file"].endswith(".tws"):
            stored = b""
        span |= {"offset": offset, "length": len(stored), "sha256": hashlib.sha256(stored).hexdigest()}
        offsets[span["file"]] = offset + len(stored)

    def _statement(self, envelope, count, key):
        hashes = [bytes.fromhex(line["hash"]) for line in self.lines[:count]]
        return sign(
            with_payload(envelope, count=count, head=hashes[-1].hex(), root=merkle_root(hashes).hex()), key
        )


def with_payload(envelope, **fields):
    payload = json.loads(base64.b64decode(envelope["payload"])) | fields
    return envelope | {"payload": base64.b64encode(_stored(payload)).decode()}


def sign(envelope, key):
    keyid = hashlib.sha256(key.public_key().public_bytes_raw()).hexdigest()
    signature = base64.b64encode(key.sign(signed_bytes(envelope))).decode()
    return envelope | {"signatures": [{"keyid": keyid, "sig": signature}]}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _stored(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()
