"""What an agent can report, and the interface of the modules that understand one agent each."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from msgspec import Struct, field

from tracewake.policy._config.launchers import LaunchedProgram

MAX_MESSAGE_BYTES = 32 << 20
"""A longer payload of a hook, or line of a transcript, is ignored."""
HOOK_COMMAND = ": tracewake-hook; cat >/dev/null"
"""The shell command of our hooks. The observer never lets it run, and it is harmless if it does run."""


class UserPrompt(Struct, frozen=True):
    text: str


class CallStart(Struct, frozen=True):
    id: str
    tool: str
    input: Any
    cwd: str | None = None
    agent_id: str | None = None
    """The sub-agent that made the call."""
    is_repeat: bool = False
    """Ignore this if a call with the same id has been seen. Otherwise a model may use an id again."""


class CallEnd(Struct, frozen=True):
    id: str
    ok: bool
    output: Any
    exit_code: int | None = None


AgentReport = UserPrompt | CallStart | CallEnd


class LaunchChanges(Struct, frozen=True):
    """What to add to an agent's command, so that it runs our hooks."""

    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """The contents of files that the agent will read, by their absolute paths."""


class AgentAdapter:
    """Understands one agent. There is one instance for its hooks, and one for each of its transcripts."""

    shell_tools: ClassVar[Mapping[str, str]]
    """For each tool that runs a shell command, the key of its input that holds the command."""
    call_variable: ClassVar[bytes | None] = None
    """The environment variable in which a command gets the id of its tool call."""
    transcript: ClassVar[re.Pattern[bytes] | None] = None
    """Matches the end of the path of a transcript in JSON Lines."""
    is_approximate: ClassVar[bool] = False
    """True if the agent does not wait until a call is reported before it runs the tool."""

    def __init__(self, started: float) -> None:
        self.started = started
        """When the run began, in seconds since 1970. Older messages belong to a session that was resumed."""

    def launch_changes(
        self, program: LaunchedProgram | None, environment: Mapping[str, str], folder: str
    ) -> LaunchChanges:
        """`program` is None if the command starts the agent indirectly. New files must be in `folder`."""
        return LaunchChanges()

    def reply(self, message: Any, text: str) -> str | None:
        """Return what this hook must print for the model to get `text`, or None if it cannot do that."""
        return None

    def parse(self, message: Any) -> Iterable[AgentReport]:
        """Parse a hook's payload or a transcript's line. May raise anything if that is malformed."""
        raise NotImplementedError
