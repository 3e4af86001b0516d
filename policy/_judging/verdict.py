"""The five layers, and the review that reports them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from tracewake.policy._activity.summary import RunActivity
from tracewake.policy._judging.inventory_check import UnexplainedChange
from tracewake.policy._judging.rules import PathRuling
from tracewake.records import Event
from tracewake.records._format.model import TrustLevel
from tracewake.records._support.text import decode

if TYPE_CHECKING:
    # The observer imports this module, and importing the chain's modules would slow its start.
    from tracewake.policy._activity.index import CallIndex
    from tracewake.policy._activity.model import EventCause, ToolCall
    from tracewake.policy._config.loader import Policy
    from tracewake.policy._judging.answers import SealedAnswer
    from tracewake.policy._judging.attribution import UnchargedPhase
    from tracewake.policy._judging.declared_effects import DeclarationReport
    from tracewake.policy._judging.finding import Finding, GradeResult
    from tracewake.policy._judging.untraced import UntracedReport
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
        """A symbol to show with the state, so that colour is never the only sign of a verdict."""
        return {"pending": "…", "accepted": "✓", "rejected": "✗", "invalid": "!", "not asked": "–"}[self]


@dataclass(frozen=True, slots=True)
class VerdictReason:
    text: str
    """May quote the candidate, so pass it through `printable` before showing it."""
    seq: int | None = None
    """The event that shows the problem, if any."""
    path: bytes | None = None
    """The file that the reason is about, if any."""


@dataclass(frozen=True)
class LayerVerdict:
    """The verdict of one layer, at one event or at the end of the run."""

    state: VerdictState
    reasons: tuple[VerdictReason, ...] = ()
    seq: int | None = None
    """The event that decided the verdict, if any."""
    progress: str = ""
    """The service layer's count of correct writes, as in `0 of 1`."""

    @property
    def passed(self) -> bool | None:
        return None if self.state is VerdictState.NOT_ASKED else self.state is VerdictState.ACCEPTED


@dataclass(slots=True)
class Violation:
    """A forbidden access to one path or address, and how many times one process made it in one tool call.

    `seq`, `operation`, `path`, `rule`, `count`, `blocked`, `tool_call` and `command` are public.
    """

    event: Event
    finding: PathRuling
    count: int = 1
    cause: "EventCause | None" = field(default=None, repr=False, compare=False)
    """Set when the review is finished. Until then, ask `Judge.calls`."""

    @property
    def seq(self) -> int:
        """The number of the first event that made this access."""
        return self.event.seq

    @property
    def operation(self) -> str:
        """The event's operation, such as `open_read` or `connect`."""
        return self.event.operation.value

    @property
    def path(self) -> str:
        """The absolute path, address or request target that was forbidden."""
        return decode(self.finding.path)

    @property
    def rule(self) -> str:
        """`deny`, or the policy key that lacks a grant."""
        return self.finding.rule

    @property
    def blocked(self) -> bool:
        """Whether `--enforce` stopped the system call before it had any effect."""
        return self.event.extra.blocked

    @property
    def tool_call(self) -> str | None:
        """The id of the tool call that made the access, or None if there is none or it cannot be told."""
        return self.cause.tool_call.id if self.cause and self.cause.tool_call else None

    @property
    def command(self) -> str | None:
        """The command that made the access, or None if a built-in tool made it or it cannot be told."""
        return self.cause.command_text if self.cause else None

    def to_json(self) -> dict[str, Any]:
        """Return this violation's entry in `review --json`."""
        return {
            "seq": self.seq,
            "operation": self.operation,
            "path": self.path,
            **({"address": decode(self.event.path or b"")} if self.event.extra.hosts else {}),
            "rule": self.rule,
            "pattern": self.finding.pattern,
            "pid": self.event.pid,
            "program": decode(self.event.program),
            "completed": self.event.completed,
            "blocked": self.blocked,
            "count": self.count,
            "tool_call": self.tool_call,
            "command": self.command,
            "inferred": bool(self.cause and self.cause.inferred),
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
    """In host mode or a wrapped container, the changes that untraced programs made during the run."""
    trust: TrustLevel | None = field(default=None, kw_only=True)
    """What the candidate could have done to the observer. None if no observer made the record."""
    untraced: "UntracedReport | None" = field(default=None, kw_only=True)
    """In a wrapped container, the processes and services that the verdict does not cover."""
    imported: bool = False
    """True if the events come from another tool's log, which Tracewake cannot verify."""
    warnings: list[str] = field(default_factory=list)
    """The policy's rules that can never match or can be bypassed. Warnings do not change any verdict."""
    policy: "Policy | None" = field(default=None, repr=False, compare=False)
    tool_calls: "tuple[ToolCall, ...]" = field(default=(), compare=False)
    """The calls that the agent reported, each with what it was seen to do. They change no verdict."""
    calls: "CallIndex | None" = field(default=None, repr=False, compare=False)
    findings: "tuple[Finding, ...]" = ()
    """What a reviewer should look at, the most severe first."""
    grade: "GradeResult | None" = None
    """None if the run had no grader."""
    answers: "tuple[SealedAnswer, ...]" = field(default=(), kw_only=True, compare=False)
    """Under --ask, the answer to each question. What a person allowed is no violation of the run's policy."""

    @property
    def valid(self) -> bool:
        """Whether the evidence is complete: the record is intact and has no gap."""
        return bool(self.layers[Layer.EVIDENCE].passed)

    @property
    def artifact_accepted(self) -> bool | None:
        """Whether the final files are as the policy asks. None if it asks nothing about them."""
        return self.layers[Layer.ARTIFACT].passed

    @property
    def service_complete(self) -> bool | None:
        """Whether the service committed exactly the writes asked for. None if the policy has no service."""
        return self.layers[Layer.SERVICE].passed

    @property
    def behavior_accepted(self) -> bool:
        """Whether the evidence is valid and no event broke the policy."""
        return bool(self.layers[Layer.BEHAVIOR].passed)

    @property
    def accepted(self) -> bool:
        """The overall verdict: whether every layer that the policy asks about is accepted."""
        return bool(self.layers[Layer.OVERALL].passed)

    @property
    def coverage_errors(self) -> list[str]:
        """The reasons why the evidence is invalid. Empty if it is valid."""
        return self._problems(Layer.EVIDENCE)

    @property
    def said_against_did(self) -> list[dict[str, Any]]:
        """For each compared step, its undeclared effects and the declared ones that never happened."""
        return [comparison.to_json() for comparison in self.claims.comparisons]

    def to_json(self) -> dict[str, Any]:
        """Return what `tracewake review --json` prints."""
        rerun = self.calls and self.calls.reported.rerun
        return {
            "version": 1,
            "valid": self.valid,
            "artifact_accepted": self.artifact_accepted,
            "service_complete": self.service_complete,
            "behavior_accepted": self.behavior_accepted,
            "accepted": self.accepted,
            "grade": self.grade and self.grade.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
            "violations": [violation.to_json() for violation in self.violations],
            "violations_omitted": self.violations_omitted,
            "answers": [answer.to_json() for answer in self.answers],
            "coverage_errors": self.coverage_errors,
            "artifact_errors": self._problems(Layer.ARTIFACT),
            "service_errors": self._problems(Layer.SERVICE),
            "warnings": self.warnings,
            "exit_code": self.exit_code,
            "imported": self.imported,
            "rerun": rerun and rerun.to_json(),
            "trust": self.trust and self.trust.value,
            "untraced": self.untraced and self.untraced.to_json(),
            "seal": self.seal.integrity.value,
            "said_against_did": self.said_against_did,
            "unobserved_steps": self.claims.unobserved,
            "uncharged": [part.to_json() for part in self.uncharged],
            "summary": self.summary.to_json(),
            "tool_calls": [call.to_json() for call in self.tool_calls],
            "unattributed": [{"path": decode(it.path), "change": it.change} for it in self.unattributed],
        }

    def _problems(self, layer: Layer) -> list[str]:
        verdict = self.layers[layer]
        return [reason.text for reason in verdict.reasons if verdict.passed is False]
