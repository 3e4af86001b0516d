"""Reads an ATIF trajectory, and adds its prompts and tool calls to the record of the run that made it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from tracewake.policy._activity.reported import ReportedCalls
from tracewake.records import Record, open_record
from tracewake.records._chain.entries import Body, EntryOrigin
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support.redaction import SecretRedactor
from tracewake.records._support.text import encode
from tracewake.tracer._errors import RunError
from tracewake.tracer._observer.agents.entries import EntryBuilder
from tracewake.tracer._observer.agents.reports import AgentReport, CallEnd, CallStart, UserPrompt

__all__ = ["CallEnd", "CallStart", "UserPrompt"]

SHELL_TOOLS = {
    **dict.fromkeys(
        "Bash bash shell shell_command run_shell_command execute_bash terminal".split(), "command"
    ),
    "exec_command": "cmd",
    "bash_command": "keystrokes",
}
"""For each tool that runs a shell command, the key of its input that holds the command."""


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class _Call(msgspec.Struct):
    tool_call_id: str
    function_name: str
    arguments: Any = None


class _Reference(msgspec.Struct):
    trajectory_id: str | None = None


class _CallResult(msgspec.Struct):
    source_call_id: str | None = None
    content: str | list[_Part] | None = None
    subagent_trajectory_ref: list[_Reference] | None = None
    extra: Any = None


class _Observation(msgspec.Struct):
    results: list[_CallResult] = []


class TrajectoryStep(msgspec.Struct):
    source: str
    timestamp: datetime | None = None
    message: str | list[_Part] = ""
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    is_copied_context: bool | None = None


class _Agent(msgspec.Struct):
    name: str
    extra: dict[str, Any] | None = None


class Trajectory(msgspec.Struct):
    agent: _Agent
    steps: list[TrajectoryStep]
    session_id: str | None = None
    trajectory_id: str | None = None
    subagent_trajectories: "list[Trajectory] | None" = None


def add_trajectory(
    writer: RecordWriter,
    trajectory: bytes,
    *,
    hash_only: bool = False,
    environment: Mapping[str, str] | None = None,
) -> None:
    """Append a trajectory, in JSON, to a record that is still open. Raises RunError if it is not ATIF.

    A call counts as open from its step's time until the next step's. Secrets in `environment` are redacted.
    """
    try:
        root = msgspec.json.decode(trajectory, type=Trajectory)
    except (ValueError, RecursionError) as error:
        raise RunError(f"the trajectory is not in the ATIF format: {error}") from error

    def append(body: Body, call_id: str) -> None:
        writer.chain.append(EntryOrigin.REPORTED, [body], step_id=call_id)

    builder = entry_builder(append, hash_only=hash_only, environment=environment or {})
    clock = _EventClock(open_record(writer.path))
    for report, moment in _reports(root, None):
        extra = {"agent": builder.name(root.agent.name), "approximate": True, **clock.place(moment)}
        builder.add(report, SHELL_TOOLS, extra, clock.record.header.workspace)


def add_instructions(
    writer: RecordWriter, texts: Iterable[str], agent: str, *, hash_only: bool, environment: Mapping[str, str]
) -> None:
    """Append the prompts that a harness gave. They can excuse a finding, so never pass the agent's word."""

    def append(body: Body, _: str) -> None:
        writer.chain.append(EntryOrigin.OBSERVED, [body])

    builder = entry_builder(append, hash_only=hash_only, environment=environment)
    for text in texts:
        builder.add(UserPrompt(text), {}, {"agent": builder.name(agent), "seq": 1, "micros": 0}, "/")


def entry_builder(
    append: Callable[[Body, str], None], *, hash_only: bool, environment: Mapping[str, str]
) -> EntryBuilder:
    """`append` gets each entry with its tool call's id. Secrets in `environment` are redacted."""
    secrets = SecretRedactor()
    secrets.learn_environment({encode(name): encode(value) for name, value in environment.items()})
    return EntryBuilder(lambda entry: append(entry.body, entry.call_id), secrets, hash_only=hash_only)


def _reports(trajectory: Trajectory, subagent: str | None) -> Iterator[tuple[AgentReport, datetime | None]]:
    steps = [step for step in trajectory.steps if not step.is_copied_context]
    ends = [*(step.timestamp for step in steps[1:]), datetime.now(UTC)]
    for step, end in zip(steps, ends, strict=False):
        if step.source == "user" and subagent is None:
            yield UserPrompt(content_text(step.message)), step.timestamp
        results = {it.source_call_id: it.content for it in (step.observation or _Observation()).results}
        for call in step.tool_calls or ():
            call_id = call.tool_call_id
            yield CallStart(call_id, call.function_name, call.arguments, agent_id=subagent), step.timestamp
            # ATIF does not say whether a call failed. The exit status of its command is observed.
            yield CallEnd(call_id, True, content_text(results.get(call_id))), step.timestamp and end
    for number, inner in enumerate(trajectory.subagent_trajectories or (), 1):
        yield from _reports(inner, inner.trajectory_id or str(number))


def content_text(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.text or f"[{part.type}]" for part in content)
    return content or ""


class _EventClock:
    """Places a time of day among a record's events."""

    def __init__(self, record: Record) -> None:
        self.record = record
        reported = ReportedCalls(record)
        reported.refresh()
        self._epoch_micros = reported.epoch_micros

    def place(self, moment: datetime | None) -> dict[str, int]:
        """What has no time is put before every event, so that only its command's text can match it."""
        if moment is None:
            return {"seq": 1, "micros": 0}
        since_1970 = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
        micros = max(since_1970 - self._epoch_micros, 0)
        seqs = range(1, len(self.record.events) + 1)
        return {"seq": 1 + bisect_left(seqs, micros, key=self._micros_of), "micros": micros}

    def _micros_of(self, seq: int) -> int:
        return event.micros if (event := self.record.event(seq)) else 0
