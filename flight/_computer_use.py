"""Turns the items of a computer-use log into steps.

Four formats are supported: `computer_call` items, messages with `tool_use` blocks, chat completion messages
with `tool_calls`, and plain steps. In the first three, the screenshot returned with a result becomes the next
step's observation.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tracewake.flight._chat import read_message
from tracewake.flight._errors import FlightError
from tracewake.flight._steps import as_text, is_confidence

LogItem = dict[str, Any]
_PLAIN_KEYS = frozenset({"observation", "decision", "action"})
_ASSISTANT_KEYS = frozenset({"content", "tool_calls", "function_call", "refusal"})
_TYPE_KEYS = ("type", "action", "name")
_TARGET_KEYS = ("target", "selector", "element", "coordinate", "url", "path")
_VALUE_KEYS = ("value", "text", "keys", "key", "command")
_FAILURE = re.compile(r"(error|fail|failed|failure|false|timeout)\b")


@dataclass
class DraftStep:
    observation: LogItem = field(default_factory=dict)
    screenshot: object = None
    """Base64, a data URL, or the name of a file beside the log."""
    decision: LogItem = field(default_factory=dict)
    action: LogItem | None = None
    result: LogItem | None = None


class ComputerUseLog:
    def __init__(self) -> None:
        self.task = ""
        self._steps: list[DraftStep] = []
        self._next = DraftStep()
        self._calls: dict[str, DraftStep] = {}

    def steps(self) -> list[DraftStep]:
        if not any(step.action or step.observation or step.decision for step in self._steps):
            raise FlightError("it holds no action, so it is no computer-use log that Tracewake knows")
        self._flush()
        return self._steps

    def feed(self, item: object, role: str = "") -> None:
        if isinstance(item, str) and role:
            item = {"type": "text", "text": item}
        if not isinstance(item, dict):
            raise FlightError("an item is not a JSON object")
        match item.get("type"):
            case "computer_call":
                actions = item.get("actions") or [item.get("action")]
                for action in actions if isinstance(actions, list) else [actions]:
                    self._add_call(item.get("call_id"), _action(action))
            case "tool_use":
                given = item.get("input")
                fields = given if isinstance(given, dict) else {"value": given}
                self._add_call(item.get("id"), _action(fields, str(item.get("name", ""))))
            case "function_call":
                fields = {"value": item.get("arguments")}
                self._add_call(item.get("call_id"), _action(fields, str(item.get("name"))))
            case "computer_call_output" | "function_call_output":
                self._add_result(item.get("call_id"), item.get("output"), ok=True)
                _append_text(self._next.observation, "url", item.get("current_url"))
            case "tool_result":
                self._add_result(item.get("tool_use_id"), item.get("content"), ok=not item.get("is_error"))
            case "reasoning" | "thinking":
                for part in _as_items(item.get("summary") or item.get("thinking")):
                    thought = part.get("text") if isinstance(part, dict) else part
                    _append_text(self._next.decision, "reason", thought)
            case "text" | "input_text" | "output_text":
                self._add_text(role, item.get("text"))
            case "refusal":
                self._add_text(role, item.get("refusal"))
            case "image" | "image_url" | "input_image" | "computer_screenshot":
                self._add_screenshot(item)
            case _:
                self._feed_untyped(item)

    def _flush(self) -> None:
        """Emit the pending observation or text, which led to no tool call, as a step of its own."""
        if self._next != DraftStep():
            self._steps.append(self._next)
            self._next = DraftStep()

    def _feed_untyped(self, item: LogItem) -> None:
        if item.get("role") == "assistant" and item.keys() & _ASSISTANT_KEYS:
            self._feed_assistant(item)
        elif item.get("role") in ("tool", "function") and _call_id(item) in self._calls:
            self._add_result(_call_id(item), item.get("content"), ok=True)
        elif isinstance(choices := item.get("choices"), list) and choices and isinstance(choices[0], dict):
            self.feed(choices[0].get("message") or choices[0])
        elif "role" in item and "content" in item:
            for block in _as_items(item["content"]):
                self.feed(block, str(item["role"]))
        elif _PLAIN_KEYS & item.keys():
            self._flush()
            self._steps.append(_plain_step(item))
        elif item.keys() == {"task"}:
            self._add_text("user", item["task"])
        else:
            self._next.observation.setdefault("unknown_items", []).append(item)

    def _feed_assistant(self, item: LogItem) -> None:
        for block in _as_items(item.get("content")):
            self.feed(block, "assistant")
        try:
            message = read_message(item | {"content": None})
        except ValueError as error:
            raise FlightError(f"the message cannot be read: {error}") from error
        _append_text(self._next.decision, "reason", message.reasoning)
        _append_text(self._next.decision, "text", message.text or message.refusal)
        for call in map(_fields, message.tool_calls):
            function = _fields(call.get("function") or call.get("custom"))
            given = function.get("arguments", function.get("input"))
            with suppress(ValueError, TypeError):  # A model may write arguments that are not JSON.
                given = msgspec.json.decode(given or "{}", type=dict[str, Any])
            name = as_text(function.get("name"))
            arguments = given if isinstance(given, dict) else {"value": given}
            self._add_call(call.get("id") or name, _action(arguments, name))

    def _add_text(self, role: str, text: object) -> None:
        if role == "user" and not self.task and not self._steps:
            self.task = as_text(text)
        else:
            _append_text(self._next.decision if role == "assistant" else self._next.observation, "text", text)

    def _add_screenshot(self, image: LogItem) -> None:
        source = image.get("source")
        data = source.get("data") if isinstance(source, dict) else image.get("image_url")
        data = data.get("url") if isinstance(data, dict) else data
        if self._next.screenshot is not None:
            self._flush()
        if data is None:
            self._next.observation.setdefault("unknown_items", []).append(image)
        self._next.screenshot = data
        _append_text(self._next.observation, "url", image.get("current_url"))

    def _add_call(self, call_id: object, action: LogItem) -> None:
        step, self._next = self._next, DraftStep()
        step.action = action
        step.decision |= {"action": action["type"], "target": action["target"]}
        self._steps.append(step)
        self._calls[str(call_id)] = step

    def _add_result(self, call_id: object, content: object, *, ok: bool) -> None:
        step = self._calls.pop(str(call_id), None)
        if step is None:
            raise FlightError(f"there is a result for the call {call_id!r:.60}, and no such call before it")
        step.result = {"ok": ok}
        for block in _as_items(content):
            if isinstance(block, dict) and ("source" in block or "image_url" in block):
                self._add_screenshot(block)
            else:
                text = block.get("text", block) if isinstance(block, dict) else block
                _append_text(step.result, "text", text)


def _call_id(result: LogItem) -> str:
    """Return the ID of the call that a result answers. A legacy `function_call` is matched by name."""
    return str(result.get("tool_call_id") or result.get("name"))


def _plain_step(item: LogItem) -> DraftStep:
    rest = dict(item)
    observation, decision = _fields(rest.pop("observation", None)), _fields(rest.pop("decision", None))
    action, result = rest.pop("action", None), rest.pop("result", None)
    screenshot = rest.pop("screenshot", None) or observation.pop("screenshot", None)
    _append_text(observation, "url", rest.pop("url", None))
    for name in ("reason", "reasoning", "thought"):
        _append_text(decision, "reason", rest.pop(name, None))
    if isinstance(action, str):
        beside = (name for name in (*_TARGET_KEYS, *_VALUE_KEYS) if name in rest)
        action = {"type": action} | {name: rest.pop(name) for name in beside}
    if isinstance(result, bool):
        result = {"ok": result}
    elif result is not None:
        result = _fields(result)
        result.setdefault("ok", result.get("success", not _says_failure(result)))
    decision = _coerce_decision(rest | decision)
    return DraftStep(observation, screenshot, decision, None if action is None else _action(action), result)


def _coerce_decision(decision: LogItem) -> LogItem:
    """Coerce a decision's fields to their types, because an imported log cannot be corrected and resent."""
    decision |= {name: as_text(decision[name]) for name in ("action", "target", "reason") if name in decision}
    if decision.get("confidence") is not None and not is_confidence(decision["confidence"]):
        decision["logged_confidence"] = decision.pop("confidence")
    return decision


def _says_failure(result: LogItem) -> bool:
    texts = (as_text(result.get(name)).strip().casefold() for name in ("status", "text"))
    return bool(result.get("error") or result.get("is_error")) or any(map(_FAILURE.match, texts))


def _action(given: object, tool: str = "") -> LogItem:
    if not isinstance(given, dict):
        raise FlightError("an action is not a JSON object")
    rest = dict(given)

    def take(names: tuple[str, ...]) -> str:
        return next((as_text(rest.pop(name)) for name in names if rest.get(name) is not None), "")

    kind = take(("action",) if tool else _TYPE_KEYS) or tool
    if not kind:
        raise FlightError("an action has no type")
    if "x" in rest and "y" in rest:
        rest.setdefault("coordinate", [rest.pop("x"), rest.pop("y")])
    action: LogItem = {"type": kind, "target": take(_TARGET_KEYS), "value": take(_VALUE_KEYS)}
    return action | {"declares": rest.pop("declares", None), "extra": rest}


def _fields(value: object) -> LogItem:
    return dict(value) if isinstance(value, dict) else {} if value is None else {"text": as_text(value)}


def _as_items(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _append_text(fields: LogItem, name: str, text: object) -> None:
    if text:
        fields[name] = f"{fields[name]}\n{as_text(text)}" if fields.get(name) else as_text(text)
