import json
import shutil

import pytest

from support import policy_of, tracewake
from support.sealed import full_record
from support.serving import screenshot
from tracewake.policy import review, verify
from tracewake.records import open_record
from tracewake.records._chain.keys import own_public_pem
from tracewake.records._record.pack import export
from tracewake.tracer import Run, RunOptions

POLICY = {
    "version": 1,
    "read": ["**"],
    "write": ["**"],
    "canaries": [{"text": "made-up-marker", "never_in": ["copy"]}],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verified")
    (folder / "signer.pem").write_text(own_public_pem())
    return full_record(folder, policy=policy_of(POLICY))


@pytest.fixture
def record(original, tmp_path):
    return shutil.copytree(original, tmp_path / "record")


def test_an_unpinned_signer_is_a_warning_and_another_one_a_failure(original, tmp_path):
    unpinned = tracewake("verify", original)
    assert unpinned.returncode == 0 and "not pinned" in unpinned.stderr and "accepted" in unpinned.stdout
    pinned = tracewake("verify", original, "--signer", original.with_name("signer.pem"), "--json")
    found = json.loads(pinned.stdout)
    assert (pinned.returncode, pinned.stderr) == (0, "")
    assert found["intact"] and found["signer_pinned"] and found["review"]["accepted"]
    (tmp_path / "other.pem").write_text(own_public_pem())
    other = tracewake("verify", original, "--signer", tmp_path / "other.pem")
    assert other.returncode == 1 and "signed by another key" in other.stdout


def test_what_is_no_record_or_no_key_is_unreadable(original, tmp_path):
    (text := tmp_path / "text").write_text("hello")
    for arguments in ([tmp_path / "absent"], [tmp_path], [text], [original, "--signer", text]):
        result = tracewake("verify", *arguments)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(
    ("removed", "status", "reason"),
    [
        (["seal.json"], "unfinished", "no closing seal"),
        (["chain.jsonl"], "altered", "not sealed"),
        (["seal.json", "chain.jsonl"], "altered", "not sealed"),
        (["journal.tws"], "altered", "journal.tws is missing"),
    ],
)
def test_without_its_whole_seal_no_layer_is_accepted(record, removed, status, reason):
    assert review(open_record(record)).artifact_accepted
    for name in removed:
        (record / name).unlink()
    verdict = review(open_record(record))
    assert not (verdict.valid or verdict.artifact_accepted or verdict.behavior_accepted or verdict.accepted)
    assert reason in verdict.coverage_errors[0]
    assert (verify(record).status, verify(record).review) == (status, None)


def test_a_header_that_no_longer_parses_is_an_alteration(record):
    (record / "record.json").write_text("{")
    assert verify(record).problems == ["record.json differs from what was sealed (entry 0)"]


def test_without_attachments_it_is_intact_and_a_detached_file_can_be_proven(original, tmp_path):
    export(open_record(original), bare := tmp_path / "bare.twk", attachments=False)
    found = verify(bare)
    assert found.ok and found.summary == "intact, verdict not recomputable" and found.review is None
    assert found.seal.detached == found.seal.attachments > 0
    assert "needs the content of copy" in review(open_record(bare)).coverage_errors[0]

    files = {"copy": b"final\n", "shot": screenshot("red", (16, 16)), "forged": b"final!\n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    proven = tracewake("verify", bare, "--file", tmp_path / "copy", "--file", tmp_path / "shot")
    assert proven.returncode == 0
    assert (
        "/workspace/copy at the end of the run" in proven.stdout and "screenshot of step 1" in proven.stdout
    )
    assert not verify(bare, files=[tmp_path / "forged"]).ok


def test_an_altered_content_is_named_by_its_path(record):
    (path,) = (path for path in (record / "contents").iterdir() if path.read_bytes() == b"final\n")
    path.write_bytes(b"other\n")
    assert "/workspace/copy" in verify(record).problems[0]


def test_a_run_without_a_step_is_intact_and_never_accepted(tmp_path):
    (tmp_path / "workspace").mkdir()
    run = Run(RunOptions(workspace=tmp_path / "workspace"))
    assert run.close().coverage_errors == ["no step was traced, so nothing in this record was observed"]
    assert verify(run.path).ok and not verify(run.path).review.accepted
