"""The messages between a run's two processes.

The *observer* lives in the sandbox, follows the candidate and reports facts. The *recorder*, which
is the caller's process, stores them. The observer is never given the record's folder or a key.
"""

from typing import Annotated

from msgspec import Meta, Struct

from tracewake.records import Event
from tracewake.records._chain.entries import Action, Observation, Result
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import HarnessPhase, OutputChunk, ScorerInput, UntracedActivity
from tracewake.records._record.questions import Answer, Question
from tracewake.records._record.run_control import ControlRequest
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._ipc.tree_transfer import TreeMessage

MAX_FILE_BYTES = 64 << 20
"""The size limit for a step's stdin, and for a file that a step reads or writes."""
MAX_READ_BYTES = 128 << 20
"""The highest value that a harness can give to `ReadFile.limit`."""


class StartRun(Struct, frozen=True, kw_only=True, tag="Start"):
    """The first message that an observer receives."""

    spec: RunSpec
    sandbox: SandboxSettings
    environment: dict[bytes, bytes]
    """The variables of every step. A step's own variables override them."""


class TerminalSettings(Struct, frozen=True):
    rows: int
    columns: int
    modes: tuple[int, ...]
    """The flags and speeds of termios."""
    characters: bytes


class ExecCommand(Struct, frozen=True, kw_only=True, tag="Exec"):
    step: int
    argv: tuple[bytes, ...]
    environment: dict[bytes, bytes]
    directory: bytes = b"."
    input: bytes | None = b""
    """None means the caller's own stdin, which the observer has inherited or receives as `StdinData`."""
    input_file: bytes | None = None
    """The path of the file that is the caller's standard input, as the policy would name it."""
    input_is_writable: bool = False
    merge_output: bool = False
    """One pipe, or the terminal, serves as both standard output and standard error."""
    terminal: TerminalSettings | None = None
    timeout: float | None = None
    user: bytes = b""
    """In attached mode, USER[:GROUP] as for `docker exec`. Empty means the container's own user."""


class GradeCommand(ExecCommand, frozen=True, kw_only=True, tag="Grade"):
    """The command of `--grade`: a scoring step whose output is shown as it comes, and is not stored.

    A daemon takes it only once, as the last step, after a step of the agent's.
    """


class ReadFile(Struct, frozen=True, tag=True):
    step: int
    path: bytes
    limit: int = MAX_FILE_BYTES
    user: bytes = b""


class WriteFile(Struct, frozen=True, tag=True):
    step: int
    path: bytes
    data: bytes
    user: bytes = b""


class CopyFiles(Struct, frozen=True, tag=True):
    """Copies files into the sandbox as `docker cp` does: with their modes and times, over what is there."""

    step: int
    path: bytes
    entries: tuple[TreeMessage, ...]
    is_file: bool = False
    """Whether `entries` is one file. It then gets the name `path`, unless that is a directory."""
    user: bytes = b""


class StdinData(Struct, frozen=True, tag="Input"):
    """A chunk of stdin, or EOF if empty. The next chunk may be sent only after `InputTaken`."""

    data: bytes


class TerminalInput(Struct, frozen=True, tag="Keys"):
    data: bytes


class ResizeTerminal(Struct, frozen=True, tag="Resize"):
    rows: int
    columns: int


class ContinueJob(Struct, frozen=True, tag="Wake"):
    """Continue the job that `JobSuspended` reported."""


class CloseOutput(Struct, frozen=True, tag=True):
    """The caller no longer reads this fd, so close it and let the candidate get SIGPIPE."""

    step: int
    descriptor: int


class ViewerRequest(Struct, frozen=True, tag="Control"):
    request: ControlRequest


class AbortRun(Struct, frozen=True, tag="Abort"):
    """Kill the candidate, and make the evidence invalid."""

    reason: str
    keep_contents: bool = True


class FinishRun(Struct, frozen=True, tag="Finish"):
    wait_all: bool


StepCommand = ExecCommand | GradeCommand | ReadFile | WriteFile | CopyFiles
ClientCommand = (
    StepCommand
    | StdinData
    | TerminalInput
    | ResizeTerminal
    | ContinueJob
    | CloseOutput
    | ViewerRequest
    | AbortRun
    | FinishRun
)


class HarnessStep(Struct, frozen=True, tag="Aside"):
    """A step attributed to the harness, not the agent. Its output comes in `StepEnded` and is not stored."""

    phase: HarnessPhase
    command: StepCommand
    scorer_input: ScorerInput | None = None


class StartTurn(Struct, frozen=True, tag=True):
    """The harness's set-up is over, and the agent's turn begins."""

    tools: tuple[bytes, ...]


class CancelStep(Struct, frozen=True, tag="Cancel"):
    """End a step as its timeout would."""

    step: int


HarnessCommand = HarnessStep | StartTurn | CancelStep
"""Never a `ClientCommand`: a daemon's client must not be able to excuse its own steps."""
ObserverCommand = StartRun | Answer | TreeMessage | ClientCommand | HarnessCommand


class SandboxReady(Struct, frozen=True, tag="Ready"):
    """The sandbox is set up, and the first inventory has been sent."""

    note: str | None = None
    """Why that was slow, for the user."""


class ObserverFailed(Struct, frozen=True, tag="Failed"):
    """The observer cannot go on."""

    message: str


class ReportedEntry(Struct, frozen=True):
    """A prompt, a tool call or a result that a coding agent reported."""

    body: Observation | Action | Result
    call_id: str


class RecordBatch(Struct, frozen=True, tag="Batch"):
    """New events, marks and file contents for the recorder to write."""

    contents: list[bytes]
    chunks: list[tuple[StreamName, int, bytes]]
    """For each stream that has grown: the number of new items, and their msgpack array."""
    reports: list[ReportedEntry] = []


class CommandOutput(Struct, frozen=True, tag="Printed"):
    """Output for the caller to show or capture. The record's redacted copy comes in a `RecordBatch`."""

    output: OutputChunk


class CallBlocked(Struct, frozen=True, tag="Blocked"):
    """The events of a syscall that the enforcer has just blocked or refused. They are in the record too."""

    events: Annotated[tuple[Event, ...], Meta(min_length=1)]
    terminal_is_raw: bool
    """A program has put the run's terminal into raw mode, so a line of text would break its screen."""
    is_last: bool


class QuestionWithdrawn(Struct, frozen=True, tag="Withdrawn"):
    """The syscall no longer waits: its process has died, or another answer has covered it."""

    number: int


class JobSuspended(Struct, frozen=True, tag="Suspended"):
    """The job on the terminal has stopped, as after Ctrl-Z."""


class InputTaken(Struct, frozen=True, tag=True):
    """The observer has passed on the last `StdinData`, and can take more."""


class StepEnded(Struct, frozen=True, tag=True):
    step: int
    exit_code: int
    timed_out: bool = False
    failure: str | None = None
    """Why the command never started, or the file was not read or written."""
    errno: int | None = None
    data: bytes = b""
    """What `ReadFile` read."""
    output: tuple[bytes, bytes] = (b"", b"")
    """stdout and stderr of a `HarnessStep`, or what a harness's agent printed past the output limit."""


class RunFinished(Struct, frozen=True, tag="Done"):
    micros: int
    aborted: str | None
    export_error: str | None
    untraced: UntracedActivity | None = None


FinalReply = ObserverFailed | RunFinished
ObserverReply = SandboxReady | JobSuspended | InputTaken | StepEnded | FinalReply
"""The messages that the caller waits for. A run ends with exactly one `FinalReply`."""
ReplyOrOutput = ObserverReply | CommandOutput | CallBlocked
ObserverMessage = ReplyOrOutput | Question | QuestionWithdrawn | RecordBatch | TreeMessage
