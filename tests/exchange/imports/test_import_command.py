"""`tracewake import` as a user calls it, and the commands that open its record."""

import hashlib
import json
import subprocess
import sys

import pytest

from support import SECRET, shell, tracewake
from support.screen import drive
from support.stracing import POLICY, imported, save, strace
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.options import ImportOptions
from tracewake.exchange._import.sources import import_source
from tracewake.policy import verify
from tracewake.records import RecordError, open_record
from tracewake.records._chain.jsonl import read_entries
from tracewake.tui._screens.replay import ReplayScreen

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return strace(tmp_path_factory.mktemp("log"), shell("cat private/secret.txt > work/copy"))


def test_a_log_becomes_a_record_whose_events_point_to_their_lines(tmp_path, log):
    out, policy = tmp_path / "record", tmp_path / "policy.json"
    save(policy, POLICY)
    assert tracewake("import", log, "--out", out, "--policy", policy).returncode == 0
    shown = tracewake("review", out, "--require-accepted")
    assert shown.returncode == 1 and "imported" in shown.stdout and "private/secret.txt" in shown.stdout
    first = json.loads(tracewake("events", out, "--json", "--filter", "violations").stdout.splitlines()[0])
    assert first["source"]["file"] == "log"
    assert '"private/secret.txt", O_RDONLY' in log.read_text().splitlines()[first["source"]["line"] - 1]


def test_the_detail_pane_gives_the_line(log):
    result = imported(log)
    with drive(ReplayScreen(result.record), (120, 36)) as ui:
        ui.press("e")
        assert f"Imported from log, line {result.review.violations[0].event.source.line}." in ui.text


def test_the_record_is_sealed_as_imported_and_names_its_source_by_hash_only(log):
    record = imported(log).record
    assert verify(record.path).to_json()["intact"]
    entries = [entry for entry in read_entries(record.store) if entry.origin == "imported"]
    assert [type(entry.body).__name__ for entry in entries] == ["Header", "Action", "Result", "End"]
    assert record.header.imported.sources == {"log": hashlib.sha256(log.read_bytes()).hexdigest()}
    assert not list((record.path / "contents").iterdir()) and SECRET not in str(list(record.events))


def test_a_secret_among_the_arguments_is_redacted(tmp_path):
    record = imported(strace(tmp_path, ["env", "true", "--token", SECRET])).record
    stored = str((record.header, list(record.events), list(record.marks), list(read_entries(record.store))))
    assert "--token" in stored and SECRET not in stored


def test_the_verdict_says_what_it_rests_on(tmp_path, log):
    verdict = imported(log).review
    assert verdict.to_json()["imported"] and "-y" not in verdict.layers["Evidence"].reasons[0].text
    (reason,) = imported(strace(tmp_path, ["true"], "-f")).review.layers["Evidence"].reasons
    assert "strace" in reason.text and "no -y" in reason.text


def test_the_defaults_are_the_folder_that_the_log_starts_in_and_its_policy(tmp_path):
    log = strace(tmp_path, shell("read line < private/secret.txt"), "-f -y -v -s 999")
    result = imported(log, None)
    assert result.review.accepted and result.record.header.home == str(tmp_path)
    header = imported(log, None, workspace="/srv/app/", home="/srv").record.header
    assert (header.workspace, header.home) == ("/srv/app", "/srv")
    save(tmp_path / "workspace/policy.json", POLICY)
    assert ("open_read", "private/secret.txt") in imported(log, None).violations
    with pytest.raises(SourceError, match="the log starts in"):
        imported(log, cwd="/elsewhere")


@pytest.mark.parametrize(
    "script", ["""echo '{"version": 1, "read": "/**"}' > policy.json""", "rm policy.json"]
)
def test_a_run_cannot_choose_the_policy_that_judges_it(tmp_path, script):
    log = strace(tmp_path, shell(script), files={"policy.json": '{"version": 1}'})
    assert "changed the workspace's policy.json" in imported(log, None).errors


@pytest.mark.parametrize(
    ("files", "source", "cause"),
    [
        ({}, "absent", "no such file or folder"),
        ({}, ".", "neither evidence/observation.json nor"),
        ({"a": b""}, "a", "it is empty"),
        ({"a": b"Dear reader"}, "a", "it is not a strace log"),
        ({"a": b"\x1f\x8b" + bytes(30)}, "a", "damaged gzip"),
        ({"a.1": b"getpid() = 1", "b.2": b"getpid() = 2"}, ".", r"several logs \(a, b\)"),
        ({"record.json": b"{}"}, ".", "a record already"),
        ({}, "/dev/null", "not a file"),
    ],
)
def test_a_wrong_source_is_named_and_leaves_nothing(tmp_path, files, source, cause):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match=cause):
        import_source(tmp_path / source, tmp_path / "new/record", ImportOptions())
    assert not (tmp_path / "new").exists()


def test_a_failure_half_way_leaves_nothing_and_harms_nothing(tmp_path, log):
    (late := tmp_path / "late").write_bytes(
        log.read_bytes() + b"1 getpid() = 1\n" * 3000 + b"1 f(" + b"[" * 99
    )
    with pytest.raises(SourceError, match="nested"):
        import_source(late, tmp_path / "new/record", ImportOptions())
    assert not (tmp_path / "new").exists()
    import_source(log, tmp_path / "record", ImportOptions())
    with pytest.raises(RecordError, match="never overwritten"):
        import_source(log, tmp_path / "record", ImportOptions())
    assert open_record(tmp_path / "record").finished


def test_importing_loads_nothing_of_the_tracer():
    program = "import sys, tracewake.exchange._import.sources; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    assert "tracewake.exchange._import.strace.syscalls.table" in modules
    assert not [name for name in modules if name.startswith(("tracewake.tracer", "ptrace", "psutil"))]
