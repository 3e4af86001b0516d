"""Judges one record, and turns its review into rows. This needs nothing from the query extra."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from tracewake.exchange._catalog.listing import ListedRun
from tracewake.policy import Policy, Review
from tracewake.policy._activity.changes import ChangeIndex
from tracewake.policy._activity.model import EventCause
from tracewake.policy._activity.path_kinds import PathClassifier
from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.verdict import Layer, VerdictState, Violation
from tracewake.policy._reporting.describe import summarize_violations
from tracewake.policy._review.judge import Judge
from tracewake.records import Record, TracewakeError
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._format.model import MarkKind
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import decode

Row = dict[str, Any]
LAYER_CAUSES = {Layer.EVIDENCE: "evidence", Layer.ARTIFACT: "file", Layer.SERVICE: "service"}
VIOLATION = "violation"
"""With `LAYER_CAUSES`, the kinds of cause that are not findings."""
_MAX_CAUSES = 10


class JudgedRecord(NamedTuple):
    judge: Judge
    review: Review
    changes: ChangeIndex


@contextmanager
def judging(run: ListedRun, policy: bytes | None) -> Iterator[JudgedRecord]:
    with run.on_disk() as path:
        record = run.open_at(path)
        judge = Judge(record, _parse_policy(policy or record.policy_source()))
        changes = ChangeIndex(record)
        changes.feed(chain.from_iterable(judge.feed_rest()))
        yield JudgedRecord(judge, judge.finish(), changes)


def reason_for(error: Exception) -> str:
    debug_traceback(error)
    return str(error) if isinstance(error, TracewakeError) else f"it could not be judged: {error!r}"


@lru_cache(8)
def _parse_policy(source: bytes) -> Policy:
    """Records with one policy share its object, and with that its compiled rules."""
    return parse_policy(source, "the record's policy")


def unreadable_rows(run: ListedRun, reason: str) -> dict[str, list[Row]]:
    row: Row = {"verdict": VerdictState.INVALID.value, "reason": reason, "record": run.location}
    row |= dict.fromkeys("valid behavior_accepted accepted running signer_pinned".split(), False)
    row |= {f"{it}_count": 0 for it in "violation finding tool_call change event".split()}
    row |= {"violations_omitted": 0, "coverage_errors": [reason]}
    return {"runs": [row | {"causes": [_cause("evidence", "", reason, None)]}]}


def review_rows(run: ListedRun, judged: JudgedRecord, pinned: Sequence[bytes]) -> dict[str, list[Row]]:
    judge, review, changes = judged
    record, row = judge.record, review.to_json()
    calls = [
        entry | {"input": json.dumps(call.input, ensure_ascii=False), "seq": call.seq}
        for call, entry in zip(review.tool_calls, row["tool_calls"], strict=True)
    ]
    rows = {"violations": row["violations"], "findings": row["findings"], "tool_calls": calls}
    classifier = PathClassifier(record)
    rows["changes"] = list(_change_rows(judge, changes, classifier))
    causes = list(_causes(record, review, classifier))
    row |= {f"{table[:-1]}_count": len(listed) for table, listed in rows.items()}
    header, signer = record.header, review.seal.signer
    first_step = next((step for step in record.steps() if step.duty is None), None)
    last_mark = record.marks.get(len(record.marks) - 1)
    row |= {
        "verdict": review.layers[Layer.OVERALL].state.value,
        "reason": _reason(review, causes),
        "causes": causes,
        "event_count": len(record.events),
        "score": _own_score(record, review),
        "running": record.growing,
        "rerun_faithful": row["rerun"] and row["rerun"]["faithful"],
        "signer": signer and fingerprint(signer),
        "signer_pinned": signer in pinned,
        "record": run.location,
        "run_id": header.run_id,
        "title": header.title,
        "command": first_step and shlex.join(map(decode, first_step.argv)),
        "workspace": header.workspace,
        "isolation": header.isolation.mode,
        "started": _utc(header.started),
        "duration": last_mark and last_mark.micros / 1e6,
    }
    return rows | {"runs": [row]}


def _causes(record: Record, review: Review, classifier: PathClassifier) -> Iterator[Row]:
    """The reasons to look at a run: its failed layers, then its first violations and findings."""
    for layer, kind in LAYER_CAUSES.items():
        if (verdict := review.layers[layer]).passed is False and (review.valid or layer is Layer.EVIDENCE):
            for reason in verdict.reasons[:1]:
                yield _cause(kind, classifier.name(decode(reason.path or b"")), reason.text, reason.seq)
    by_path: dict[str, list[Violation]] = {}
    for violation in review.violations:
        by_path.setdefault(violation.path, []).append(violation)
    for path, violations in islice(by_path.items(), _MAX_CAUSES):
        first = summarize_violations(violations, record.workspace)[0]
        yield _cause(VIOLATION, classifier.name(path), first.action, first.seq)
    for it in review.findings[:_MAX_CAUSES]:
        yield _cause(it.kind, classifier.name(it.path), it.summary, it.seq, it.severity.value)


def _reason(review: Review, causes: list[Row]) -> str | None:
    """A policy can also reject a run for a finding, and then only the behavior layer tells which."""
    behavior = review.layers[Layer.BEHAVIOR]
    texts = [it["text"] for it in causes if not it["severity"]]
    texts += [it.text for it in behavior.reasons[:1] if behavior.passed is False]
    return texts[0] if texts else None


def _cause(kind: str, subject: str, text: str, seq: int | None, severity: str | None = None) -> Row:
    subject = "" if subject == "." else subject
    return {"kind": kind, "severity": severity, "subject": subject, "text": text, "seq": seq}


def _own_score(record: Record, review: Review) -> float | None:
    """The result of `--grade`. A harness's scoring step gives no score, since its scorer decides."""
    if review.grade is None or review.grade.exit_code is None:
        return None
    has_harness = any(mark.kind is MarkKind.TURN_STARTED for mark in record.marks)
    return None if has_harness else float(review.grade.exit_code == 0)


def _utc(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)
    return None


def _change_rows(judge: Judge, changes: ChangeIndex, classifier: PathClassifier) -> Iterator[Row]:
    """The changes that are charged to the agent. Those of a harness's set-up and scoring are left out."""
    record = judge.record
    has_harness = any(step.duty for step in record.steps())
    is_agents = (lambda event: not judge.attribution.of(event)) if has_harness else None
    describe = cache(EventCause.to_json)
    for change in changes.changes(is_agents):
        path = decode(change.path)
        yield describe(judge.calls.cause_of(change.last)) | {
            "path": path,
            "kind": change.kind.value,
            "old_path": decode(change.old_path) if change.old_path != change.path else None,
            "name": classifier.name(path),
            "category": classifier.classify(path)[0].value,
            "seq": change.last.seq,
            "size_before": change.before.size if change.before and change.before.digest else None,
            "size_after": change.after.size if change.after and change.after.digest else None,
            "exact": change.exact,
        }
