"""A second reader and verifier, written from the record format's page with none of Tracewake's code."""

import base64
import json
import struct
import zlib
from hashlib import sha256

import msgpack
import zstandard
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

CHUNK_HEAD = struct.Struct("<4sIQI")
STATEMENT = "application/vnd.tracewake.statement.v1+json"
RECEIPT = "application/vnd.tracewake.receipt.v1+json"


def chunks(stored):
    """Each chunk's compressed body, and its items."""
    index = 0
    while stored:
        magic, length, first, count = CHUNK_HEAD.unpack_from(stored)
        end = CHUNK_HEAD.size + length
        assert magic == b"TWc1" and stored[end : end + 4] == struct.pack("<I", zlib.crc32(stored[:end]))
        items = msgpack.unpackb(zstandard.decompress(stored[CHUNK_HEAD.size : end]))
        assert (first, count) == (index, len(items))
        yield stored[CHUNK_HEAD.size : end], items
        stored, index = stored[end + 4 :], index + count


def leaf(stored):
    return sha256(b"\0" + stored).digest()


def merkle_root(hashes):
    if len(hashes) == 1:
        return hashes[0]
    split = 1 << ((len(hashes) - 1).bit_length() - 1)
    return sha256(b"\1" + merkle_root(hashes[:split]) + merkle_root(hashes[split:])).digest()


def signed_bytes(envelope):
    kind, payload = envelope["payloadType"].encode(), base64.b64decode(envelope["payload"])
    return b" ".join([b"DSSEv1", b"%d" % len(kind), kind, b"%d" % len(payload), payload])


def opened(envelope, kind, signer):
    (signature,) = envelope["signatures"]
    assert (envelope["payloadType"], signature["keyid"]) == (kind, sha256(signer).hexdigest())
    Ed25519PublicKey.from_public_bytes(signer).verify(
        base64.b64decode(signature["sig"]), signed_bytes(envelope)
    )
    return json.loads(base64.b64decode(envelope["payload"]))


def verify(files, signer):
    """`files` maps each name in the record to its bytes. Gives the closing statement, or raises."""
    *lines, rest = files["chain.jsonl"].split(b"\n")
    hashes, bodies, covered, contents = [], [], {}, set()

    def check(envelope, outcome):
        said = opened(envelope, STATEMENT, signer)
        about = {"count": len(hashes), "head": hashes[-1].hex(), "root": merkle_root(hashes).hex()}
        assert said == {"run_id": bodies[0]["run_id"], "outcome": outcome, **about}
        return said

    for index, line in enumerate(lines):
        stored = line[83:-1]
        assert line == b'{"hash":"%s","entry":%s}' % (leaf(stored).hex().encode(), stored)
        entry = json.loads(stored)
        assert (entry["index"], entry["prev"]) == (index, hashes[-1].hex() if hashes else "0" * 64)
        body = entry["body"]
        assert (body["kind"] == "header", body["kind"] == "end") == (index == 0, index == len(lines) - 1)
        if body["kind"] == "checkpoint":
            check(body["envelope"], "running")
        if "receipt" in body:
            text = body.get("text", "").encode()
            assert opened(body["receipt"], RECEIPT, signer)["text_sha256"] == sha256(text).hexdigest()
        for span in body.get("spans", ()):
            assert span["offset"] == covered.get(span["file"], 0)
            covered[span["file"]] = end = span["offset"] + span["length"]
            assert sha256(files[span["file"]][span["offset"] : end]).hexdigest() == span["sha256"]
        contents.update(body.get("contents", ()))
        hashes.append(leaf(stored))
        bodies.append(body)
    assert not rest and (bodies[0]["version"], base64.b64decode(bodies[0]["signer"])) == (1, signer)
    for name, stored in files.items():
        if name.startswith("contents/"):
            assert name == f"contents/{sha256(stored).hexdigest()}" and name[9:] in contents
        elif name not in ("chain.jsonl", "seal.json"):
            assert covered[name] == len(stored)
    closing = json.loads(files["seal.json"])
    assert files["seal.json"] == json.dumps(closing, separators=(",", ":")).encode() + b"\n"
    return check(closing, bodies[-1]["outcome"])
