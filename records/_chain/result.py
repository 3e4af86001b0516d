"""The result of verifying a record's seal."""

from dataclasses import dataclass
from enum import StrEnum

from tracewake.records._chain.entries import RunOutcome


class Integrity(StrEnum):
    INTACT = "intact"
    ALTERED = "altered"
    UNFINISHED = "unfinished"
    """Everything signed is intact, but the run was interrupted or is still going."""


@dataclass(frozen=True)
class Alteration:
    """One difference between a record and what was signed, with its location."""

    part: str
    """An entry's kind, `link`, `signature`, `statement`, `chain`, `attachments`, or a file's name."""
    problem: str
    entry: int | None = None
    steps: tuple[int, ...] = ()
    events: tuple[int, int] | None = None
    """The first and last event number of the altered chunk."""
    digest: str | None = None
    """The hash of the altered attachment."""

    def __str__(self) -> str:
        places = []
        if self.entry is not None:
            places.append(f"entry {self.entry}")
        if self.steps:
            places.append(f"step{'s' * (len(self.steps) > 1)} {', '.join(map(str, self.steps))}")
        if self.events:
            first, last = self.events
            places.append(f"event {first}" if first == last else f"events {first} to {last}")
        return f"{self.problem} ({'; '.join(places)})" if places else self.problem


@dataclass(frozen=True, kw_only=True)
class Seal:
    faults: tuple[Alteration, ...]
    signer: bytes | None
    """The public key in the chain's header. `keys.trust_in` decides whether it is trusted."""
    outcome: RunOutcome | None
    """The outcome in the closing statement, or None if there is no valid one."""
    reason: str
    entries: int
    signed_entries: int
    """The number of leading entries that a valid signature covers."""
    signed_events: int
    head: str
    root: str
    attachments: int
    detached: int
    """The number of attachments that are missing from this copy of the record."""
    has_claims: bool
    """True if some steps were reported by a client or imported, and so were not observed."""
    strays: tuple[str, ...] = ()
    """Files such as `.DS_Store`, which are not sealed and which nothing reads."""

    @property
    def integrity(self) -> Integrity:
        if self.faults:
            return Integrity.ALTERED
        return Integrity.UNFINISHED if self.outcome in (None, RunOutcome.INTERRUPTED) else Integrity.INTACT

    @property
    def shortfall(self) -> str:
        """Explain why the integrity is `UNFINISHED`."""
        if self.outcome is RunOutcome.INTERRUPTED:
            return f"the run was sealed as interrupted{': ' * bool(self.reason)}{self.reason}"
        if not self.signed_entries:
            return "the record has no closing seal, and no checkpoint"
        events = f" and event {self.signed_events:,}" if self.signed_events else ""
        return f"the record has no closing seal; it is proven up to entry {self.signed_entries - 1:,}{events}"
