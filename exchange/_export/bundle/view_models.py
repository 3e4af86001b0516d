"""View models: all that the pages show, as data. Bundles store them, so their fields are part of the format.

Their text is bounded in length and has hidden characters escaped. A value under a key in `WORDING` is an
explanation, which a later release may reword. Every other value must be recomputed exactly.
"""

import json

import msgspec

from tracewake.exchange._export.source import LayerStatus
from tracewake.exchange._export.study import NamedFact, StudyCondition, TranscriptMessage

WORDING = frozenset({"words", "routine"})


class _ViewModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ReasonRow(_ViewModel, frozen=True):
    text: str
    seq: int | None = None
    details: tuple[str, ...] = ()


class LayerRow(_ViewModel, frozen=True):
    standing: LayerStatus
    seqs: tuple[int, ...] = ()
    """The events that decided the layer's status."""
    words: tuple[ReasonRow, ...] = ()


class EventRow(_ViewModel, frozen=True, kw_only=True, omit_defaults=True):
    seq: int
    micros: int
    pid: int
    program: str
    operation: str
    subject: str
    result: str
    permitted: bool
    deciding: bool = False
    routine: bool = False
    words: tuple[str, ...] = ()


class RequestRow(_ViewModel, frozen=True):
    seq: int
    line: str
    status: int | None
    committed: bool
    body: str


class RunView(_ViewModel, frozen=True, kw_only=True):
    """The part of a case's view that comes from a readable record."""

    run_id: str
    title: str
    started: str
    isolation: str
    observer_reachable: bool
    imported: str | None
    """The format of the log that the record was imported from, or None if Tracewake traced the run."""
    commands: tuple[str, ...]
    steps: int
    unobserved_steps: int
    uncharged_steps: int
    exit_code: int | None
    seal: str
    signer: str | None
    event_count: int
    violating_events: int
    request_count: int
    events: tuple[EventRow, ...]
    requests: tuple[RequestRow, ...]
    output: str
    policy: str
    policy_sha256: str
    words: tuple[ReasonRow, ...]
    """The violations, and the differences between declared and observed effects."""


class CaseView(_ViewModel, frozen=True, kw_only=True):
    number: int
    name: str
    condition: int
    """The index of the case's condition in the study's `conditions`."""
    record: str | None
    outcome: str
    layers: dict[str, LayerRow]
    copy_of: int | None
    """The number of an earlier case with the very same record."""
    run: RunView | None
    facts: tuple[NamedFact, ...]
    transcript: tuple[TranscriptMessage, ...]
    turns: int
    files: tuple[str, ...]


class StudyView(_ViewModel, frozen=True, kw_only=True):
    title: str
    label: str
    shortfall: str
    exporter: str
    cases: int
    conditions: tuple[StudyCondition, ...]
    facts: tuple[NamedFact, ...]
    files: tuple[str, ...]


def stored(view: CaseView | StudyView) -> bytes:
    return (json.dumps(msgspec.to_builtins(view), indent=1, ensure_ascii=False) + "\n").encode()
