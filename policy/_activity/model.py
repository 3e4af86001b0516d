"""Prompts, tool calls and commands. Their text comes from the candidate: print it with `printable`."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracewake.policy._activity.summary import RunActivity
from tracewake.policy._activity.wrappers import without_quoting
from tracewake.records._support.text import decode

NEVER = 1 << 63
"""A `seq` after every event."""
_MIN_WRAPPER = 100
_NEARLY_CUT = 30_000
"""A record keeps 32 KiB of a program's arguments."""


@dataclass(frozen=True)
class UserPrompt:
    text: str
    seq: int
    """The number of the first event after the prompt."""
    time: float


@dataclass(eq=False, slots=True)
class Command:
    """One program that a script or an agent started, with all that it started in turn.

    The script or agent is a `Command` too, which holds only what its own process did.
    """

    argv: tuple[bytes, ...]
    script: str | None
    """For a shell that was started with `-c`, its script without the agent's wrapper."""
    pid: int
    step: int
    seq: int
    """The number of its first event."""
    started: float
    """Seconds since the run began."""
    parent: "Command | None" = field(default=None, repr=False)
    """The script or agent that started it. None for the program of a step."""
    is_script: bool = False
    """True if each program that it starts is a command of its own."""
    is_terminal: bool = False
    """True if it is an interactive shell in tmux. It is then a script too."""
    agent: str = ""
    """The name of its preset, if it is a coding agent."""
    is_wrapped: bool = False
    """True if the agent put shell code of its own around `script`."""
    wrapper_files: frozenset[bytes] = field(default=frozenset(), repr=False)
    """The paths that only that code names, such as a shell snapshot. Events on them are the agent's."""
    call_id: str | None = None
    """The id of a tool call that the agent put in its environment."""
    end_seq: int = NEVER
    """The number of the event at which its first process exited. Background jobs can outlive that."""
    ended: float | None = None
    exit_code: int | None = None
    tool_call: "ToolCall | None" = field(default=None, repr=False)
    inferred: bool = False
    """True if only time links it to `tool_call`."""

    @property
    def is_agent(self) -> bool:
        return bool(self.agent)

    @property
    def id(self) -> str:
        """What `--call` and the filter take for a command."""
        return f"cmd-{self.seq}"

    @property
    def text(self) -> str:
        """The command as the model or the script gave it.

        It is the observed one, so that an agent which reports another command does not hide it.
        """
        call, command = self.tool_call, self
        while call and call.command and command.parent and command.parent.tool_call is call:
            command = command.parent
        if call and call.command and command.hides(call.command):
            return call.command
        return command.script or shlex.join(map(decode, command.argv))

    def hides(self, reported: str) -> bool:
        """Whether `reported` may be this command, inside a wrapper that was not recognised or was cut."""
        if self.is_wrapped or not self.script or len(self.script) < _MIN_WRAPPER:
            return False
        if len(self.script) > _NEARLY_CUT:
            return True
        whole, part = without_quoting(self.script), without_quoting(reported)
        return len(whole) >= len(part) + _MIN_WRAPPER and part in whole


@dataclass(eq=False)
class ToolCall:
    """One request of a model to its agent. The request is as the agent reported it; `summary` was observed.

    `id`, `tool`, `input`, `command`, `started`, `ended`, `ok`, `exit_code`, `inferred` and `summary`
    are public.
    """

    id: str
    """The model's own id for the call, or `step-N` for a step that has none."""
    tool: str
    input: Any
    """The tool's arguments, as a JSON value."""
    command: str | None
    """The model's shell command, if the tool is a shell."""
    seq: int
    """The number of the first event after the call began."""
    started: float
    """Seconds since the run began."""
    ended: float | None = None
    """None if no result was reported."""
    end_seq: int = NEVER
    """The number of the first event after the result."""
    ok: bool | None = None
    """Whether the agent reported success."""
    output: str = field(default="", repr=False)
    exit_code: int | None = None
    """That of its last command as observed, or else as reported."""
    inferred: bool = False
    """True if some of its effects were matched by time alone."""
    summary: RunActivity = field(default=RunActivity(), repr=False)
    """What it read, changed, ran and contacted. `CallIndex.summarize` sets it."""
    commands: list[Command] = field(default_factory=list, repr=False)
    paths: tuple[bytes, ...] = ()
    """The absolute paths that the input of a built-in tool names."""
    is_shell: bool = False
    steps: tuple[int, ...] = ()
    """The steps that a harness ran for it, if it was not an agent inside a step that made the call."""
    is_approximate: bool = False
    """True if the agent did not wait for the report, so its events may lie outside `seq` and `end_seq`."""
    command_digest: str | None = field(default=None, repr=False)
    subagent: str | None = None
    """The id of the sub-agent that made the call."""

    @property
    def first_seq(self) -> int:
        """No event of the call comes before this one."""
        return min([self.seq, *(command.seq for command in self.commands[:1])])

    @property
    def subject(self) -> str:
        """What to show beside the tool's name: the command, the paths, or else the input."""
        if self.command or self.paths:
            return self.command or ", ".join(map(decode, self.paths))
        values = list(self.input.values()) if isinstance(self.input, dict) else [self.input]
        if text := next((value for value in values if isinstance(value, str) and value), None):
            return text
        return json.dumps(self.input, ensure_ascii=False) if self.input else ""

    def to_json(self) -> dict[str, Any]:
        """Return this call's entry in `review --json`."""
        names = "id tool input command started ended ok exit_code inferred subagent".split()
        return {name: getattr(self, name) for name in names} | self.summary.to_json()


class EventCause(NamedTuple):
    """The tool call and the command that caused an event. What cannot be told is None."""

    tool_call: ToolCall | None = None
    command: Command | None = None
    """None for the event of a built-in tool, which runs inside the agent's process."""
    inferred: bool = False
    """True if only time links the event to `tool_call`."""

    @property
    def source(self) -> ToolCall | Command | None:
        """What a view groups the event under."""
        return self.tool_call or self.command

    @property
    def command_text(self) -> str | None:
        """A shell call has a command even where the agent carries it out in its own process."""
        if self.command:
            return self.command.text
        return self.tool_call.command if self.tool_call else None

    def to_json(self) -> dict[str, Any]:
        call = self.tool_call
        return {"tool_call": call and call.id, "command": self.command_text, "inferred": self.inferred}
