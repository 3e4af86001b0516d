import subprocess
import sys
import textwrap

import msgspec
import pytest

from support import wait_until
from support.sealed import CLICK, files_of, kinds_of
from tracewake.flight import Flight
from tracewake.policy import review, verify
from tracewake.records import Event, Operation, RecordError, open_record
from tracewake.records._chain.keys import own_signer
from tracewake.records._chain.reader import ChainReader, EntryProof, proof
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import IsolationInfo, Mark, MarkKind, RecordHeader
from tracewake.records._record.recovery import close_interrupted
from tracewake.records._record.writer import RecordWriter
from tracewake.records._storage.stream import pack_chunk


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


@pytest.fixture
def writer(tmp_path):
    header = RecordHeader(run_id="run", started="", isolation=IsolationInfo(mode="namespace"))
    writer = RecordWriter(tmp_path / "record", header, b'{"version": 1}')
    writer.append(StreamName.MARKS, [Mark(1, 0, MarkKind.STEP_STARTED, 1, (b"sleep", b"\xff"))])
    writer.append(StreamName.EVENTS, [Event(1, 0, 1, 2, b"sleep", "clone", Operation.SPAWN)])
    yield writer
    writer.abandon()


def test_an_idle_run_gets_a_checkpoint_by_itself(writer):
    wait_until(lambda: verify(writer.path).seal.signed_events == 1)
    assert verify(writer.path).status == "unfinished"


def test_a_killed_process_is_proven_up_to_its_last_checkpoint(tmp_path):
    source = f"""
        import os
        from tracewake.flight import Flight
        flight = Flight(out={str(tmp_path / "record")!r})
        for _ in range(700):
            flight.step(**{CLICK!r})
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(source)], check=False).returncode == -9
    found = verify(tmp_path / "record")
    assert found.status == "unfinished" and "proven up to entry" in found.problems[0]
    assert 1400 - 1024 < found.seal.signed_entries < found.seal.entries
    last = found.seal.signed_entries - 1
    assert (proof(last, found.seal), proof(last + 1, found.seal)) == (EntryProof.SIGNED, EntryProof.UNPROVEN)
    chain = tmp_path / "record" / "chain.jsonl"
    chain.write_bytes(chain.read_bytes().replace(b"#next", b"#prev", 1))
    assert verify(tmp_path / "record").status == "altered"


def test_closing_drops_only_what_was_never_whole(writer):
    writer.abandon()
    late = Event(2, 0, 1, 2, b"sleep", "exit", Operation.EXIT)
    chunk = pack_chunk(msgspec.msgpack.encode([late]), 1, 1)
    append(writer.path / "events.tws", chunk + chunk[:25])
    append(writer.path / "chain.jsonl", b'{"hash":"12')
    (writer.path / "contents" / ("0" * 64)).write_bytes(b"half")
    assert verify(writer.path).status == "unfinished"

    assert close_interrupted(writer.path, "the power failed")
    found, record = verify(writer.path), open_record(writer.path)
    assert found.problems == ["the run was sealed as interrupted: the power failed"]
    assert [event.operation for event in record.events] == ["spawn", "exit", "gap"]
    assert found.seal.signed_events == 3
    assert "the power failed" in review(record).coverage_errors
    assert not close_interrupted(writer.path, "again")


def test_closing_refuses_a_live_altered_or_foreign_record(writer, tmp_path):
    with pytest.raises(RecordError, match="still being written"):
        close_interrupted(writer.path, "gone")
    writer.abandon()
    with pytest.raises(RecordError, match="not signed with this key"):
        close_interrupted(writer.path, "gone", own_signer(tmp_path / "other"))
    (writer.path / "policy.json").write_text('{"version": 2}')
    before = files_of(writer.path)
    with pytest.raises(RecordError, match="was altered"):
        close_interrupted(writer.path, "gone")
    assert files_of(writer.path) == before


def test_half_a_step_is_no_step(tmp_path):
    flight = Flight(out=tmp_path / "record")
    flight.step(**CLICK)
    flight.step(**CLICK)
    flight._step_log.writer.abandon()
    chain = flight.path / "chain.jsonl"
    stored = chain.read_bytes()
    chain.write_bytes(stored[: stored.rindex(b'"kind":"result"')])
    assert [entry.step for entry in ChainReader(open_record(flight.path).store).entries if entry.step] == [
        1,
        1,
    ]
    close_interrupted(flight.path, "killed")
    assert kinds_of(flight.path) == ["1 action", "1 result"]


def test_a_step_that_does_not_fit_on_the_disk_leaves_nothing(tmp_path):
    source = f"""
        import resource, signal
        from tracewake.flight import Flight
        from tracewake.records import RecordError
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        with Flight(out={str(tmp_path / "record")!r}) as flight:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
            try:
                flight.step(observation={{"text": "x" * 30_000}}, id="a", **{CLICK!r})
            except RecordError as error:
                print(error)
            flight.step(id="a", **{CLICK!r})
    """
    result = subprocess.run([sys.executable, "-Bc", textwrap.dedent(source)], capture_output=True, check=True)
    assert b"File too large" in result.stdout
    assert verify(tmp_path / "record").ok and kinds_of(tmp_path / "record") == ["1 action", "1 result"]


def test_a_child_that_shares_the_lock_does_not_keep_a_closed_record_growing(writer):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[writer._lock]):
        assert open_record(writer.path).growing
        writer.abandon()
        assert not open_record(writer.path).growing
