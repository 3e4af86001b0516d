"""Reads the prompts and tool calls that an agent, Inspect or an SDK client reported into a record's chain."""

import posixpath
from bisect import insort
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from tracewake.policy._activity.model import ToolCall, UserPrompt
from tracewake.policy._activity.rerun import RERUN_KEY, RerunReport
from tracewake.policy._activity.wrappers import command_digest
from tracewake.policy._parsing.strict_json import is_deeper
from tracewake.records import Record, RecordError
from tracewake.records._chain.entries import TOOL_CALL, Action, ChainEntry, EntryOrigin, Observation, Result
from tracewake.records._chain.jsonl import read_lines
from tracewake.records._support.text import encode

_COMMAND_KEYS = ("command", "cmd")
_PATH_KEYS = ("file_path", "filePath", "path", "file", "notebook_path", "dir_path")
_SHELL_TOOLS = frozenset("bash shell shell_command exec_command run_shell_command execute_bash".split())
_MAX_INPUT_DEPTH = 100

T = TypeVar("T")


class ReportedCalls:
    """The reported entries of a growing or finished chain. A field of the wrong type counts as missing."""

    def __init__(self, record: Record) -> None:
        self.calls: list[ToolCall] = []
        """In the order in which they began."""
        self.prompts: list[UserPrompt] = []
        self.instructions: list[UserPrompt] = []
        """The prompts that Tracewake took from the harness. Unlike `prompts`, the agent cannot forge them."""
        self.agent: str | None = None
        """The name of the coding agent that reported the calls."""
        self.rerun: RerunReport | None = None
        """Set if `tracewake rerun` made the record."""
        self.skipped = 0
        """How many of the agent's messages the observer skipped, because they passed a limit."""
        self.epoch_micros = _epoch_micros(record.header.started)
        """When the events' clock was at zero, in microseconds since 1970."""
        self._record = record
        self._offset = 0
        self._is_complete = False
        self._open: dict[tuple[int, str], list[ToolCall]] = {}
        self._is_clock_set = False

    def refresh(self) -> bool:
        """Read the entries that were appended since the last call. Return whether a call began or ended."""
        if self._is_complete:
            return False
        self._is_complete = not self._record.growing
        changed, group = False, []
        with suppress(RecordError):
            for line in read_lines(self._record.store, self._offset, skip_evidence=True):
                if line.entry:
                    group.append(line.entry)
                if not (line.entry and line.entry.more):
                    for entry in group:
                        changed |= self._take(entry)
                    self._offset, group = line.end, []
        if changed:
            self.calls = sorted(self.calls, key=attrgetter("seq", "started"))
        return changed

    def time_of(self, entry: ChainEntry) -> float:
        """When an entry's subject happened, in seconds since the run began."""
        micros = _count(getattr(entry.body, "extra", {}), "micros")
        return max(entry.time - self.epoch_micros if micros is None else micros, 0) / 1e6

    def _take(self, entry: ChainEntry) -> bool:
        body, is_reported = entry.body, entry.origin is EntryOrigin.REPORTED
        if isinstance(body, Action) and (is_reported or body.type == TOOL_CALL):
            self.calls.append(call := self._call(entry, body))
            self._open.setdefault((entry.step, entry.step_id), []).append(call)
            self.agent = self.agent or _field(body.extra, "agent", str)
            if body.type == "run":  # `Flight.run` reports no result: the observed one ends the call.
                self._open[entry.step, ""] = self._open.pop((entry.step, entry.step_id))
            return True
        if isinstance(body, Result) and (calls := self._open.get((entry.step, entry.step_id))):
            self._close(calls.pop(), entry, body)
            return True
        if isinstance(body, Observation) and body.extra.get("role") == "user":
            prompts = self.instructions if entry.origin is EntryOrigin.OBSERVED else self.prompts
            prompt = UserPrompt(body.text, _seq(entry, body.extra), self.time_of(entry))
            insort(prompts, prompt, key=attrgetter("seq"))
            self.agent = self.agent or _field(body.extra, "agent", str)
            return True
        if isinstance(body, Observation) and RERUN_KEY in body.extra:
            self.rerun = RerunReport.updated(self.rerun, body.extra[RERUN_KEY], None)
            return True
        if isinstance(body, Observation):
            self.skipped += _count(body.extra, "skipped") or 0
        if isinstance(body, Action) and entry.origin is EntryOrigin.OBSERVED and not self._is_clock_set:
            self._set_clock(entry)
        return False

    def _call(self, entry: ChainEntry, action: Action) -> ToolCall:
        extra, tool = action.extra, action.type
        arguments: Any = {name: it for name, it in (("target", action.target), ("value", action.value)) if it}
        if action.type == TOOL_CALL:
            tool, arguments = action.target, _json_value(action.value)
        named = arguments if isinstance(arguments, dict) else {}
        is_shell = "command" in extra or "command_sha256" in extra or tool.lower() in _SHELL_TOOLS
        commands = _texts([extra.get("command"), *map(named.get, _COMMAND_KEYS)]) if is_shell else []
        command = commands[0] if commands else None
        paths = _field(extra, "paths", list) or ([] if is_shell else map(named.get, _PATH_KEYS))
        folder = _field(extra, "cwd", str) or self._record.header.workspace
        return ToolCall(
            id=entry.step_id or f"step-{entry.step or entry.index}",
            tool=tool,
            input=arguments,
            command=command,
            seq=_seq(entry, extra),
            started=self.time_of(entry),
            paths=tuple([_absolute(it, folder) for it in _texts(paths)]) if paths else (),
            is_shell=is_shell,
            steps=(entry.step,) if entry.step else (),
            is_approximate=extra.get("approximate") is True,
            command_digest=command_digest(command) if command else _field(extra, "command_sha256", str),
            subagent=_field(extra, "agent_id", str),
        )

    def _close(self, call: ToolCall, entry: ChainEntry, result: Result) -> None:
        call.end_seq = max(_seq(entry, result.extra), call.seq)
        call.ended = max(self.time_of(entry), call.started)
        call.ok, call.output, call.exit_code = result.ok, result.text, result.exit_code
        if steps := _field(result.extra, "steps", list):
            call.steps += tuple(it for it in steps if type(it) is int)
        if self.rerun:
            RerunReport.updated(self.rerun, result.extra.get(RERUN_KEY), call)

    def _set_clock(self, entry: ChainEntry) -> None:
        """The events' clock starts after the header's time. The first step is dated by both clocks."""
        self._is_clock_set = True
        if mark := next((it for it in self._record.marks if it.step == entry.step), None):
            shift = max(entry.time - mark.micros - self.epoch_micros, 0)
            self.epoch_micros += shift
            for call in (it for it in self.calls if it.steps):
                call.started = max(round(call.started - shift / 1e6, 6), 0)
                call.ended = call.ended and max(round(call.ended - shift / 1e6, 6), 0)


def _field(extra: dict[str, Any], name: str, kind: type[T]) -> T | None:
    return value if type(value := extra.get(name)) is kind else None


def _texts(values: Iterable[Any]) -> list[str]:
    return [it for it in values if it and isinstance(it, str)]


def _count(extra: dict[str, Any], name: str) -> int | None:
    value = extra.get(name)
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def _seq(entry: ChainEntry, extra: dict[str, Any]) -> int:
    return _count(extra, "seq") or entry.seq


def _json_value(text: str) -> Any:
    """Parse a call's input. Text that is not JSON, such as an input that was cut, stays a string."""
    try:
        value = msgspec.json.decode(text) if text else None
    except (ValueError, RecursionError):
        return text
    may_be_deep = text.count("[") + text.count("{") > _MAX_INPUT_DEPTH
    return text if may_be_deep and is_deeper(value, _MAX_INPUT_DEPTH) else value


@lru_cache(1024)
def _absolute(path: str, folder: str) -> bytes:
    return encode(posixpath.normpath(posixpath.join(folder, path)))


def _epoch_micros(started: str) -> int:
    try:
        moment = datetime.fromisoformat(started)
        return max(round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6), 0)
    except (ValueError, OverflowError):
        return 0
