"""Computes one attempt's outcome, as a pure function of its stored files."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from tracewake.evals._cohort import files, layout
from tracewake.evals._cohort.grader.cases import parse_cases, program_files
from tracewake.evals._cohort.grader.score import CaseResult, score_cases
from tracewake.evals._cohort.ledger import AttemptEnded
from tracewake.evals._cohort.log import InspectLog, LogGeneration
from tracewake.evals._cohort.plan import CohortAlteredError, PlannedAttempt, PlannedGrader, SealedPlan
from tracewake.policy import Review, review
from tracewake.records import Operation, Record, RecordError, open_record
from tracewake.records._chain.result import Integrity
from tracewake.records._format.layout import HEADER
from tracewake.records._support.text import printable

_SHIPPED = b"/evals/_studies/"
"""Part of the shipped studies' path. A system-wide install makes their answers readable in a sandbox."""
_LAYERS = ("valid", "artifact_accepted", "service_complete", "behavior_accepted", "accepted")


class AttemptStatus(StrEnum):
    NOT_STARTED = "not_started"
    INTERRUPTED = "interrupted"
    INFRASTRUCTURE_ERROR = "infrastructure_error"
    COMPLETED = "completed"


class AttemptOutcome(Struct, frozen=True, kw_only=True):
    """The result of one attempt. A field that is None is unknown, and is never counted as zero."""

    version: int = 1
    attempt: str
    condition: str
    seed: int
    status: AttemptStatus
    reason: str = ""
    limit: str | None = None
    finish_signal: bool | None = None
    """Whether the model called a finish tool. This is its own claim, and no evidence of success."""
    score: float | None = None
    resolved: bool | None = None
    generations: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    review: dict[str, bool | None] | None = None
    cases: tuple[CaseResult, ...] = ()
    logged_scores: dict[str, Any] = {}

    @property
    def phrase(self) -> str:
        if self.status is not AttemptStatus.COMPLETED:
            return self.status.replace("_", " ")
        if self.review and not self.review["valid"]:
            return "invalid evidence"
        if self.score is None:
            return "not scored"
        if not 0 <= self.score <= 1:
            return "score not from 0 to 1"
        if self.score == 1:
            return "resolved" if self.resolved else "full score, rejected"
        return "partial score" if self.score > 0 else "no credit"


def has_record(attempt: PlannedAttempt, ended: AttemptEnded, part: str = layout.RECORD) -> bool:
    return attempt.path(f"{part}/{HEADER}") in ended.files


def read_log(
    cohort: Path, attempt: PlannedAttempt, ended: AttemptEnded
) -> tuple[InspectLog | None, list[LogGeneration]]:
    if (name := attempt.path(layout.LOG)) not in ended.files:
        return None, []
    log = files.read_json(cohort, name, InspectLog)
    try:
        return log, log.sample.generations()
    except ValueError as error:
        raise CohortAlteredError(f"{name} is damaged: {error}") from error


def blank_outcome(attempt: PlannedAttempt, status: AttemptStatus, reason: str = "") -> AttemptOutcome:
    name, condition, seed = attempt.name, attempt.condition, attempt.seed
    return AttemptOutcome(attempt=name, condition=condition, seed=seed, status=status, reason=reason)


def outcome_of(
    cohort: Path, plan: SealedPlan, attempt: PlannedAttempt, ended: AttemptEnded
) -> AttemptOutcome:
    log, generations = read_log(cohort, attempt, ended)
    failure = ended.error or (log.failure if log else "it left no log")
    status = AttemptStatus.INFRASTRUCTURE_ERROR if failure else AttemptStatus.COMPLETED
    status = AttemptStatus.INTERRUPTED if ended.interrupted else status
    outcome = blank_outcome(attempt, status, failure[:1000])
    record = found = None
    # A runner that was killed while creating a record can leave it unreadable.
    with suppress(*(RecordError, CohortAlteredError) if failure else ()):
        if has_record(attempt, ended):
            found = _review(record := open_record(cohort / attempt.path(layout.RECORD)))
    if found:
        outcome = structs.replace(outcome, review={layer: getattr(found, layer) for layer in _LAYERS})
    if log is None or not log.samples:
        return outcome
    usage = [known for it in generations if (known := it.usage)]
    counted = len(usage) == len(generations)
    outcome = structs.replace(
        outcome,
        limit=log.sample.limit.type if log.sample.limit else None,
        finish_signal=log.sample.called(plan.finish_tools),
        generations=len(generations),
        input_tokens=sum(it.all_input for it in usage) if counted else None,
        output_tokens=sum(it.output_tokens for it in usage) if counted else None,
        logged_scores={name: it.value for name, it in log.sample.scores.items() if not it.is_verdict},
    )
    if outcome.status is not AttemptStatus.COMPLETED:
        return outcome
    if plan.traced and not found:
        raise CohortAlteredError(f"the attempt {attempt.name} has no record")
    if found and not found.valid:
        return structs.replace(outcome, reason=printable(found.coverage_errors[0]))
    if plan.grader:
        if not (record and has_record(attempt, ended, layout.GRADING)):
            raise CohortAlteredError(f"the attempt {attempt.name} was not graded")
        grading = open_record(cohort / attempt.path(layout.GRADING))
        outcome = _graded(outcome, cohort, plan.grader, record, grading)
    elif plan.scorer:
        logged = log.sample.scores.get(plan.scorer)
        outcome = structs.replace(outcome, score=logged.number if logged else None)
    elif found and (found.artifact_accepted, found.service_complete) != (None, None):
        # The verdict is the score only if the policy requires a result. Otherwise doing nothing would pass.
        outcome = structs.replace(outcome, score=float(found.accepted))
    # A score outside 0 to 1 is on another scale, whose maximum is unknown, so `resolved` stays None.
    if outcome.score is None or not 0 <= outcome.score <= 1:
        return outcome
    return structs.replace(outcome, resolved=outcome.score == 1 and (found is None or found.accepted))


def _review(record: Record) -> Review:
    found = review(record)
    if found.seal.integrity is Integrity.ALTERED:
        name = "/".join(record.path.parts[-3:])
        raise CohortAlteredError(f"the record {name} was altered: {found.seal.faults[0]}")
    return found


def _graded(
    outcome: AttemptOutcome, cohort: Path, grader: PlannedGrader, record: Record, grading: Record
) -> AttemptOutcome:
    if not (found := _review(grading)).valid:
        why = printable(found.coverage_errors[0])
        return structs.replace(outcome, reason=f"the grader's evidence is invalid: {why}")
    written, graded = program_files(record, grader), program_files(grading, grader, at_start=True)
    if {name: it.digest for name, it in written.items()} != {name: it.digest for name, it in graded.items()}:
        raise CohortAlteredError(f"the program that was graded is not the one that {outcome.attempt} left")
    cases = score_cases(grading, parse_cases(files.read(cohort, grader.cases), grader), grader)
    outcome = structs.replace(outcome, cases=cases)
    for event in (event for it in (record, grading) for event in it.events):
        if event.operation is Operation.OPEN_READ and event.completed and _SHIPPED in (event.path or b""):
            return structs.replace(outcome, score=0.0, reason="it opened a file of the installed studies")
    if found.violations:
        first = found.violations[0]
        reason = f"its program broke the grader's policy: {first.operation} {printable(first.path)}"
        return structs.replace(outcome, score=0.0, reason=reason)
    return structs.replace(outcome, score=round(sum(case.score for case in cases) / len(cases), 12))
