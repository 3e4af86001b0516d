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
PLAIN = [
    {"decision": {"reason": "Look first"}, "action": "click", "coordinate": [4, 2], "result": "done"},
    {"observation": {"screenshot": "shot.png"}},
]


@pytest.mark.parametrize(
    "log",
    [
        "\n".join(map(json.dumps, CALLS)),
        json.dumps({"messages": MESSAGES}),
        json.dumps({"task": "Find a mug", "steps": PLAIN}),
    ],
    ids=["calls", "messages", "plain"],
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
