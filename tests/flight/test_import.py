import base64
import json

import pytest

from support import tracewake
from support.sealed import kinds_of, steps_of
from support.serving import screenshot
from tracewake.flight import FlightError
from tracewake.flight._import import import_record
from tracewake.policy import verify
from tracewake.records import open_record
from tracewake.records._chain.jsonl import read_entries

PICTURE = base64.b64encode(screenshot("red")).decode()
CALLS = [
    {"role": "user", "content": "Find a mug"},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look first"}]},
    {"type": "computer_call", "call_id": "a", "action": {"type": "click", "x": 4, "y": 2, "button": "left"}},
    {
        "type": "computer_call_output",
        "call_id": "a",
        "output": {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{PICTURE}"},
    },
]
USE = {"type": "tool_use", "id": "a", "name": "computer", "input": {"action": "click", "coordinate": [4, 2]}}
IMAGE = {"type": "image", "source": {"type": "base64", "data": PICTURE}}
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Find a mug"}]},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Look first"}, USE]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]},
]
FUNCTION = {"name": "computer", "arguments": '{"action": "click", "coordinate": [4, 2]}'}
CALLING = {"role": "assistant", "content": None, "reasoning_content": "Look first"}
CHAT = [
    {"role": "user", "content": "Find a mug"},
    {"choices": [{"message": CALLING | {"tool_calls": [{"id": "a", "function": FUNCTION}]}}]},
    {"role": "tool", "tool_call_id": "a", "content": "clicked"},
    {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}],
    },
]
PLAIN = [
    {"decision": {"reason": "Look first"}, "action": "click", "coordinate": [4, 2], "result": "done"},
    {"observation": {"screenshot": "shot.png"}},
]


@pytest.mark.parametrize(
    "log",
    [
        "\n".join(map(json.dumps, CALLS)),
        json.dumps({"messages": MESSAGES}),
        json.dumps({"messages": CHAT}),
        json.dumps({"task": "Find a mug", "steps": PLAIN}),
    ],
    ids=["calls", "messages", "chat", "plain"],
)
def test_a_log_becomes_a_chain_that_is_marked_imported(tmp_path, log):
    (tmp_path / "log").write_text(log)
    (tmp_path / "shot.png").write_bytes(screenshot("red"))
    out = tmp_path / "record"
    assert tracewake("import", tmp_path / "log", "--out", out).returncode == 0
    assert kinds_of(out) == ["1 decision", "1 action", "1 result", "2 observation"]
    decision, action, result, observation = entries = steps_of(out)
    assert {entry.origin for entry in entries} == {"imported"}
    assert (decision.body.reason, action.body.type, action.body.target) == ("Look first", "click", "[4, 2]")
    assert result.body.ok and observation.body.screenshot.thumbnail
    assert open_record(out).header.title == "Find a mug"
    assert verify(out).ok and not verify(out).review.behavior_accepted


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("not JSON", "neither JSON"),
        ("", "no action"),
        ('{"name": "a package"}', "no action"),
        ("[1]", "item 1"),
        ("[" * 100_000, "nested"),
        (json.dumps(CALLS[3:]), "no such call"),
        ('[{"action": "a"}, {"action": "b", "screenshot": "../outside.png"}]', "step 2.*in the log's folder"),
        ('[{"action": "a", "screenshot": "link.png"}]', "in the log's folder"),
        ('[{"action": "a", "screenshot": "???"}]', "neither base64"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_log_leaves_no_record(tmp_path, log, cause):
    (tmp_path / "outside.png").write_bytes(screenshot("red"))
    (folder := tmp_path / "logs").mkdir()
    (folder / "link.png").symlink_to("../outside.png")
    (folder / "log").write_text(log)
    with pytest.raises(FlightError, match=cause):
        import_record(folder / "log", tmp_path / "record")
    assert not (tmp_path / "record").exists()


def test_an_address_or_an_unknown_item_is_kept_as_it_is(tmp_path):
    items = [{"action": "look", "screenshot": "http://shop.test/a.png"}, {"type": "novel", "n": 1}]
    (tmp_path / "log").write_text(json.dumps(items))
    import_record(tmp_path / "log", tmp_path / "record")
    assert [entry.body.extra for entry in steps_of(tmp_path / "record") if entry.kind == "observation"] == [
        {"screenshot_source": "http://shop.test/a.png"},
        {"unknown_items": [items[1]]},
    ]


def imported_bodies(folder, log):
    (folder / "log.json").write_text(json.dumps(log))
    import_record(folder / "log.json", folder / "record")
    return [entry.body for entry in read_entries(open_record(folder / "record").store) if entry.step]


@pytest.mark.parametrize(
    ("result", "ok"),
    [
        ({"status": "failed"}, False),
        ({"is_error": True}, False),
        ("Error: no such element", False),
        ("errors page opened", True),
        ({"status": "error", "ok": True}, True),
    ],
)
def test_a_failure_is_not_imported_as_a_success(tmp_path, result, ok):
    assert imported_bodies(tmp_path, [{"action": "click", "result": result}])[-1].ok is ok


def test_words_between_plain_steps_keep_their_place(tmp_path):
    log = [{"action": "look"}, {"role": "user", "content": "Do not pay"}, {"action": "pay"}]
    _, words, last = imported_bodies(tmp_path, log)
    assert (words.text, last.type) == ("Do not pay", "pay")


@pytest.mark.parametrize("confidence", [85, "0.9", "n/a"])
def test_a_decision_with_fields_of_other_types_is_kept(tmp_path, confidence):
    log = [{"decision": {"action": "click", "target": [4, 2], "confidence": confidence}}]
    decision, _ = imported_bodies(tmp_path, log)
    assert (decision.target, decision.confidence) == ("[4, 2]", None)
    assert decision.extra == {"logged_confidence": confidence}


def test_a_chat_log_keeps_refusals_words_beside_calls_and_broken_arguments(tmp_path):
    broken = {"id": "b", "function": {"name": "type", "arguments": '{"text": "mu'}}
    messages = [
        {"role": "assistant", "content": "Typing now", "tool_calls": [broken]},
        {"role": "assistant", "content": None, "tool_calls": None, "refusal": "Not that"},
    ]
    (tmp_path / "log").write_text(json.dumps(messages))
    import_record(tmp_path / "log", tmp_path / "record")
    said, action, refused = (entry.body for entry in steps_of(tmp_path / "record"))
    assert (said.text, action.type, action.value, refused.text) == (
        "Typing now",
        "type",
        '{"text": "mu',
        "Not that",
    )
