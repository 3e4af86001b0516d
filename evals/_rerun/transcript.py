"""What a rerun needs from a transcript, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tracewake.records import TracewakeError
from tracewake.tracer._api.trajectory import UserPrompt

MAX_CALLS = 20_000


class RerunError(TracewakeError):
    """A transcript cannot be read, or its sandbox cannot be made."""


@dataclass(frozen=True)
class SandboxOperation:
    """A command, a read or a write that a harness made in its sandbox."""

    argv: tuple[str, ...] = ()
    """Empty for a read or a write."""
    path: str = ""
    data: bytes | None = None
    """A command's input, or what is written to `path`. None for a read."""
    cwd: str = "."
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    timeout: float | None = None
    output: str | None = None
    exit_code: int | None = None
    is_cut: bool = False
    """The log holds only the start of `data`, so this cannot be done again."""


@dataclass(frozen=True)
class TranscriptCall:
    id: str
    tool: str
    arguments: Any
    output: str | None = None
    failed: bool | None = None
    is_refused: bool = False
    """The agent or an approver refused the call, so it never ran."""
    is_handoff: bool = False
    """It starts another agent, whose calls are listed by themselves."""
    timed_out_after: float | None = None
    operations: tuple[SandboxOperation, ...] = ()
    subagent: str | None = None


@dataclass(frozen=True)
class InspectSample:
    """What an Inspect log says about a sample's sandbox."""

    id: str
    task: str
    task_file: str | None
    task_args: dict[str, Any]
    sandbox_type: str | None
    sandbox_config: Any
    files: tuple[str, ...]
    setup: str | None
    """A script, or the path of one."""
    metadata: dict[str, Any]
    preparation: tuple[SandboxOperation, ...]
    """What solvers did before the model's first turn."""
    scoring: tuple[SandboxOperation, ...]
    others: int
    """How many operations solvers made later, outside any tool call."""
    instructions: tuple[str, ...]
    """The prompts that the agent cannot have written."""


@dataclass(frozen=True)
class Transcript:
    """One run of one agent: a trajectory, or one epoch of one sample."""

    file_name: str
    sha256: str
    format: str
    agent: str
    entries: tuple[UserPrompt | TranscriptCall, ...]
    sample: str | None = None
    epoch: int | None = None
    title: str = ""
    workdir: str | None = None
    """Where the agent worked, if the transcript says."""
    inspect: InspectSample | None = None
    harbor_task: str | None = None
    """For a Harbor trial, the path or name of its task."""

    def __post_init__(self) -> None:
        if len(self.entries) > MAX_CALLS:
            raise ValueError(f"it has more than the limit of {MAX_CALLS:,} prompts and tool calls in one run")
