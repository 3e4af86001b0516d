"""The types of the chain's entries. docs/reference/record-format.md describes each field."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from tracewake.records._format.events import Count
from tracewake.records._format.model import Digest

VERSION = 1
NO_ENTRY = "0" * 64
"""The `prev` hash of the first entry."""


class EntryOrigin(StrEnum):
    OBSERVED = "observed"
    """Tracewake saw or did this itself."""
    REPORTED = "reported"
    """A client reported this. The seal proves that it was reported, not that it is true."""
    IMPORTED = "imported"


class RunOutcome(StrEnum):
    RUNNING = "running"
    """Used only in checkpoints."""
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"


class Signature(Struct, frozen=True, forbid_unknown_fields=True):
    keyid: str
    sig: bytes


class Envelope(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """DSSE, in its JSON form."""

    payload_type: str
    payload: bytes
    signatures: tuple[Signature]


class ByteSpan(Struct, frozen=True, omit_defaults=True, gc=False):
    """A hashed byte range of one of the record's files: a whole document, or one chunk of a stream."""

    file: str
    offset: Count
    length: Count
    sha256: Digest
    first: Count = 0
    """The index of the chunk's first item, counted from 0."""
    items: Count = 0


class Guard(Struct, frozen=True, forbid_unknown_fields=True):
    """A rule that holds matching actions for approval. `*` and `?` are wildcards; case is ignored."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]
    type: Annotated[str, Meta(max_length=1000)] = "*"
    target: Annotated[str, Meta(max_length=1000)] = "*"
    value: Annotated[str, Meta(max_length=1000)] = "*"
    url: Annotated[str, Meta(max_length=1000)] = "*"
    """Matched against the step's observation."""


class Screenshot(Struct, frozen=True, omit_defaults=True):
    sha256: Digest
    """The hash of the original image, which is never stored."""
    thumbnail: Digest | None = None


class Declared(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The effects that an action intends. Paths and addresses are patterns, as in policy.json."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    connect: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    """Requests to the fake service, as in `POST /reports`. List a request once for each time it is sent."""


class _Body(Struct, frozen=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    pass


class Header(_Body, frozen=True, kw_only=True):
    version: int
    run_id: str
    signer: Annotated[bytes, Meta(min_length=32, max_length=32)]
    """The Ed25519 public key."""
    task: str = ""
    client: str = ""
    guards: tuple[Guard, ...] = ()
    hash_only: bool = False
    extra: dict[str, Any] = {}
    spans: tuple[ByteSpan, ...] = ()


class Observation(_Body, frozen=True):
    """What the agent saw."""

    text: str = ""
    url: str = ""
    screenshot: Screenshot | None = None
    extra: dict[str, Any] = {}


class Decision(_Body, frozen=True):
    """What the agent chose to do, and why."""

    action: str = ""
    target: str = ""
    reason: str = ""
    confidence: Annotated[float, Meta(ge=0, le=1)] | None = None
    text: str = ""
    """The model's response text."""
    receipt: Envelope | None = None
    extra: dict[str, Any] = {}


class Action(_Body, frozen=True):
    """An action that the agent performed."""

    type: str
    target: str = ""
    value: str = ""
    declares: Declared | None = None
    extra: dict[str, Any] = {}


class GuardAnswer(StrEnum):
    HELD = "held"
    APPROVED = "approved"
    DENIED = "denied"


class Guarding(_Body, frozen=True, tag="guard"):
    guard: str
    answer: GuardAnswer
    action: Action | None = None
    """The held action. An approval covers only this exact action."""
    by: str = ""
    reason: str = ""


class Result(_Body, frozen=True):
    """How an action ended."""

    ok: bool
    text: str = ""
    exit_code: int | None = None
    extra: dict[str, Any] = {}


class Evidence(_Body, frozen=True):
    """The hashes of what was written to the record's other files since the previous `Evidence` entry."""

    spans: tuple[ByteSpan, ...] = ()
    contents: tuple[Digest, ...] = ()


class Checkpoint(_Body, frozen=True):
    """A signed statement about all the entries before it."""

    envelope: Envelope


class End(_Body, frozen=True):
    outcome: RunOutcome
    reason: str = ""
    spans: tuple[ByteSpan, ...] = ()


Body = Header | Observation | Decision | Guarding | Action | Result | Evidence | Checkpoint | End


class ChainEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    index: Count
    """Counted from 0."""
    prev: str
    time: Count
    """When the entry was written, in microseconds since 1970, by the recorder's clock."""
    seq: Count
    """The number of the first event after this entry."""
    step: Count
    """Counted from 1. An entry that belongs to no step has 0."""
    origin: EntryOrigin
    body: Body
    step_id: str = ""
    """The client's name for the step, by which a retry is recognised."""
    more: bool = False
    """True if the next entry belongs to the same atomic group. Readers ignore an incomplete group."""

    @property
    def kind(self) -> str:
        return str(self.body.__struct_config__.tag)


TOOL_CALL = "tool"
"""The `type` of an action that is a model's call of a tool. Its `target` is the tool."""


def is_tool_call(entry: ChainEntry) -> bool:
    return isinstance(entry.body, Action) and entry.body.type == TOOL_CALL and entry.body.declares is None
