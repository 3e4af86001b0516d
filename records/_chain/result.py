"""What the verifier found."""

from dataclasses import dataclass
from enum import StrEnum

from tracewake.records._chain.entries import RunOutcome


class Integrity(StrEnum):
    INTACT = "intact"
    ALTERED = "altered"
    UNFINISHED = "unfinished"
    """Nothing is wrong with what was signed, but the run was not seen to its end."""


@dataclass(frozen=True)
class Alteration:
    """One alteration, and where it is."""

    part: str
    """An entry's kind, `link`, `signature`, `statement`, `chain`, `attachments`, or a file's name."""
    problem: str
    entry: int | None = None
    steps: tuple[int, ...] = ()
    events: tuple[int, int] | None = None
    """The first and the last of the events among which it lies."""
    digest: str | None = None
    """Of the altered attachment."""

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
    """The public key that the chain names. Whether to trust it is another question."""
    outcome: RunOutcome | None
    """From the closing statement, if there is a genuine one."""
    reason: str
    entries: int
    signed_entries: int
    """How many, from the first, a genuine signature covers."""
    signed_events: int
    head: str
    root: str
    attachments: int
    detached: int
    """How many of the attachments did not come with this copy."""
    has_claims: bool
    """Some steps are a client's word."""
    strays: tuple[str, ...] = ()
    """Files such as `.DS_Store`, which are not sealed and which nothing reads."""

    @property
    def integrity(self) -> Integrity:
        if self.faults:
            return Integrity.ALTERED
        return Integrity.UNFINISHED if self.outcome in (None, RunOutcome.INTERRUPTED) else Integrity.INTACT

    @property
    def shortfall(self) -> str:
        """Why an unfinished record is so."""
        if self.outcome is RunOutcome.INTERRUPTED:
            return f"the run was sealed as interrupted{': ' * bool(self.reason)}{self.reason}"
        if not self.signed_entries:
            return "the record has no closing seal, and no checkpoint"
        events = f" and event {self.signed_events:,}" if self.signed_events else ""
        return f"the record has no closing seal; it is proven up to entry {self.signed_entries - 1:,}{events}"
