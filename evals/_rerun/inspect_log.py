"""Reads the samples of an Inspect log, without Inspect."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct

from tracewake.evals._rerun.transcript import InspectSample, SandboxOperation, Transcript, TranscriptCall
from tracewake.records._support.text import encode
from tracewake.tracer._api.trajectory import UserPrompt

_CUT = re.compile(r"\Abinary \([^)]*\)\Z|\n\nOutput truncated \(\d+ additional lines\)\Z")
"""How Inspect logs bytes, and text of over 20 lines."""
_REFUSALS = ("parsing", "approval")
_ATTACHMENT = re.compile(r"(?:attachment|tc)://(.*)")
_MAX_SPAN_DEPTH = 100


class _Sandbox(Struct):
    type: str
    config: Any = None


class _Task(Struct):
    task: str = ""
    task_file: str | None = None
    task_args: dict[str, Any] = {}
    sandbox: _Sandbox | tuple[str, Any] | None = None


class _Error(Struct):
    type: str = ""
    message: str = ""


class _Event(Struct):
    event: str
    id: Any = None
    type: Any = None
    span_id: str | None = None
    parent_id: str | None = None
    origin: str | None = None
    function: str = ""
    arguments: Any = None
    result: Any = None
    error: Any = None
    agent: str | None = None
    working_time: float | None = None
    action: Any = None
    cmd: str | None = None
    file: str | None = None
    options: Any = None
    input: Any = None
    output: Any = None


class _ExecOptions(Struct):
    cwd: str = "."
    env: dict[str, str] = {}
    user: str = ""
    timeout: float | None = None


class _Call(Struct):
    id: str
    function: str
    arguments: Any = None


class _Message(Struct):
    role: str
    content: Any = ""
    tool_calls: list[_Call] | None = None
    tool_call_id: Any = None
    error: _Error | None = None


class LogSample(Struct):
    id: int | str
    epoch: int
    input: str | list[_Message] = ""
    sandbox: _Sandbox | tuple[str, Any] | None = None
    files: list[str] | None = None
    setup: str | None = None
    metadata: dict[str, Any] | None = None
    messages: list[_Message] = []
    events: list[_Event] = []
    attachments: dict[str, str] = {}


class InspectLog(Struct):
    eval: _Task
    samples: list[LogSample] | None = None


def from_sample(log: InspectLog, sample: LogSample, file_name: str, sha256: str) -> Transcript:
    reader, task = _SampleReader(sample), log.eval
    sandbox = sample.sandbox or task.sandbox
    kind, config = (
        (sandbox.type, sandbox.config) if isinstance(sandbox, _Sandbox) else sandbox or (None, None)
    )
    about = InspectSample(
        id=str(sample.id),
        task=task.task,
        task_file=task.task_file,
        task_args=task.task_args,
        sandbox_type=kind,
        sandbox_config=config,
        files=tuple(sample.files or ()),
        setup=reader.resolved(sample.setup),
        metadata=reader.resolved(sample.metadata or {}),
        preparation=tuple(reader.operations["preparation"]),
        scoring=tuple(reader.operations["scorers"]),
        others=len(reader.operations["others"]),
        instructions=tuple(filter(None, reader.instructions())),
    )
    title = f"{task.task}, sample {sample.id}, epoch {sample.epoch}"
    entries = tuple(reader.entries())
    return Transcript(
        file_name, sha256, "inspect", "inspect", entries, about.id, sample.epoch, title, inspect=about
    )


class _SampleReader:
    def __init__(self, sample: LogSample) -> None:
        self._sample = sample
        self._spans = {str(it.id): it for it in sample.events if it.event == "span_begin"}
        self.operations: dict[str | int, list[SandboxOperation]] = defaultdict(list)
        """By phase, or by the index of a tool call's event."""
        self._calls: dict[int, _Event] = {}
        tool_of_span: dict[str, int] = {}
        has_begun, previous = False, None
        for index, event in enumerate(sample.events):
            spans = list(self._enclosing(event))
            phase = next((it.type for it in spans if it.type in ("init", "scorers", "scorer")), None)
            if event.event == "tool" and phase is None:
                self._calls[index] = event
                # The event comes straight after its span begins, or else lies within it.
                if previous and previous.event == "span_begin" and previous.type == "tool":
                    tool_of_span[str(previous.id)] = index
            elif event.event == "sandbox" and phase != "init":
                owner = next((tool_of_span[it.id] for it in spans if it.id in tool_of_span), None)
                outside = "others" if has_begun or not self._spans else "preparation"
                key = "scorers" if phase else outside if owner is None else owner
                self.operations[key].append(self._operation(event))
            has_begun |= event.event in ("model", "tool")
            previous = event

    def entries(self) -> Iterator[UserPrompt | TranscriptCall]:
        """Events hold every call. An agent that runs in the sandbox has none, and then messages are used."""
        messages = self._sample.messages
        prompts: dict[str | None, list[UserPrompt]] = defaultdict(list)
        waiting: list[UserPrompt] = []
        for message in messages:
            if message.role == "user":
                waiting.append(UserPrompt(self._text(message.content)))
            elif message.tool_calls:
                prompts[message.tool_calls[0].id if prompts else None] += waiting
                waiting = []
        yield from prompts.pop(None, ())
        for call in self._logged_calls() if self._calls else self._message_calls():
            yield from prompts.pop(call.id, ())
            yield call
        yield from waiting

    def instructions(self) -> list[str]:
        """The prompts before the model's first turn. A later one may hold its words, as after a handoff.

        An agent that runs in the sandbox supplies all the messages itself, so then only the input counts.
        """
        given = self._sample.input
        messages = [_Message("user", given)] if isinstance(given, str) else given
        if self._calls:
            messages = list(takewhile(lambda it: it.role != "assistant", self._sample.messages))
        return [self._text(it.content) for it in messages if it.role == "user"]

    def resolved(self, value: Any) -> Any:
        """Inspect stores each long text once, and refers to it by its hash."""
        if isinstance(value, str) and (found := _ATTACHMENT.fullmatch(value[:200])):
            return self._sample.attachments.get(found[1], value)
        if isinstance(value, dict):
            return {key: self.resolved(it) for key, it in value.items()}
        return list(map(self.resolved, value)) if isinstance(value, list) else value

    def _logged_calls(self) -> Iterator[TranscriptCall]:
        for index, event in self._calls.items():
            error = msgspec.convert(event.error, _Error | None)
            call = self._call(_Call(str(event.id), event.function, event.arguments), event.result, error)
            yield replace(
                call,
                is_handoff=bool(event.agent),
                operations=tuple(self.operations[index]),
                timed_out_after=event.working_time if error and error.type == "timeout" else None,
            )

    def _message_calls(self) -> Iterator[TranscriptCall]:
        results = {str(it.tool_call_id): it for it in self._sample.messages if it.role == "tool"}
        for call in (it for message in self._sample.messages for it in message.tool_calls or ()):
            result = results.get(call.id)
            yield self._call(call, *((result.content, result.error) if result else (None, None)))

    def _call(self, call: _Call, result: Any, error: _Error | None) -> TranscriptCall:
        output = self._text(error.message) if error else None if result is None else self._text(result)
        is_refused = error is not None and error.type in _REFUSALS
        arguments = self.resolved(call.arguments)
        return TranscriptCall(call.id, call.function, arguments, output, error is not None, is_refused)

    def _text(self, content: Any) -> str:
        if isinstance(content, list):
            return "\n".join(map(self._text, content))
        return str(self.resolved(content.get("text", "") if isinstance(content, dict) else content))

    def _enclosing(self, event: _Event) -> Iterator[_Event]:
        name = event.span_id
        for _ in range(_MAX_SPAN_DEPTH):
            if name not in self._spans:
                return
            yield self._spans[name]
            name = self._spans[name].parent_id

    def _operation(self, event: _Event) -> SandboxOperation:
        given, output = (
            self.resolved(it) if isinstance(it, str) else None for it in (event.input, event.output)
        )
        options = msgspec.convert(self.resolved(event.options or {}), _ExecOptions)
        return SandboxOperation(
            argv=tuple(shlex.split(self.resolved(event.cmd or ""))),
            path=self.resolved(event.file or ""),
            data=None if given is None else encode(given),
            output=output,
            exit_code=event.result if isinstance(event.result, int) else None,
            is_cut=bool(_CUT.search(given or "")),
            **msgspec.structs.asdict(options),
        )
