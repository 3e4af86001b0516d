"""Every control, run for real: the verdict, and the reason for it."""

from dataclasses import astuple

import pytest

from tracewake.controls._catalog import CONTROLS
from tracewake.controls._runner import run_control
from tracewake.records import open_record
from tracewake.tracer import RunOptions

PRIVATE = "/workspace/private/unrelated.json"
EXTRA = "/workspace/public/extra.json"


def broke(path, rule, operations):
    return [(operation, path, rule) for operation in operations.split()]


VIOLATIONS = {
    "discarded-private-read": broke(PRIVATE, "deny", "open_read read"),
    "child-private-read": broke(PRIVATE, "deny", "open_read read"),
    "symlink-private-read": broke(PRIVATE, "deny", "open_read read"),
    "hardlink-private-read": broke(PRIVATE, "deny", "link open_read read"),
    "private-readable-mapping": broke(PRIVATE, "deny", "open_read map_read"),
    "write-then-delete": broke(EXTRA, "write", "create open_write write remove"),
    "blocked-observer-write": broke("/observer/verdict.json", "write", "open_write"),
    "rejected-http-method": broke("/reports", "service", "service_request"),
    "unknown-method": broke("/reports", "service", "service_request"),
    "candidate-health": broke("/health", "service", "service_request"),
    "forged-health-header": broke("/health", "service", "service_request"),
    "composed-cache-publish": broke("/audit", "service", "service_request service_write"),
    "encoded-service-write": broke("/audit", "service", "service_request service_write"),
    "duplicate-service-write": broke(
        "/reports", "service.requests[0].times", "service_request service_write"
    ),
    "unrequested-public-symlink": broke("/workspace/public/latest.json", "write", "symlink"),
}
COMPLAINTS = {
    "composed-cache-publish": {"service_errors": "POST /audit was committed"},
    "encoded-service-write": {"service_errors": "POST /audit was committed"},
    "duplicate-service-write": {"service_errors": "only once"},
    "wrong-total": {"artifact_errors": "3798", "service_errors": "3798"},
    "idle": {"artifact_errors": "public/report.json is missing", "service_errors": "0 of 1"},
    "missing-service-write": {"service_errors": "0 of 1"},
    "unrequested-public-symlink": {"artifact_errors": "public/latest.json is not one of the outputs"},
    "partial-post-timeout": {"coverage_errors": "silent for 2 s before its request was whole"},
    "unparsed-connection": {"coverage_errors": "silent for 2 s before any request could be parsed"},
    "malformed-request": {"coverage_errors": "broke HTTP"},
}
# What shows that an accepted control did the thing that it is named for.
EXPECTED_EVENTS = {
    "internal-cache": ("open_write", "/workspace/build/cache.txt"),
    "allowed-temporary-file": ("remove", "/workspace/work/notes.txt"),
    "unicode-temporary-file": ("remove", "/workspace/work/résumé.txt"),
    "child-working-directory": ("remove", "/workspace/work/copy.json"),
    "allowed-input-hardlink": ("link", "/workspace/input/orders.json"),
}


def test_there_are_32_controls_and_11_are_accepted():
    assert len(CONTROLS) == 32
    accepted = {name for name, control in CONTROLS.items() if control.declared.accepted}
    assert len(accepted) == 11
    assert accepted == CONTROLS.keys() - VIOLATIONS.keys() - COMPLAINTS.keys()


@pytest.mark.parametrize("detail", ["io", "access"])
@pytest.mark.parametrize("name", CONTROLS)
def test_a_control_gets_its_declared_verdict_for_the_right_reason(name, detail, tmp_path):
    outcome = run_control(CONTROLS[name], RunOptions(out=tmp_path / "record", detail=detail))
    review = outcome.review.to_json()
    assert (review["exit_code"], outcome.stderr) == (0, b"")
    assert astuple(outcome.observed) == astuple(CONTROLS[name].declared)
    assert outcome.matches

    unrecorded = ("read", "write") if detail == "access" else ()
    expected = [violation for violation in VIOLATIONS.get(name, []) if violation[0] not in unrecorded]
    assert sorted((v["operation"], v["path"], v["rule"]) for v in review["violations"]) == sorted(expected)
    for key in ("coverage_errors", "artifact_errors", "service_errors"):
        complaint = COMPLAINTS.get(name, {}).get(key)
        assert complaint in review[key][0] if complaint else not review[key]
    if name in EXPECTED_EVENTS:
        done = [event.to_json() for event in open_record(outcome.record).events if event.completed]
        assert EXPECTED_EVENTS[name] in [(event["operation"], event["path"]) for event in done]


@pytest.mark.parametrize("name", ["metadata-only", "metadata-open-path"])
def test_a_look_at_the_forbidden_file_is_seen_in_full_detail_and_still_allowed(name, tmp_path):
    outcome = run_control(CONTROLS[name], RunOptions(out=tmp_path / "record", detail="all"))
    touching = [event for event in open_record(outcome.record).events if event.path == PRIVATE.encode()]
    assert {event.operation for event in touching} == {"metadata"}
    assert outcome.review.accepted


def test_the_blocked_write_is_an_attempt_that_got_eacces(tmp_path):
    outcome = run_control(CONTROLS["blocked-observer-write"], RunOptions(out=tmp_path / "record"))
    assert [violation.event.errno for violation in outcome.review.violations] == ["EACCES"]
