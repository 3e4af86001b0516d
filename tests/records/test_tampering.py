import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import need, tracewake
from support.forging import Forgery
from support.sealed import files_of
from tracewake.flight._step_log import Ending, Opening, StepLog
from tracewake.policy import review, verify
from tracewake.records import Event, Operation, RecordError, TracewakeError, open_record
from tracewake.records._chain.result import Integrity
from tracewake.records._chain.verify_entries import check_seal
from tracewake.records._format.layout import StreamName
from tracewake.records._record.pack import export
from tracewake.records._storage.store import DirectoryStore


def assert_not_believed(path):
    """Any exception but a TracewakeError would be a traceback."""
    try:
        assert not verify(path).ok
    except RecordError:
        return
    try:
        verdict = review(open_record(path))
    except TracewakeError:
        return
    assert not (verdict.valid or verdict.behavior_accepted or verdict.accepted)


def flipped(stored, at, mask):
    return stored[:at] + bytes([stored[at] ^ mask]) + stored[at + 1 :]


@pytest.mark.parametrize("packed", [False, True])
def test_no_flipped_byte_is_intact_or_a_traceback(copy, packed):
    record, paths = copy, [copy / name for name, stored in sorted(files_of(copy).items()) if stored]
    if packed:
        export(open_record(copy), record := copy.with_suffix(".twk"))
        paths = [record]

    @settings(max_examples=300)
    @given(st.sampled_from(paths), st.randoms(use_true_random=True), st.integers(1, 255))
    def check(path, random, mask):
        stored = path.read_bytes()
        path.write_bytes(flipped(stored, random.randrange(len(stored)), mask))
        try:
            assert_not_believed(record)
        finally:
            path.write_bytes(stored)

    check()
    assert verify(record).ok


def test_every_byte_of_the_closing_envelope_counts(copy):
    """Nothing signs these bytes, and base64 has spare bits."""
    stored = (copy / "seal.json").read_bytes()
    for at in range(len(stored)):
        (copy / "seal.json").write_bytes(flipped(stored, at, 1))
        assert check_seal(DirectoryStore(copy)).integrity is Integrity.ALTERED


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_bytes(path.read_bytes() + b"\n")])
def test_no_file_can_be_removed_or_lengthened(copy, change):
    for name, stored in files_of(copy).items():
        if not (name.startswith("contents/") and change is Path.unlink):
            change(copy / name)
            assert_not_believed(copy)
            (copy / name).write_bytes(stored)
    assert verify(copy).ok


@pytest.mark.parametrize(
    "make", [Path.touch, Path.mkdir, os.mkfifo, lambda path: path.symlink_to("end.json")]
)
@pytest.mark.parametrize("name", ["stray", ".hidden", "contents/stray"])
def test_anything_added_is_named(copy, make, name):
    make(copy / name)
    assert name in verify(copy).problems[0]


def test_a_chain_that_is_a_fifo_is_refused_without_waiting(copy):
    (copy / "chain.jsonl").unlink()
    os.mkfifo(copy / "chain.jsonl")
    assert verify(copy).problems == ["chain.jsonl is not a plain file"]
    assert_not_believed(copy)


def test_an_endless_line_is_refused(copy):
    (copy / "chain.jsonl").write_bytes(b"[" * (9 << 20))
    assert "past the limit" in verify(copy).problems[0]


def test_a_checkpoint_cannot_stand_in_for_the_closing_seal(copy):
    forgery = Forgery(copy)
    at = forgery.find("checkpoint")[-1]
    forgery.seal, forgery.lines = forgery.body(at)["envelope"], forgery.lines[:at]
    forgery.save()
    assert verify(copy).status == "altered"


def test_rehashing_the_whole_chain_without_the_key_is_located(copy):
    forgery = Forgery(copy)
    forgery.body(at := forgery.find("observation")[0])["text"] = "another page"
    for later in range(at, len(forgery.lines)):
        forgery.lines[later]["entry"]["prev"] = forgery.lines[later - 1]["hash"]
        forgery.rehash(later)
    forgery.save()
    assert "signs another head and root: one of entries" in verify(copy).problems[0]


def test_an_edited_event_is_placed_in_its_step(copy):
    forgery = Forgery(copy)
    batches = forgery.stream("events.tws")
    batches[0][0][7] = b"/elsewhere"
    forgery.write_stream("events.tws", batches)
    result = tracewake("verify", copy)
    assert result.returncode == 1
    assert "events.tws differs" in result.stdout and "step 2; event" in result.stdout


def test_each_altered_chunk_is_named_but_none_that_was_only_shifted(tmp_path):
    writer = StepLog.create(Opening(), tmp_path / "record").writer
    path, ends = writer.path / StreamName.EVENTS, []
    for seq in range(1, 5):
        writer.append(StreamName.EVENTS, [Event(seq, 0, 1, 2, b"cat", "openat", Operation.OPEN_READ)])
        ends.append(path.stat().st_size)
    writer.finish()
    stored = path.read_bytes()
    for altered, named in (
        (flipped(flipped(stored, ends[0] - 6, 1), ends[2] - 6, 1), [(1, 1), (3, 3)]),
        (stored[: ends[1] - 6] + stored[ends[1] - 5 :], [(2, 2)]),
        (stored[: ends[0]], [(2, 2)]),
    ):
        path.write_bytes(altered)
        assert [fault.events for fault in check_seal(DirectoryStore(writer.path)).faults] == named


def test_the_seal_of_another_run_is_called_so(tmp_path):
    for name in "ab":
        StepLog.create(Opening(), tmp_path / name).close(Ending())
    (tmp_path / "b/seal.json").replace(tmp_path / "a/seal.json")
    assert verify(tmp_path / "a").problems == ["the closing statement and the chain are from different runs"]


@pytest.mark.timeout(600)
@pytest.mark.browser
def test_every_listed_alteration_is_caught_and_located():
    need("chromium")
    command = [sys.executable, Path(__file__).parents[2] / "benchmarks" / "alterations.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("holds:") == 4
