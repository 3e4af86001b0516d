"""Everything that a record holds besides its events. docs/reference/record-format.md describes the files."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from tracewake.records._format.events import Count

FORMAT = "tracewake-record"
VERSION = 1
RULES_VERSION = 2
"""Raise this when the same events and policy would get another verdict. See `RecordHeader.rules`."""
MAX_LINKS = 1000
MAX_WARNINGS = 100

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
"""SHA-256 in hexadecimal."""


class DetailLevel(StrEnum):
    ACCESS = "access"
    IO = "io"
    ALL = "all"

    def includes(self, other: "DetailLevel") -> bool:
        order = list(DetailLevel)
        return order.index(self) >= order.index(other)


class ContainerInfo(Struct, frozen=True, kw_only=True):
    image: str
    """The ID of the image that ran: the base with the observer on top."""
    base: str
    """As it was asked for."""
    base_digest: str
    """Its registry's digest, or for an image that was built or imported locally, its ID."""
    engine: str
    configuration: dict[str, Any]
    """What the engine reported of the running container."""


class IsolationInfo(Struct, frozen=True, kw_only=True):
    mode: str
    user_namespace: bool = False
    observer_reachable: bool = False
    """Whether the candidate could have reached the observer's files or key."""
    mounts: tuple[str, ...] = ()
    """What the user brought in with --mount-ro. The policy decides whether it may be read."""
    toolchains: tuple[str, ...] = ()
    """Interpreters that the observer mounted by itself. They count as part of the runtime."""
    variables: tuple[str, ...] = ()
    """The names given to --env. Their values may be secrets, and are not kept."""
    container: ContainerInfo | None = None
    client: int | None = None
    """If a daemon made the record, the UID of the user who asked for the run."""


class ObserverEnvironment(Struct, frozen=True, kw_only=True):
    kernel: str = ""
    machine: str = ""
    versions: dict[str, str] = {}
    observer_source: dict[str, str] = {}
    """The SHA-256 of each source file of the observer."""
    source_archive: Digest | None = None
    """A tar file of those sources, among the record's contents."""


class RunLimits(Struct, frozen=True, kw_only=True):
    """Going past one of these ends the run as invalid evidence."""

    seconds: float = 3600
    output_bytes: int = 256 << 20
    record_bytes: int = 4 << 30
    processes: int | None = None
    """Threads count too. None here and below means that there was no such limit."""
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    """For each folder that the candidate can write."""


class ImportInfo(Struct, frozen=True, kw_only=True):
    """Tracewake did not see the run: its events are another tool's word."""

    format: str
    sources: dict[str, Digest]
    """Each file that was read, as it was stored. The files are not kept: a log quotes what was read."""
    names_as_spelt: bool = False
    """The log does not say which file each open reached."""
    inventoried: bool = False
    """The inventories cover the workspace. If not, they are empty and say nothing."""
    service_port: int | None = None
    """Of the service whose journal came with the log."""


class RecordHeader(Struct, frozen=True, kw_only=True):
    """What is known before the run starts. Text is decoded as in `_text.decode`."""

    format: str = FORMAT
    version: int = VERSION
    run_id: str
    started: str
    """UTC, in ISO 8601."""
    title: str = ""
    workspace: str = "/workspace"
    home: str = "/tmp"
    detail: DetailLevel = DetailLevel.IO
    hash_only: bool = False
    """The record holds no file content and no output."""
    isolation: IsolationInfo
    limits: RunLimits = RunLimits()
    environment: ObserverEnvironment = ObserverEnvironment()
    imported: ImportInfo | None = None
    rules: int = 1
    """The version of the built-in rules that judge this record, so that its verdict never changes."""
    default_policy: bool = False
    links: Annotated[tuple[tuple[str, str], ...], Meta(max_length=MAX_LINKS)] = ()
    """Each symlink that a forbidding rule names or passes through, and the real path that it led to."""
    warnings: tuple[tuple[str, str], ...] = ()
    """Each key of the policy that was warned of before the run, and the warning."""


class RecordEnd(Struct, frozen=True, kw_only=True):
    """Written last. A record without it was interrupted, or is still growing."""

    counts: dict[str, Count]
    """How many items each stream holds."""


class HarnessPhase(StrEnum):
    """Why an evaluation's harness took a step of its own, which is not charged to the agent."""

    SET_UP = "set-up"
    TOOLING = "tooling"
    """Installing or checking the harness's tools."""
    SCORING = "scoring"


class MarkKind(StrEnum):
    STEP_STARTED = "step_started"
    STEP_ENDED = "step_ended"
    TURN_STARTED = "turn_started"
    """The set-up is over, and the agent has the sandbox."""
    STOCK_TAKEN = "stock_taken"
    """The versions with this mark's `seq` are a whole inventory, from just before a scorer's steps."""
    LEFTOVERS_KILLED = "leftovers_killed"
    PAUSED = "paused"
    HELD = "held"
    """Paused by --hold-on-violation."""
    ADVANCED = "advanced"
    CONTINUED = "continued"
    KILLED = "killed"
    FINISHED = "finished"
    """Every process is gone and the last inventory is whole."""


class CodeUse(StrEnum):
    """What a scorer's step does with the agent's code."""

    STORED = "stored"
    """It does not run it, but the files that it writes may hold it."""
    PASSED = "passed"
    """The programs that it starts may run it. The shell that reads the scorer's command line does not."""
    RUN = "run"


MODEL_TEXT = 0
"""As the source of a text: the model said it."""


class ScorerInput(Struct, frozen=True, omit_defaults=True):
    """What the harness knows of the agent's code in a scorer's command, or in a file that it writes."""

    texts: tuple[tuple[Count, CodeUse], ...] = ()
    """Each with its source: `MODEL_TEXT`, or the step that printed or read it."""
    files: CodeUse | None = None
    """Set if the command runs what it reads from files, as in `cat FILE | python`."""


class Mark(Struct, frozen=True, omit_defaults=True):
    """Something that the observer or a reviewer did."""

    seq: Count
    """It happened just before this event."""
    micros: Count
    kind: MarkKind
    step: Count = 0
    argv: tuple[bytes, ...] = ()
    exit_code: int | None = None
    """As a shell reports it: 128 plus the number of a fatal signal."""
    pids: tuple[int, ...] = ()
    builtin: bool = False
    """The step ran no program: `argv` is `read_file` or `write_file`, and a path."""
    duty: HarnessPhase | None = None
    """Of a step that is not the agent's."""
    tools: tuple[bytes, ...] = ()
    """With `turn_started`: the folders of the harness's tools, which count as part of the runtime.

    The mark comes again when the harness starts a service, with that service's files and addresses too."""
    scorer_input: ScorerInput | None = None
    output_cut: bool = False
    """With `step_ended`: some of the step's output was past the limit, and is not stored."""


class OutputChunk(Struct, frozen=True, array_like=True):
    """A piece of what the candidate printed. It is shown, and never counts as evidence."""

    seq: Count
    """It was read just before this event."""
    step: Count
    descriptor: int
    """1 or 2. All that goes through a terminal is 1."""
    data: bytes


class RequestCompleteness(StrEnum):
    WHOLE = "whole"
    PARTIAL = "partial"
    """The head was parsed, but the body never arrived in full."""
    UNPARSED = "unparsed"


class JournalEntry(Struct, frozen=True, kw_only=True):
    """One request to the fake service, or one connection that gave no whole request."""

    seq: Count
    """Its `service_request` event."""
    connection: Count
    reception: RequestCompleteness
    method: str = ""
    target: bytes = b""
    headers: tuple[tuple[bytes, bytes], ...] = ()
    body: bytes = b""
    """For an unparsed connection, the bytes that arrived."""
    status: int | None = None
    committed: bool = False
    problem: str = ""


class FileKind(StrEnum):
    FILE = "file"
    DIRECTORY = "directory"
    SYMLINK = "symlink"
    SPECIAL = "special"


class ContentStatus(StrEnum):
    """Whether a file's content is in the record, or why only its hash is."""

    KEPT = "kept"
    FORBIDDEN = "forbidden"
    TOO_LARGE = "too_large"
    OVER_BUDGET = "over_budget"
    UNREAD = "unread"
    HASH_ONLY = "hash_only"
    SECRET = "secret"
    DETACHED = "detached"
    """Never stored: what a reader reports for content that was kept but is not with this copy."""

    @property
    def explanation(self) -> str:
        return {
            ContentStatus.KEPT: "it is kept",
            ContentStatus.FORBIDDEN: "it was there before the run and the policy forbids reading it",
            ContentStatus.TOO_LARGE: "it is over the size limit for one file",
            ContentStatus.OVER_BUDGET: "the record's room for contents was used up",
            ContentStatus.UNREAD: "a run in place reads only what the command changes, git's objects aside",
            ContentStatus.HASH_ONLY: "the run was made with --hash-only",
            ContentStatus.SECRET: "it is or holds a secret, or could hide one",
            ContentStatus.DETACHED: "this copy of the record came without it",
        }[self]


class FileState(Struct, frozen=True, omit_defaults=True, gc=False):
    """One name in the file system at one moment."""

    path: bytes
    kind: FileKind
    mode: Count = 0
    size: Count = 0
    digest: Digest | None = None
    """None for anything but a file, and for a file that is too large to hash or was not read."""
    keeping: ContentStatus = ContentStatus.KEPT
    link: bytes | None = None
    """What a symlink says."""
    inode: Count | None = None
    """Set when the file has several names, which share it."""
    modified: Count | None = None
    """In a run in place, the time of its last change in nanoseconds, which stands in for a missing digest."""
    redacted: Digest | None = None
    """For a file that holds a secret, the digest of the copy that was kept without it."""

    def equals(self, other: "FileState") -> bool:
        """In content, as far as the record can tell."""
        if self.digest and other.digest:
            return self.digest == other.digest
        return self.modified is not None and (self.size, self.modified) == (other.size, other.modified)


class FileVersion(Struct, frozen=True, array_like=True, gc=False):
    """A file as it was just before event `seq`."""

    seq: Count
    file: FileState
