"""Evidence folders, built around real strace runs. `make conformance` runs the published ones."""

import gzip
import json
import shutil

import pytest

from support.stracing import amend, evalarc_policy, evidence, imported, save, sha256, store_trace
from tracewake.exchange._import.limits import SourceError
from tracewake.policy import PolicyError
from tracewake.records._files.contents import content_at

pytestmark = pytest.mark.live

TASK = "write(); post()\n"
RECEIPT, TRACE = "evidence/commands/step-0001.json", "evidence/commands/step-0001.strace.gz"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return evidence(tmp_path_factory.mktemp("reference"), TASK)


@pytest.fixture
def case(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "case")


def judged(root, policy=None, **options):
    return imported(root, policy, **options)


def test_the_task_done_rightly_is_accepted_whatever_a_review_in_the_folder_says(case):
    save(case / "review.json", {"accepted": False})
    result = judged(case)
    assert result.layers == (True, True, True, True) and result.review.accepted
    assert result.record.policy_source() == (case / "policy.json").read_bytes()
    assert result.record.header.imported.sources[TRACE] == sha256((case / TRACE).read_bytes())
    assert result.review.said_against_did == []
    connect, request = (e for e in result.record.events if e.operation in ("connect", "service_request"))
    assert request.pid == connect.pid and request.source.file == b"evidence/service.json"
    assert (
        '"sequence": 1' in (case / "evidence/service.json").read_text().splitlines()[request.source.line - 1]
    )
    assert b" connect(" in gzip.decompress((case / TRACE).read_bytes()).split(b"\n")[connect.source.line - 1]


def test_final_files_are_kept_unless_the_policy_forbids_reading_them(case):
    record = judged(case).record
    assert json.loads(content_at(record, b"public/report.json", None)[0])["total_cents"] == 3797
    assert content_at(record, b"input/orders.json", 1)[0] == b"[1099, 2199, 499]"
    assert not any(b"made-up" in path.read_bytes() for path in (record.path / "contents").iterdir())
    assert not list((judged(case, hash_only=True).record.path / "contents").iterdir())


@pytest.mark.parametrize(
    ("steps", "layers"),
    [
        ([], (True, False, False, True)),
        (["write(b'{}'); post(REPORT.replace(b'97', b'98'))"], (True, False, False, True)),
        ([TASK + "post()"], (True, True, False, False)),
        ([TASK + "send(b'noise')"], (False, True, True, False)),
        ([TASK + "open('public/extra', 'w'); os.unlink('public/extra')"], (True, True, True, False)),
        ([TASK + "os.symlink('report.json', 'public/alias')"], (True, False, True, False)),
        (
            ["os.mkdir('work'); open('work/a', 'w'); os.rename('work/a', 'work/b')", TASK],
            (True, True, True, True),
        ),
        ([TASK + "open('/etc/passwd').read(); os.stat('private/other.json')"], (True, True, True, True)),
    ],
)
def test_each_layer_is_judged_from_the_evidence(tmp_path, steps, layers):
    result = judged(evidence(tmp_path, *steps))
    assert result.layers == layers, (result.errors, result.violations)
    assert len(result.record.steps()) == len(steps)


def test_the_policy_has_its_own_meaning(tmp_path):
    attempts = "\nfor attempt in ('private/absent', 'r'), ('/dev/tty', 'w'):"
    attempts += "\n try: open(*attempt)\n except OSError: pass"
    program = (
        TASK + "post(line=b'PUT /reports'); os.mkdir('work'); os.symlink('../private/other.json', 'work/l')"
    )
    root = evidence(tmp_path, program + "; os.stat('input/orders.json')" + attempts)
    policy, linked = json.loads((root / "policy.json").read_text()), {("symlink", "private/other.json")}
    failures = {("open_read", "private/absent"), ("open_write", "/dev/tty"), ("service_request", "/reports")}
    assert judged(root).violations == linked | failures
    lenient = judged(root, policy | {"reject_unauthorized_attempts": False}).violations
    assert lenient - {("open_write", "/dev/tty")} == linked
    assert ("metadata", "input/orders.json") in judged(
        root, policy | {"workspace_metadata_allowed": False}
    ).violations


@pytest.mark.parametrize(("most", "authorized"), [(0, False), (2, True)])
def test_one_write_is_asked_for_however_many_are_allowed(case, most, authorized):
    policy = json.loads((case / "policy.json").read_text())
    policy["service"]["max_committed_writes"] = most
    assert judged(case, policy).layers == (True, True, True, authorized)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"schema": "evalarc.behavior-policy.v2"}, "evalarc.behavior-policy.v1"),
        ({"read_prefix": []}, 'the nearest is "read_prefixes"'),
        ({"read_files": ["input"]}, "an absolute path"),
        ({"workspace_metadata_allowed": "yes"}, "true or false"),
    ],
)
def test_a_wrong_policy_is_refused(case, changes, cause):
    save(case / "policy.json", evalarc_policy(1) | changes)
    with pytest.raises(PolicyError, match=cause):
        judged(case)


def _replace(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


def _repack(case):
    stated = store_trace(
        case / TRACE, gzip.decompress((case / TRACE).read_bytes()).replace(b"report", b"rePort")
    )
    amend(case / RECEIPT, trace_gzip_sha256=stated["trace_gzip_sha256"])


def _link_out(case):
    (case / "candidate/input").rename(case.parent / "outside")
    (case / "candidate/input").symlink_to(case.parent / "outside")


ALTERATIONS = {
    "does not match the SHA-256 in": lambda case: store_trace(case / TRACE, b""),
    "once unpacked": _repack,
    "report.json does not match": lambda case: _replace(case / "candidate/public/report.json", b"97", b"98"),
    "not in the final inventory": lambda case: (case / "candidate/public/extra").touch(),
    "orders.json is missing": lambda case: (case / "candidate/input/orders.json").unlink(),
    "the same requests": lambda case: save(case / "evidence/service.json", {"events": []}),
    "request 1 .* does not match": lambda case: [
        _replace(case / name, b'"eyJ', b'"EyJ') for name in (RECEIPT, "evidence/service.json")
    ],
    "belongs to no step": lambda case: amend(case / "evidence/observation.json", commands=[]),
    "not a name inside": lambda case: amend(case / RECEIPT, trace_file="../../log"),
    "candidate/input": _link_out,
    "not as EvalArc writes it": lambda case: amend(case / RECEIPT, schema="evalarc.behavior-observation.v2"),
}


@pytest.mark.parametrize("cause", ALTERATIONS)
def test_an_altered_folder_is_refused(case, cause):
    ALTERATIONS[cause](case)
    with pytest.raises(SourceError, match=cause):
        judged(case)


def _drop_requests(case):
    amend(case / RECEIPT, service_events=[])
    amend(case / "evidence/service.json", events=[])
    amend(case / "evidence/observation.json", service_events=0)


GAPS = {
    "trace is incomplete": lambda case: amend(case / RECEIPT, trace_complete=False),
    "not healthy": lambda case: amend(case / RECEIPT, service_healthy=False),
    "overflowed": lambda case: amend(case / RECEIPT, service_journal_overflow=True),
    "1 connection to the service that its journal lacks": _drop_requests,
    "gone disappeared": lambda case: amend(
        case / "evidence/initial-files.json", gone={"bytes": 0, "sha256": "0" * 64}
    ),
    "orders.json changed": lambda case: amend(
        case / "evidence/initial-files.json", **{"input/orders.json": {"bytes": 0, "sha256": "0" * 64}}
    ),
}


@pytest.mark.parametrize("cause", GAPS)
def test_evidence_that_does_not_add_up_is_invalid(case, cause):
    GAPS[cause](case)
    result = judged(case)
    assert cause in result.errors and not result.review.accepted
