"""A stored record keeps its verdict when the built-in rules change."""

import json
from pathlib import Path

from support import trace
from tracewake.policy import review
from tracewake.records import open_record
from tracewake.records._record import writer as _writer

RELEASED = Path(__file__).with_name("rules-1.twk")
"""Made by release 0.1.0."""


def test_a_released_record_is_still_rejected_for_what_is_accepted_today(tmp_path):
    record = open_record(RELEASED)
    then = review(record)
    assert then.valid
    assert {it.path for it in then.violations} == {"/workspace/out", "/proc/self/coredump_filter"}
    (step,) = record.steps()
    assert trace(tmp_path, step.argv, policy=json.loads(record.policy_source())).review.accepted


def test_a_record_made_for_later_rules_is_never_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr(_writer, "RULES_VERSION", _writer.RULES_VERSION + 1)
    (reason,) = trace(tmp_path, ["true"]).review.coverage_errors
    assert "upgrade Tracewake" in reason


def test_a_record_of_the_second_rules_is_still_rejected_for_its_finding():
    record = open_record(RELEASED.with_name("rules-2.twk"))
    then = review(record)
    assert (record.header.rules, then.valid, then.accepted, then.violations) == (2, True, False, ())
    assert "high" in {it.severity for it in then.findings}
