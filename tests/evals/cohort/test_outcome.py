"""What an attempt's log comes to. The logs are cut down from those that Inspect wrote for such servers."""

import json
from types import SimpleNamespace

import pytest

from support import write_files
from tracewake.evals._cohort.ledger import AttemptEnded
from tracewake.evals._cohort.outcome import outcome_of
from tracewake.evals._cohort.plan import FirstRequest, PlannedAttempt

PLAN = SimpleNamespace(traced=False, grader=None, scorer="marks", finish_tools=())
CANCELLED = {"event": "model", "error": "RuntimeError('model call cancelled')"}


def reply(input_tokens=100, output_tokens=7):
    return {
        "event": "model",
        "output": {"usage": {"input_tokens": input_tokens, "output_tokens": output_tokens}},
    }


def outcome(folder, *events, score=0, **more):
    sample = {"events": events, "scores": {"marks": {"value": score}}, **more}
    log = {"attempts/a/log.json": json.dumps({"status": "success", "samples": [sample]})}
    attempt = PlannedAttempt("a", "plain", 1, 1, FirstRequest("", ""))
    return outcome_of(write_files(folder, log), PLAN, attempt, AttemptEnded(attempt="a", files=log))


@pytest.mark.parametrize(("score", "resolved"), [("C", True), (0.5, False), (3, None), (-1, None)])
def test_only_a_score_of_one_is_full(tmp_path, score, resolved):
    found = outcome(tmp_path, reply(), score=score)
    assert found.resolved is resolved
    assert (found.phrase == "score not from 0 to 1") == (resolved is None)


def test_a_model_that_never_replies_gets_no_score_and_a_slow_one_does(tmp_path):
    hung = outcome(tmp_path, CANCELLED, limit={"type": "time"})
    assert (hung.status, hung.limit, hung.score) == ("infrastructure_error", "time", None)
    slow = outcome(tmp_path, reply(), CANCELLED, limit={"type": "time"})
    assert (slow.status, slow.limit, slow.score, slow.input_tokens) == ("completed", "time", 0, None)


def test_the_reason_is_what_the_server_said(tmp_path):
    refused = {"event": "model", "error": "Error code: 429 - slow down"}
    found = outcome(tmp_path, refused, error={"message": "RetryError(<Future at 0x7f>)"})
    assert found.reason == "the request to the model failed: Error code: 429 - slow down"


@pytest.mark.parametrize("counts", [(0, 0), (-1, 7), (100, -1)])
def test_impossible_usage_is_unknown(tmp_path, counts):
    found = outcome(tmp_path, reply(), reply(*counts))
    assert (found.status, found.input_tokens, found.output_tokens) == ("completed", None, None)
