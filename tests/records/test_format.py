"""docs/reference/record-format.md is true, and enough to write another verifier."""

import base64
import json
import re
import zipfile
from pathlib import Path

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from support import reference_verifier
from support.sealed import files_of
from tracewake.policy import verify
from tracewake.records import open_record
from tracewake.records._chain import entries
from tracewake.records._chain.dsse import Signer, stored_form
from tracewake.records._chain.keys import read_public_key
from tracewake.records._chain.merkle import MerkleTree, leaf_hash
from tracewake.records._chain.verify_entries import check_seal
from tracewake.records._chain.writer import ChainWriter
from tracewake.records._format import events as _events
from tracewake.records._format import model as _model
from tracewake.records._format.layout import StreamName

PAGE = (Path(__file__).parents[2] / "docs/reference/record-format.md").read_text()
FIXTURE = Path(__file__).with_name("fixtures") / "version-1.twk"


def test_the_vectors_are_what_both_implementations_make(tmp_path, monkeypatch):
    key, chain, closing, chunk = re.findall(
        r"```\w+\n(.*?)```", PAGE.partition("## Test vectors")[2], re.DOTALL
    )
    statement, seal = closing.splitlines(keepends=True)
    files = {"chain.jsonl": chain.encode(), "seal.json": seal.encode()}
    assert reference_verifier.verify(files, bytes.fromhex(key)) == json.loads(statement)
    ((_, items),) = reference_verifier.chunks(bytes.fromhex(chunk))
    assert items == [[1, 0, 1, 2, b"cat", "openat", "open_read", b"/a"]]

    monkeypatch.setattr("time.time_ns", lambda: 0)
    monkeypatch.setattr("tracewake.records._chain.writer.CHECKPOINT_SECONDS", 600)
    signer, reported = (
        Signer(Ed25519PrivateKey.from_private_bytes(bytes(range(32)))),
        entries.EntryOrigin.REPORTED,
    )
    writer = ChainWriter(tmp_path / "chain", "demo", signer)
    writer.append(reported, [entries.Header(version=1, run_id="demo", signer=signer.public_key)])
    writer.append(reported, [entries.Action("click", "#a")], 1)
    assert stored_form(writer.end(reported, entries.End(entries.RunOutcome.FINISHED))).decode() == seal
    writer.close()
    assert (tmp_path / "chain").read_text() == chain


def test_an_outsider_reads_and_verifies_a_new_record(genuine):
    files, record = files_of(genuine), open_record(genuine)
    seal = check_seal(record.store)
    assert reference_verifier.verify(files, seal.signer)["root"] == seal.root
    events = [item for _, items in reference_verifier.chunks(files["events.tws"]) for item in items]
    assert [(it[0], it[6], it[7]) for it in events] == [
        (it.seq, it.operation, it.path) for it in record.events
    ]
    with pytest.raises(AssertionError):
        reference_verifier.verify(files | {"policy.json": b"{}"}, seal.signer)
    closing = json.loads(files["seal.json"])
    closing["signatures"][0]["sig"] = base64.b64encode(bytes(64)).decode()
    with pytest.raises(InvalidSignature):
        reference_verifier.opened(closing, reference_verifier.STATEMENT, seal.signer)


def test_a_record_of_version_1_keeps_opening_and_verifying():
    found = verify(FIXTURE, signers=[FIXTURE.with_suffix(".pub")])
    assert found.ok and found.review.accepted and len(open_record(FIXTURE).events) == 83
    assert found.review.said_against_did[0]["undeclared"] == []
    with zipfile.ZipFile(FIXTURE) as pack:
        files = {name: pack.read(name) for name in pack.namelist()}
    assert (
        reference_verifier.verify(files, read_public_key(FIXTURE.with_suffix(".pub")))["outcome"]
        == "finished"
    )


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6))
def test_the_root_is_that_of_rfc_6962_however_the_leaves_arrive(batches):
    tree, leaves = MerkleTree(), []
    for size in batches:
        tree.extend(batch := [leaf_hash(b"%d" % (len(leaves) + number)) for number in range(size)])
        leaves += batch
        assert tree.copy().root() == reference_verifier.merkle_root(leaves)


def test_the_page_names_every_stored_field():
    kinds = [
        kind
        for module in (_events, _model, entries)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Struct) and kind is not Struct
    ]
    names = {name for kind in kinds for name in kind.__struct_encode_fields__} | {
        *StreamName,
        *_model.MarkKind,
    }
    assert [name for name in sorted(names) if f"`{name}`" not in PAGE and f'"{name}"' not in PAGE] == []
