"""What `/decide` makes of the replies that OpenAI-compatible servers give."""

import json

import pytest

from support.serving import echo_model, serving
from tracewake.flight import FlightError, RemoteFlight

KEY = "sk-madeup0123456789abcdefXYZW"
CALLS = [{"id": "c1", "type": "function", "function": {"name": "buy", "arguments": "{}"}}]
AS_TEXT = json.dumps(CALLS, separators=(",", ":"))
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "so"}]}
DATE = "Wed, 21 Oct 2026 07:28:00 GMT"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    with echo_model() as model, serving(home, "--model-url", model.url, TRACEWAKE_MODEL_KEY=KEY) as server:
        yield server


def replying(body, status=200, headers=None):
    return {"messages": [], "reply": [status, headers or {}, body]}


def completion(message, finish_reason="stop"):
    return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    ("reply", "text", "reason", "extra"),
    [
        (completion({"content": None, "refusal": "No."}), "No.", "", {"refusal": "No."}),
        (completion({"content": [{"type": "refusal", "refusal": "No."}]}), "No.", "", {"refusal": "No."}),
        (completion({"content": "", "tool_calls": []}), "", "", {}),
        (completion({}, "content_filter"), "", "", {"finish_reason": "content_filter"}),
        (
            completion({"tool_calls": None, "reasoning": "so"}, "length"),
            "",
            "so",
            {"finish_reason": "length"},
        ),
        (completion({"content": "a", "reasoning_content": "so"}, None), "a", "so", {}),
        (completion({"content": [THINKING, {"type": "text", "text": "a"}, "b"]}), "ab", "so", {}),
        (completion({"content": None, "audio": {"transcript": "a"}}), "a", "", {}),
        (completion({"content": "\n", "tool_calls": CALLS}), AS_TEXT, "", {"tool_calls": CALLS}),
        (completion({"content": "Buying", "tool_calls": CALLS}), "Buying", "", {"tool_calls": CALLS}),
        (
            completion({"content": "a", "function_call": {"name": "buy"}}),
            *("a", "", {"tool_calls": [{"type": "function", "function": {"name": "buy"}}]}),
        ),
    ],
)
def test_a_valid_reply_is_a_decision_that_can_be_recorded(server, reply, text, reason, extra):
    with RemoteFlight(server.url, server.keys["agent"]) as flight:
        decision = flight.decide(replying(reply))
        assert (decision.text, decision.reason, decision.extra) == (text, reason, extra)
        assert flight.step(decision=decision).number == 1


@pytest.mark.parametrize(
    ("status", "body", "given", "said"),
    [
        (400, {"error": {"message": "long", "code": "too_long", "type": "invalid"}}, 400, "long (too_long)"),
        (
            400,
            {"object": "error", "message": "long", "type": "BadRequest", "code": 400},
            400,
            "long (BadRequest)",
        ),
        (400, [{"error": {"code": 400, "message": "bad role"}}], 400, ": bad role"),
        (422, {"detail": [{"loc": ["body"], "msg": "Field required"}]}, 422, ": Field required"),
        (404, {"error": "model not found"}, 502, "404: model not found"),
        (503, {"error": {"code": 503, "message": "Loading model"}}, 503, ": Loading model"),
        (500, "out of\nmemory", 502, "500: out of memory"),
        (502, "<html>a proxy's page</html>", 502, "status 502"),
        (200, {"error": {"message": "overloaded"}}, 502, "completion: overloaded"),
        (200, completion({"content": "half"}, "error"), 502, "completion"),
        (200, completion({"content": 5}), 502, "completion"),
    ],
)
def test_a_failure_keeps_its_reason_and_gets_no_receipt(server, status, body, given, said):
    response = server.client().post("/decide", json=replying(body, status))
    assert (response.status_code, list(response.json())) == (given, ["error"])
    assert response.json()["error"].endswith(said)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "7"}, "7"),
        ({"retry-after-ms": "1200"}, "2"),
        ({"Retry-After": DATE}, DATE),
        ({"Retry-After": KEY}, None),
    ],
)
def test_a_rate_limit_is_passed_on_with_its_wait(server, headers, wait):
    response = server.client().post("/decide", json=replying({}, 429, headers))
    assert (response.status_code, response.headers.get("Retry-After")) == (429, wait)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, {"error": {"message": f"Wrong key, ending in {KEY[-4:]}"}}),
        (400, {"error": {"message": f"bad header 'Bearer {KEY}'"}}),
        (429, {"error": f"slow down, sk-ma****{KEY[-4:]}"}),
        (500, f"key={KEY}"),
        (200, completion({"content": KEY})),
    ],
)
def test_the_endpoints_key_never_reaches_the_caller(server, status, body):
    with RemoteFlight(server.url, server.keys["agent"]) as flight, pytest.raises(FlightError) as refusal:
        flight.decide(replying(body, status))
    assert KEY[-4:] not in str(refusal.value)
