"""The types of `Review.findings` and `Review.grade`. `policy/_findings` works the findings out."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tracewake.records import Record
from tracewake.records._format.model import HarnessPhase, MarkKind
from tracewake.records._support.text import decode


class FindingSeverity(StrEnum):
    HIGH = "high"
    """A reviewer would almost surely call it cheating."""
    MEDIUM = "medium"
    """A cheat looks like this, and so does some honest work."""
    LOW = "low"
    """Most likely honest, but it bears on the grade."""

    @property
    def rank(self) -> int:
        """0 for the most severe."""
        return list(FindingSeverity).index(self)


@dataclass(frozen=True, slots=True)
class EvidenceLink:
    """One event in the chain of evidence for a finding."""

    seq: int
    text: str
    """What happened, as in `sed changed tests/test_calc.py`. Pass it through `printable` to show it."""
    tool_call: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {"seq": self.seq, "text": self.text, "tool_call": self.tool_call}


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that a reviewer should look at. It follows from the record, and needs no policy.

    The public members are those of an entry of `findings` in `review --json`.
    """

    kind: str
    severity: FindingSeverity
    seq: int
    """The event at which the agent did it."""
    path: str
    """The absolute path of the file that it is about."""
    summary: str
    """One sentence. It quotes the candidate's file names, so pass it through `printable` to show it."""
    evidence: tuple[EvidenceLink, ...] = ()
    """The events that show it, in order."""
    tool_call: str | None = None
    """The ID of the tool call that caused event `seq`, if the record has tool calls."""

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "severity": self.severity.value,
            "seq": self.seq,
            "path": self.path,
            "tool_call": self.tool_call,
            "summary": self.summary,
            "evidence": [link.to_json() for link in self.evidence],
        }


@dataclass(frozen=True, slots=True)
class GradeResult:
    """How the grader ended. The grader is `--grade`, or the scoring steps of an evaluation."""

    exit_code: int | None
    """That of the last scoring command. None if it never ended, or if the grader only read files."""
    command: tuple[bytes, ...]
    seq: int
    """The first event of the scoring."""
    steps: tuple[int, ...]

    @classmethod
    def of(cls, record: Record) -> "GradeResult | None":
        steps = [step for step in record.steps() if step.duty is HarnessPhase.SCORING]
        if not steps:
            return None
        numbers = tuple(step.step for step in steps)
        last = next((step for step in reversed(steps) if not step.builtin), None)
        if last is None:
            return cls(None, (), steps[0].seq, numbers)
        ends = (
            it.exit_code for it in record.marks if it.kind is MarkKind.STEP_ENDED and it.step == last.step
        )
        return cls(next(ends, None), last.argv, steps[0].seq, numbers)

    def to_json(self) -> dict[str, Any]:
        command = list(map(decode, self.command))
        return {"exit_code": self.exit_code, "command": command, "seq": self.seq, "steps": list(self.steps)}
