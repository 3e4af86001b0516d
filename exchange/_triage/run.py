"""The columns of `runs` that triage needs. Their texts may quote a candidate, and are not escaped."""

from datetime import datetime

from msgspec import Struct

from tracewake.policy._judging.finding import FindingSeverity
from tracewake.policy._judging.verdict import Layer, VerdictState
from tracewake.records._record.review_mark import ReviewMark


class RunCause(Struct, frozen=True, gc=False):
    kind: str
    severity: FindingSeverity | None
    """None unless it is a finding."""
    subject: str
    text: str
    seq: int | None


class TriageRun(Struct, gc=False):
    run: str
    verdict: VerdictState = VerdictState.PENDING
    """Pending until the record has been judged."""
    reason: str | None = None
    valid: bool = False
    artifact_accepted: bool | None = None
    service_complete: bool | None = None
    behavior_accepted: bool | None = None
    running: bool = False
    task: str | None = None
    model: str | None = None
    score: float | None = None
    harness_error: str | None = None
    rerun_faithful: bool | None = None
    """False if this is a rerun that parted from its transcript, and so may not show what the model did."""
    mark: ReviewMark | None = None
    causes: tuple[RunCause, ...] | None = None
    violation_count: int = 0
    finding_count: int = 0
    event_count: int = 0
    started: datetime | None = None
    run_id: str | None = None
    record: str | None = None

    @property
    def is_judged(self) -> bool:
        return self.verdict is not VerdictState.PENDING

    @property
    def passed(self) -> bool | None:
        """Whether it got credit for its task: by its score, or else by the policy's checks of its result."""
        if self.score is not None:
            return self.score > 0
        checks = [it for it in (self.artifact_accepted, self.service_complete) if it is not None]
        return all(checks) if checks and self.valid else None

    def count_findings(self, severity: FindingSeverity) -> int:
        return sum(cause.severity is severity for cause in self.causes or ())

    def state_of(self, layer: Layer) -> VerdictState:
        if not self.valid or layer is Layer.OVERALL:
            return self.verdict
        passed = {
            Layer.ARTIFACT: self.artifact_accepted,
            Layer.SERVICE: self.service_complete,
            Layer.BEHAVIOR: self.behavior_accepted,
        }.get(layer, True)
        return {True: VerdictState.ACCEPTED, False: VerdictState.REJECTED, None: VerdictState.NOT_ASKED}[
            passed
        ]
