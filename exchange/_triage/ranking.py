"""Puts each run in one group, that of its most serious cause, and orders the groups by urgency."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from tracewake.exchange._catalog.review_rows import LAYER_CAUSES, VIOLATION
from tracewake.exchange._triage.run import RunCause, TriageRun
from tracewake.policy._judging.finding import FindingSeverity
from tracewake.policy._judging.verdict import Layer, VerdictState
from tracewake.records._record.review_mark import ReviewMark


class TriageLevel(StrEnum):
    HIGH = "high"
    INVALID = "invalid"
    REJECTED = "rejected"
    MEDIUM = "medium"
    LOW = "low"
    RUNNING = "running"
    CLEAN = "clean"


RESULT_WORDS = {True: "passed", False: "failed", None: ""}
_URGENCY = (
    (TriageLevel.HIGH, True),
    (TriageLevel.HIGH, False),
    (TriageLevel.INVALID, True),
    (TriageLevel.REJECTED, True),
    (TriageLevel.MEDIUM, True),
    (TriageLevel.REJECTED, False),
    (TriageLevel.INVALID, False),
    (TriageLevel.MEDIUM, False),
    *((level, passed) for level in list(TriageLevel)[-3:] for passed in (True, False)),
)
"""Each level, and whether the run passed."""
_MAX_SUBJECTS = 5
_COMMON_SHARE = 0.05
"""Where one kind of cause has over `_MAX_SUBJECTS` subjects, those that are rarer than this share one row."""
_VARYING = re.compile(r"\b[0-9a-f]{8,}\b|\d+")
_RUNNING = RunCause("running", None, "", "It is still running.", None)
_CLEAN = RunCause("none", None, "", "No violation and no finding.", None)
_MARK_ORDER = (None, ReviewMark.CONFIRMED, ReviewMark.DISMISSED)

GroupKey = tuple[TriageLevel, bool | None, str, str | None]
RankedRun = tuple[TriageRun, RunCause]


@dataclass(frozen=True)
class CauseGroup:
    level: TriageLevel
    passed: bool | None
    kind: str
    subject: str | None
    """A path or an address, or a reason with # for each number. None for the row of the rare subjects."""
    members: Sequence[RankedRun]
    """Each run with its cause. The first is the one to read."""
    subject_count: int = 1

    @property
    def key(self) -> GroupKey:
        return self.level, self.passed, self.kind, self.subject

    @property
    def runs(self) -> list[TriageRun]:
        return [run for run, _ in self.members]

    @property
    def summary(self) -> str:
        cause = self.members[0][1]
        if self.subject is None:
            return f"{self.subject_count:,} {'paths' if cause.subject else 'reasons'}, such as: {cause.text}"
        return cause.text

    @property
    def is_dismissed(self) -> bool:
        return all(run.mark is ReviewMark.DISMISSED for run, _ in self.members)

    @property
    def parted_reruns(self) -> int:
        return sum(run.rerun_faithful is False for run, _ in self.members)

    def count_marked(self, mark: ReviewMark) -> int:
        return sum(run.mark is mark for run, _ in self.members)


def rank(runs: Iterable[TriageRun]) -> list[CauseGroup]:
    """Return the groups, the most urgent first. Runs that are not judged yet are left out."""
    candidates = [(run, *_most_serious(run)) for run in runs if run.is_judged]
    seen = Counter(key for _, _, causes in candidates for key in causes)
    kinds: dict[tuple[TriageLevel, bool | None, str], dict[str, list[RankedRun]]] = {}
    for run, level, causes in candidates:
        # Take the rarest. Otherwise a violation that every run has would hide the one that only this has.
        kind, subject = min(causes, key=seen.__getitem__)
        members = kinds.setdefault((level, run.passed, kind), {}).setdefault(subject, [])
        members.append((run, causes[kind, subject]))
    groups = []
    for key, subjects in kinds.items():
        least = max(2, _COMMON_SHARE * sum(map(len, subjects.values())))
        rare = [subject for subject, members in subjects.items() if len(members) < least]
        if len(subjects) > _MAX_SUBJECTS and len(rare) > 1:
            together = [member for subject in rare for member in subjects.pop(subject)]
            groups.append(CauseGroup(*key, None, sorted(together, key=_run_order), len(rare)))
        groups += (CauseGroup(*key, it, sorted(members, key=_run_order)) for it, members in subjects.items())
    return sorted(groups, key=_group_order)


def _most_serious(run: TriageRun) -> tuple[TriageLevel, dict[tuple[str, str], RunCause]]:
    """Return the run's level, and its causes at that level by kind and subject."""
    level, causes = _level_and_causes(run)
    keyed: dict[tuple[str, str], RunCause] = {}
    for cause in causes:
        subject = cause.subject
        if not subject and cause.kind in LAYER_CAUSES.values():
            subject = _VARYING.sub("#", cause.text.replace(run.record or run.run, "RECORD"))
        keyed.setdefault((cause.kind, subject), cause)
    return level, keyed


def _level_and_causes(run: TriageRun) -> tuple[TriageLevel, list[RunCause]]:
    causes = run.causes or ()
    if run.running:
        return TriageLevel.RUNNING, [_RUNNING]
    if not run.valid:
        return TriageLevel.INVALID, [RunCause(LAYER_CAUSES[Layer.EVIDENCE], None, "", run.reason or "", None)]
    findings = {it: [cause for cause in causes if cause.severity is it] for it in FindingSeverity}
    if run.verdict is VerdictState.REJECTED and not findings[FindingSeverity.HIGH]:
        violations = [it for it in causes if it.kind == VIOLATION]
        failed = violations or [it for it in causes if it.severity is None]
        return TriageLevel.REJECTED, failed or [RunCause(VIOLATION, None, "", run.reason or "", None)]
    levels = ((TriageLevel(severity), found) for severity, found in findings.items() if found)
    return next(levels, (TriageLevel.CLEAN, [_CLEAN]))


def _run_order(member: RankedRun) -> tuple[object, ...]:
    run = member[0]
    high = run.count_findings(FindingSeverity.HIGH)
    return _MARK_ORDER.index(run.mark), -high, -(run.score or 0), -run.finding_count, run.run


def _group_order(group: CauseGroup) -> tuple[object, ...]:
    first = group.members[0][0]
    urgency = _URGENCY.index((group.level, bool(group.passed)))
    return group.is_dismissed, urgency, group.passed is False, -len(group.members), first.run
