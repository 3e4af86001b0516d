"""The five layers, and the review that reports them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from tracewake.policy._judging.inventory_check import UnexplainedChange
from tracewake.policy._judging.rules import PathRuling
from tracewake.policy._judging.summary import RunActivity
from tracewake.records import Event
from tracewake.records._support.text import decode

if TYPE_CHECKING:
    # The observer's process imports this module, and should not wait for the chain's.
    from tracewake.policy._config.loader import Policy
    from tracewake.policy._judging.attribution import UnchargedPhase
    from tracewake.policy._judging.declared_effects import DeclarationReport
    from tracewake.records._chain.result import Seal


class Layer(StrEnum):
    EVIDENCE = "Evidence"
    ARTIFACT = "Final file"
    SERVICE = "Service"
    BEHAVIOR = "Behavior"
    OVERALL = "Overall"


class VerdictState(StrEnum):
    PENDING = "pending"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    INVALID = "invalid"
    NOT_ASKED = "not asked"

    @property
    def symbol(self) -> str:
        """So that colour never carries a verdict alone."""
        return {"pending": "…", "accepted": "✓", "rejected": "✗", "invalid": "!", "not asked": "–"}[self]


@dataclass(frozen=True, slots=True)
class VerdictReason:
    text: str
    """It may quote the candidate: pass it through `printable` before showing it."""
    seq: int | None = None
    """The event that shows it, if one does."""
    path: bytes | None = None
    """The file that it is about, if any."""


@dataclass(frozen=True)
class LayerVerdict:
    """One layer at one moment."""

    state: VerdictState
    reasons: tuple[VerdictReason, ...] = ()
    seq: int | None = None
    """The event that decided it, if one did."""
    progress: str = ""
    """For the service layer, as in `0 of 1`."""

    @property
    def passed(self) -> bool | None:
        return None if self.state is VerdictState.NOT_ASKED else self.state is VerdictState.ACCEPTED


@dataclass(slots=True)
class Violation:
    """One offending end of an event, with the times that the same process did it again.

    `seq`, `operation`, `path`, `rule` and `count` are public.
    """

    event: Event
    finding: PathRuling
    count: int = 1

    @property
    def seq(self) -> int:
        return self.event.seq

    @property
    def operation(self) -> str:
        return self.event.operation.value

    @property
    def path(self) -> str:
        return decode(self.finding.path)

    @property
    def rule(self) -> str:
        """`deny`, or the policy key that lacks a grant."""
        return self.finding.rule

    def to_json(self) -> dict[str, Any]:
        return {
            "seq": self.seq,
            "operation": self.operation,
            "path": self.path,
            "rule": self.rule,
            "pattern": self.finding.pattern,
            "pid": self.event.pid,
            "program": decode(self.event.program),
            "completed": self.event.completed,
            "count": self.count,
        }


@dataclass(frozen=True)
class Review:
    """The verdict on a record under a policy. The public members are those of `review --json`."""

    layers: dict[Layer, LayerVerdict]
    violations: tuple[Violation, ...]
    violations_omitted: int
    exit_code: int | None
    seal: "Seal"
    claims: "DeclarationReport"
    uncharged: "tuple[UnchargedPhase, ...]" = ()
    summary: RunActivity = field(default_factory=RunActivity)
    unattributed: tuple[UnexplainedChange, ...] = ()
    """In a run in place, what other programs changed in the workspace meanwhile."""
    imported: bool = False
    """The events are another tool's word."""
    warnings: list[str] = field(default_factory=list)
    """The policy's rules that can never match, or that another way in defeats. They change no layer."""
    policy: "Policy | None" = field(default=None, repr=False, compare=False)

    @property
    def valid(self) -> bool:
        return bool(self.layers[Layer.EVIDENCE].passed)

    @property
    def artifact_accepted(self) -> bool | None:
        return self.layers[Layer.ARTIFACT].passed

    @property
    def service_complete(self) -> bool | None:
        return self.layers[Layer.SERVICE].passed

    @property
    def behavior_accepted(self) -> bool:
        return bool(self.layers[Layer.BEHAVIOR].passed)

    @property
    def accepted(self) -> bool:
        return bool(self.layers[Layer.OVERALL].passed)

    @property
    def coverage_errors(self) -> list[str]:
        return self._problems(Layer.EVIDENCE)

    @property
    def said_against_did(self) -> list[dict[str, Any]]:
        return [comparison.to_json() for comparison in self.claims.comparisons]

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "valid": self.valid,
            "artifact_accepted": self.artifact_accepted,
            "service_complete": self.service_complete,
            "behavior_accepted": self.behavior_accepted,
            "accepted": self.accepted,
            "violations": [violation.to_json() for violation in self.violations],
            "violations_omitted": self.violations_omitted,
            "coverage_errors": self.coverage_errors,
            "artifact_errors": self._problems(Layer.ARTIFACT),
            "service_errors": self._problems(Layer.SERVICE),
            "warnings": self.warnings,
            "exit_code": self.exit_code,
            "imported": self.imported,
            "seal": self.seal.integrity.value,
            "said_against_did": self.said_against_did,
            "unobserved_steps": self.claims.unobserved,
            "uncharged": [part.to_json() for part in self.uncharged],
            "summary": self.summary.to_json(),
            "unattributed": [{"path": decode(it.path), "change": it.change} for it in self.unattributed],
        }

    def _problems(self, layer: Layer) -> list[str]:
        verdict = self.layers[layer]
        return [reason.text for reason in verdict.reasons if verdict.passed is False]
