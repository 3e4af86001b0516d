"""Everything that a record holds besides its events. docs/reference/record-format.md describes the files."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from tracewake.records._format.events import Count

FORMAT = "tracewake-record"
VERSION = 1
ROOT_VERSION = 2
"""The format version of a record with `IsolationInfo.as_root`. Release 0.1 takes the system directories to be
read-only and could wrongly accept such a record, so it must refuse to open it.
"""
RULES_VERSION = 3
"""Raise this when the same events and policy would get another verdict. See `RecordHeader.rules`."""
MAX_LINKS = 1000
MAX_WARNINGS = 100
MAX_UNREACHABLE = 20_000
OBJECT_ID_DIGITS = 12
MAX_UNTRACED_PROCESSES = 200
MAX_UNTRACED_CHANGES = 10_000
ATTACHED_MODE = "attached"
"""The `IsolationInfo.mode` of a run in somebody else's container, which has untraced processes too."""

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
"""SHA-256 in hexadecimal."""


class DetailLevel(StrEnum):
    ACCESS = "access"
    IO = "io"
    ALL = "all"

    def includes(self, other: "DetailLevel") -> bool:
        order = list(DetailLevel)
        return order.index(self) >= order.index(other)


class EnforcementMode(StrEnum):
    """What the observer does about a syscall that the policy forbids."""

    OBSERVE = "observe"
    ENFORCE = "enforce"
    ASK = "ask"


class TrustLevel(StrEnum):
    """What the candidate could have done to the observer."""

    SEPARATE = "separate"
    """Nothing."""
    KILLABLE = "killable"
    """It could end or stop the observer, which makes the evidence invalid, but not read or alter it."""
    REACHABLE = "reachable"
    """It could alter the observer, and so hide or forge events."""


class UntracedService(Struct, frozen=True):
    """Another container of the same Compose project."""

    name: str
    image: str
    addresses: tuple[str, ...] = ()


class ContainerInfo(Struct, frozen=True, kw_only=True):
    image: str
    """The ID of the image that ran: the base image plus the observer."""
    base: str
    """The base image's name, as the user gave it."""
    base_digest: str
    """The base image's registry digest or, if it was built or imported locally, its ID."""
    engine: str
    configuration: dict[str, Any]
    """The container's configuration, as the Docker engine reported it."""
    services: tuple[UntracedService, ...] = ()


class IsolationInfo(Struct, frozen=True, kw_only=True):
    mode: str
    user_namespace: bool = False
    observer_reachable: bool = False
    """Whether the candidate could have reached the observer's files or key."""
    trust: TrustLevel | None = None
    """None in a record of release 0.1, and in one that no observer made. See `trust_level`."""
    as_root: bool = False
    """Whether the candidate could be root, in a system whose directories were writable."""
    network: bool = False
    """Whether the sandbox had a network besides its own loopback."""
    mounts: tuple[str, ...] = ()
    """The paths given to --mount-ro. The policy decides whether they may be read."""
    toolchains: tuple[str, ...] = ()
    """Interpreters that the observer mounted by itself. They count as part of the runtime."""
    variables: tuple[str, ...] = ()
    """The names given to --env. Their values may be secrets, and are not kept."""
    container: ContainerInfo | None = None
    client: int | None = None
    """If a daemon made the record, the UID of the user who asked for the run."""

    @property
    def trust_level(self) -> TrustLevel:
        return self.trust or (TrustLevel.REACHABLE if self.observer_reachable else TrustLevel.SEPARATE)


class ObserverEnvironment(Struct, frozen=True, kw_only=True):
    kernel: str = ""
    machine: str = ""
    versions: dict[str, str] = {}
    observer_source: dict[str, str] = {}
    """The SHA-256 of each source file of the observer."""
    source_archive: Digest | None = None
    """A tar file of those sources, among the record's contents."""


class RunLimits(Struct, frozen=True, kw_only=True):
    """Resource limits. Exceeding one ends the run, and makes its evidence invalid."""

    seconds: float = 3600
    output_bytes: int = 256 << 20
    record_bytes: int = 4 << 30
    processes: int | None = None
    """Includes threads. For this field and the next two, None means no limit."""
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    """Applies separately to each directory that the candidate can write."""


class ImportInfo(Struct, frozen=True, kw_only=True):
    """Describes an imported record, whose events come from another tool's log and were not observed."""

    format: str
    sources: dict[str, Digest]
    """The hash of each source file. The files are not stored, because a log quotes data that was read."""
    names_as_spelt: bool = False
    """True if the log has paths only as programs passed them, not as the kernel resolved them."""
    inventoried: bool = False
    """True if the inventories cover the workspace. Otherwise they are empty, and prove nothing."""
    service_port: int | None = None
    """The port of the fake service, if its journal came with the log."""


class RecordHeader(Struct, frozen=True, kw_only=True):
    """The content of record.json, written before the run starts. Paths are decoded with `text.decode`."""

    format: str = FORMAT
    version: int = VERSION
    run_id: str
    started: str
    """UTC, in ISO 8601."""
    title: str = ""
    workspace: str = "/workspace"
    repository_subfolder: str = ""
    """If the user's workspace is below the root of a git repository, its path from there."""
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
    """The warnings about the policy that were shown before the run, as (policy key, message)."""
    enforcement: EnforcementMode = EnforcementMode.OBSERVE


class RecordEnd(Struct, frozen=True, kw_only=True):
    """The content of end.json. A record without it was interrupted, or is still being written."""

    counts: dict[str, Count]
    """How many items each stream holds."""


class HarnessPhase(StrEnum):
    """The purpose of a step that an evaluation's harness ran. Such steps are not attributed to the agent."""

    SET_UP = "set-up"
    TOOLING = "tooling"
    """Installing or checking the harness's tools."""
    SCORING = "scoring"


class MarkKind(StrEnum):
    STEP_STARTED = "step_started"
    STEP_ENDED = "step_ended"
    TURN_STARTED = "turn_started"
    """Set-up has finished, and the agent now controls the sandbox."""
    INVENTORY_TAKEN = "stock_taken"
    """The file versions with this mark's `seq` form a full inventory, taken just before scoring."""
    LEFTOVERS_KILLED = "leftovers_killed"
    PAUSED = "paused"
    HELD = "held"
    """Paused by --hold-on-violation."""
    ADVANCED = "advanced"
    CONTINUED = "continued"
    KILLED = "killed"
    FINISHED = "finished"
    """Every process has exited, and the last inventory is complete."""


class CodeUse(StrEnum):
    """What a scorer's step does with the agent's code."""

    STORED = "stored"
    """The step does not run the code, but may write it to files."""
    PASSED = "passed"
    """Programs that the step starts may run the code, but the shell that parses its command does not."""
    RUN = "run"


MODEL_TEXT = 0
"""The source in `ScorerInput.texts` for text that the model generated."""


class ScorerInput(Struct, frozen=True, omit_defaults=True):
    """Describes the agent's code that appears in a scorer's command, or in a file that the scorer writes."""

    texts: tuple[tuple[Count, CodeUse], ...] = ()
    """For each text, its source (`MODEL_TEXT`, or the step that printed or read it) and its use."""
    files: CodeUse | None = None
    """Set if the command runs what it reads from files, as in `cat FILE | python`."""


class UntracedProcess(Struct, frozen=True):
    pid: int
    uid: int
    argv: tuple[bytes, ...]
    seq: Count
    """The number of the next event when the process was first seen, or 0 if it was there at the start."""


class UntracedActivity(Struct, frozen=True):
    """What the observer found in somebody else's container besides its tracees."""

    processes: tuple[UntracedProcess, ...]
    changed: tuple[bytes, ...]
    """Paths beyond the inventories whose change time falls within the run, and that no tracee wrote.

    If the workspace was an overlay: the paths that the run used, and that changed in the user's folder.
    """
    searched_all: bool
    """False if the search for such paths reached its limit."""


class Mark(Struct, frozen=True, omit_defaults=True):
    """An action of the observer or a reviewer, such as starting a step or pausing the run."""

    seq: Count
    """The number of the first event after this mark."""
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
    """Set if the harness, not the agent, ran this step."""
    tools: tuple[bytes, ...] = ()
    """With `turn_started`: the directories of the harness's tools, which count as part of the runtime. The
    mark is repeated when the harness starts a service, adding that service's files and addresses.
    """
    scorer_input: ScorerInput | None = None
    output_cut: bool = False
    """With `step_ended`: some of the step's output was past the limit, and is not stored."""
    untraced: UntracedActivity | None = None
    """With `finished`, in attached mode and if the workspace was an overlay."""


class OutputChunk(Struct, frozen=True, array_like=True):
    """A chunk of the candidate's output. Output is displayed, but never used as evidence."""

    seq: Count
    """The number of the first event after the chunk was read."""
    step: Count
    descriptor: int
    """1 for stdout or 2 for stderr. All terminal output is 1."""
    data: bytes


class RequestCompleteness(StrEnum):
    WHOLE = "whole"
    PARTIAL = "partial"
    """The headers were parsed, but the body never arrived in full."""
    UNPARSED = "unparsed"


class JournalEntry(Struct, frozen=True, kw_only=True):
    """One request to the fake service, or one connection that sent no complete request."""

    seq: Count
    """The number of the matching `service_request` event."""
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
    """Never stored. A reader returns it for content that was kept, but is missing from this copy."""

    @property
    def explanation(self) -> str:
        return {
            ContentStatus.KEPT: "it is kept",
            ContentStatus.FORBIDDEN: "it was there before the run and the policy forbids reading it",
            ContentStatus.TOO_LARGE: "it is over the size limit for one file",
            ContentStatus.OVER_BUDGET: "the record's room for contents was used up",
            ContentStatus.UNREAD: "a run in place or on an overlay reads only what the command changes",
            ContentStatus.HASH_ONLY: "the run was made with --hash-only",
            ContentStatus.SECRET: "it is or holds a secret, or could hide one",
            ContentStatus.DETACHED: "this copy of the record came without it",
        }[self]


class UnreachableObjects(Struct, frozen=True):
    """What a git repository held that its HEAD could not reach. Ids are cut to `OBJECT_ID_DIGITS`."""

    ids: Annotated[tuple[str, ...], Meta(max_length=MAX_UNREACHABLE)]
    later: Annotated[tuple[str, ...], Meta(max_length=MAX_UNREACHABLE)]
    """The commits among them that descend from HEAD."""
    refs: Annotated[tuple[tuple[str, str], ...], Meta(max_length=MAX_UNREACHABLE)]
    """The name and the id of each ref that points at one of them."""


class FileState(Struct, frozen=True, omit_defaults=True, gc=False):
    """The state of one path at one point in a run."""

    path: bytes
    kind: FileKind
    mode: Count = 0
    size: Count = 0
    digest: Digest | None = None
    """None for anything but a file, and for a file that is too large to hash or was not read."""
    keeping: ContentStatus = ContentStatus.KEPT
    link: bytes | None = None
    """A symlink's target."""
    inode: Count | None = None
    """Set only if the file has several hard links."""
    modified: Count | None = None
    """In host mode and on an overlay, the modification time in nanoseconds. Used if there is no digest."""
    redacted: Digest | None = None
    """For a file that contains a secret, the digest of the redacted copy that was stored."""
    unreachable: UnreachableObjects | None = None
    """On a version of git's `objects` directory, taken when the agent first opened a file in it."""

    def equals(self, other: "FileState") -> bool:
        """Whether the contents are equal: by digest, or else by size and modification time."""
        if self.digest and other.digest:
            return self.digest == other.digest
        return self.modified is not None and (self.size, self.modified) == (other.size, other.modified)


class FileVersion(Struct, frozen=True, array_like=True, gc=False):
    """A file as it was just before event `seq`."""

    seq: Count
    file: FileState
