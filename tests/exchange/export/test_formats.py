"""JSON Lines, JUnit and in-toto, each read by a real consumer; and what all the formats share."""

import hashlib
import json
import shutil
import tracemalloc

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from google.protobuf import json_format
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement
from junitparser import Error, Failure, JUnitXml, Skipped
from junitparser.cli import verify as ci_status
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from support.evidence import HOSTILE, SPELT_OUT, SURVEY, VERDICTS, command, exported, lay_out_survey
from support.forging import Forgery
from support.synthetic_run import REPORT, SyntheticRun
from tracewake.exchange._export import jsonl
from tracewake.exchange._export.formats import export
from tracewake.exchange._export.output import new_file
from tracewake.records import TracewakeError
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._chain.keys import own_public_pem, own_signer, public_pem
from tracewake.records._support.text import encode

FORMATS = ["html", "jsonl", "junit", "chrome", "in-toto"]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_json_lines_give_each_verdict_and_then_what_the_commands_print(runs, tmp_path):
    lines = json_lines(exported(runs, "jsonl", tmp_path / "out").read_text("ascii"))
    heads = {line["record"]: line for line in lines if line["type"] == "record"}
    assert {name: line["verdict"] for name, line in heads.items()} == VERDICTS
    assert [name for name, line in heads.items() if line["accepted"]] == ["good/clean"]
    assert all(line["valid"] == line["record"].startswith("good/") for line in lines)
    head, *events, request = (line for line in lines if line["record"] == "good/hostile")
    review = json.loads(command("review", runs / "good/hostile", "--json").stdout)
    assert head["violations"] == review["violations"] and head["signer"] == review["signer"]
    printed = json_lines(command("events", runs / "good/hostile", "--json").stdout)
    assert events == [it | {"type": "event", "record": "good/hostile", "valid": True} for it in printed]
    assert encode(request["body"]) == HOSTILE


def test_junit_tells_failures_from_errors(runs, tmp_path):
    report = JUnitXml.fromfile(str(exported(runs, "junit", tmp_path / "out.xml")))
    results = {suite.name: [type(next(iter(it.result), None)) for it in suite] for suite in report}
    passed = type(None)
    assert results == {
        **dict.fromkeys(("bad/altered", "bad/empty", "bad/ruined.twk"), [Error] * 4),
        "bad/gap": [Error, Skipped, Skipped, Error],
        "good/clean": [passed] * 4,
        "good/hostile": [passed, Failure, Failure, Failure],
        "good/stray.twk": [passed, passed, passed, Failure],
        "good/wrong": [passed, Failure, passed, passed],
    }
    stated = report.tests, report.failures, report.errors
    report.update_statistics()
    assert stated == (report.tests, report.failures, report.errors) == (32, 5, 14)
    messages = [result.message for suite in report for test in suite for result in test.result]
    assert any(SPELT_OUT in it for it in messages) and "a call was lost (event 2)" in messages


@pytest.mark.parametrize("name", ["good/clean", "good/wrong", "bad/gap", "bad/altered"])
def test_ci_passes_only_an_accepted_record(runs, tmp_path, name):
    assert ci_status([str(exported(runs / name, "junit", tmp_path / "out.xml"))]) == (name != "good/clean")


def test_an_attempt_with_no_record_is_an_error_and_the_label_goes_along(tmp_path):
    export(lay_out_survey(tmp_path / "survey"), "junit", tmp_path / "out.xml", [SURVEY])
    _, absent = JUnitXml.fromfile(str(tmp_path / "out.xml"))
    assert absent.errors == 4 and next(iter(absent)).result[0].message == "the server was down"
    assert {it.name: it.value for it in absent.properties()}["label"] == "Scripted: no model ran."


def statements(path):
    key = SSlibKey.from_crypto(load_pem_public_key(own_public_pem().encode()), own_signer().fingerprint)
    for line in json_lines(path.read_text()):
        envelope = Envelope.from_dict(line)
        assert envelope.payload_type == "application/vnd.in-toto+json" and envelope.verify([key], 1)
        Statement.copy_from_pb(json_format.Parse(envelope.payload, statement_pb2.Statement())).validate()
        yield json.loads(envelope.payload)
        envelope.payload += b" "
        with pytest.raises(VerificationError):
            envelope.verify([key], 1)


def test_statements_are_valid_and_vouch_only_for_the_files_of_an_accepted_run(runs, tmp_path):
    clean, *rejected = statements(exported(runs / "good", "in-toto", tmp_path / "good"))
    (gap,) = statements(exported(runs / "bad/gap", "in-toto", tmp_path / "gap"))
    assert {it["name"]: it["digest"]["sha256"] for it in clean["subject"]} == {
        "clean/seal.json": hashlib.sha256((runs / "good/clean/seal.json").read_bytes()).hexdigest(),
        "public/report.json": hashlib.sha256(REPORT).hexdigest(),
    }
    assert clean["predicate"]["verdict"] == "accepted"
    assert [(it["predicate"]["verdict"], len(it["subject"])) for it in (*rejected, gap)] == [
        *[("rejected", 1)] * 3,
        ("invalid", 1),
    ]


def test_an_imported_record_says_so(tmp_path):
    (log := tmp_path / "log").write_text(
        '7 execve("/usr/bin/true", ["true"], 0x1) = 0\n7 +++ exited with 0 +++\n'
    )
    command("import", log, "--out", record := tmp_path / "record")
    (statement,) = statements(exported(record, "in-toto", tmp_path / "in-toto"))
    assert statement["predicate"]["record"]["imported"] == "strace"
    assert 'name="imported" value="strace"' in exported(record, "junit", tmp_path / "junit").read_text()
    chrome = exported(record, "chrome", tmp_path / "chrome").read_text()
    assert '"imported":"strace"' in chrome and '"invalid: record (imported)"' in chrome
    shutil.unpack_archive(exported(record, "html", tmp_path / "out.zip"), tmp_path / "site")
    assert "Imported from strace" in (tmp_path / "site/index.html").read_text()


def test_a_pass_in_junit_says_what_it_rests_on(tmp_path):
    (log := tmp_path / "log").write_text(
        '7 execve("/usr/bin/true", ["true"], 0x1) = 0\n7 brk(NULL) = 0x1\n'
        "7 arch_prctl(ARCH_SET_FS, 0x1) = 0\n7 set_tid_address(0x1) = 7\n7 exit_group(0) = ?\n"
    )
    command("import", log, "--out", record := tmp_path / "record")
    report = exported(record, "junit", tmp_path / "junit").read_text()
    assert "imported from strace" in report and "with no -y" in report
    assert 'name="isolation" value="none"' in report


def test_chrome_escapes_the_name_of_an_imported_log(tmp_path):
    (log := tmp_path / "caf\udce9.log").write_text('7 execve("/usr/bin/true", ["true"], 0x1) = 0\n')
    command("import", log, "--out", record := tmp_path / "record")
    events = json.loads(exported(record, "chrome", tmp_path / "chrome").read_text())["traceEvents"]
    assert {it["args"]["source"]["file"] for it in events if "source" in it["args"]} == {"caf\\xe9.log"}


def refusal(source, form, out, *options):
    before = set(out.parent.iterdir())
    result = command("export", source, "--format", form, "--out", out, *options)
    assert result.exit_code == 2 and set(out.parent.iterdir()) == before
    return result.stderr


def test_no_signature_is_lent_to_an_altered_or_unfinished_record(runs, tmp_path):
    folder = shutil.copytree(runs / "good", tmp_path / "runs")
    (folder / "wrong/seal.json").unlink()
    assert "for wrong: the record has no closing seal" in refusal(folder, "in-toto", tmp_path / "out")
    assert "its seal is broken" in refusal(runs / "bad/altered", "in-toto", tmp_path / "out")


def test_another_sealer_must_be_trusted_and_is_named(runs, tmp_path):
    forgery, key = (
        Forgery(shutil.copytree(runs / "good/clean", tmp_path / "record")),
        Ed25519PrivateKey.generate(),
    )
    forgery.sign_again(key)
    forgery.save()
    assert "not a key that you trust" in refusal(forgery.path, "in-toto", tmp_path / "out")
    (pem := tmp_path / "key.pub").write_text(public_pem(public := key.public_key().public_bytes_raw()))
    (statement,) = statements(exported(forgery.path, "in-toto", tmp_path / "out", "--signer", pem))
    assert statement["predicate"]["sealer"] == {"keyid": fingerprint(public), "public_key": pem.read_text()}


@pytest.mark.parametrize("form", FORMATS)
def test_a_wrong_call_is_explained_and_changes_nothing(runs, tmp_path, form):
    (taken := tmp_path / "taken").write_text("mine")
    assert "already exists" in refusal(runs / "good", form, taken) and taken.read_text() == "mine"
    assert "would break its seal" in refusal(runs / "good", form, runs / "good/clean/out")
    assert "no such file" in refusal(tmp_path / "missing", form, tmp_path / "out")
    assert "no readable record" in refusal(tmp_path, form, tmp_path / "out")
    assert "whole pack" in refusal(runs / "bad/ruined.twk", form, tmp_path / "out")
    assert "goes only with" in refusal(runs, form, tmp_path / "out", "--without-attachments")


def test_an_interrupted_export_leaves_nothing(runs, tmp_path, monkeypatch):
    def interrupted(_):
        yield {}
        raise KeyboardInterrupt

    monkeypatch.setattr(jsonl, "_facts", interrupted)
    assert "interrupted" in refusal(runs, "jsonl", tmp_path / "out")


def test_a_file_that_appears_meanwhile_is_spared(tmp_path):
    with pytest.raises(TracewakeError, match="already exists"), new_file(tmp_path / "out"):
        (tmp_path / "out").write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("form", ["jsonl", "chrome"])
def test_events_are_streamed(tmp_path, form):
    story = SyntheticRun(tmp_path / "long", {})
    story.start(b"python3")
    for _ in range(40):
        for _ in range(50):
            story.event("open_read", b"input/" + b"long" * 1000)
        story.flush()
    story.finish()
    tracemalloc.start()
    export(tmp_path / "long", form, tmp_path / "out")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "out").stat().st_size / 3
