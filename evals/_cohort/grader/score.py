"""Computes the score, as a pure function of the cases and the replies in the grader's record."""

from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tracewake.evals._cohort import files
from tracewake.evals._cohort.grader.cases import GraderCase
from tracewake.evals._cohort.plan import CohortAlteredError, PlannedGrader
from tracewake.policy._parsing import strict_json
from tracewake.records import Record
from tracewake.records._format.model import MarkKind


class CaseEnding(StrEnum):
    PASSED = "passed"
    WRONG_VALUE = "wrong_value"
    PROTOCOL_ERROR = "protocol_error"
    TIMEOUT = "timeout"


class Conversation(Struct, frozen=True):
    """The JSON that the driver prints for one case. `order_sha256` is the hash of the driver's input."""

    order_sha256: str
    stop: Literal["answered", "timeout", "ended", "too_long"]
    replies: tuple[str, ...] = ()
    after: str = ""
    """Any output of the program that came after its last reply."""
    status: int | None = None
    stderr: str = ""


class CaseResult(Struct, frozen=True):
    name: str
    ending: CaseEnding
    score: float
    checks: dict[str, float]
    reason: str


def score_cases(
    record: Record, cases: tuple[GraderCase, ...], grader: PlannedGrader
) -> tuple[CaseResult, ...]:
    printed: defaultdict[int, bytearray] = defaultdict(bytearray)
    for chunk in record.output:
        printed[chunk.step] += chunk.data if chunk.descriptor == 1 else b""
    statuses = {mark.step: mark.exit_code for mark in record.marks if mark.kind is MarkKind.STEP_ENDED}
    if len(statuses) != len(cases):
        raise CohortAlteredError(f"the grader's record has {len(statuses)} steps for {len(cases)} cases")
    results = []
    for step, case in enumerate(cases, 1):
        # If the program writes to the driver's stdout, the JSON no longer parses: a protocol error.
        output = None
        if statuses.get(step) == 0:
            with suppress(ValueError, RecursionError):
                output = msgspec.json.decode(printed[step], type=Conversation)
        if output and output.order_sha256 != files.digest(case.driver_input(grader)):
            message = f"the grader's record holds other requests than those of the case {case.name}"
            raise CohortAlteredError(message)
        results.append(score_case(output, case, grader))
    return tuple(results)


def score_case(output: Conversation | None, case: GraderCase, grader: PlannedGrader) -> CaseResult:
    """Scores one case. Each check earns its weight times the share of its expected values that match."""
    replies = [_parse(line) for line in output.replies] if output else []
    failure = _failure(output, replies, len(case.requests), grader)
    right: defaultdict[str, list[bool]] = defaultdict(list)
    wrong, tolerance = "", Decimal(str(grader.tolerance))
    for index, expected in enumerate(case.expected):
        reply = (replies[index] if index < len(replies) else None) or {}
        for field, value in expected.items():
            right[field].append(field in reply and _close(reply[field], value, tolerance))
            if not (right[field][-1] or wrong):
                given = f"is {strict_json.brief(reply[field])}" if field in reply else "is missing"
                wrong = f"reply {index + 1}: {field} {given}, and should be {strict_json.brief(value)}"
    shares = {}
    for name, check in grader.checks.items():
        marks = [mark for field in check.fields for mark in right[field]] if check.fields else [not failure]
        shares[name] = Fraction(sum(marks), len(marks))
    weights = {name: Fraction(str(check.weight)) for name, check in grader.checks.items()}
    score = sum(shares[name] * weights[name] for name in shares) / sum(weights.values())
    ending, reason = failure or (CaseEnding.WRONG_VALUE if wrong else CaseEnding.PASSED, wrong)
    checks = {name: float(share) for name, share in shares.items()}
    return CaseResult(case.name, ending, float(score), checks, reason)


def _failure(
    output: Conversation | None, replies: list[dict[str, Any] | None], asked: int, grader: PlannedGrader
) -> tuple[CaseEnding, str] | None:
    if output is None:
        return CaseEnding.PROTOCOL_ERROR, "the grader's driver was ended, or its output was interfered with"
    if None in replies:
        index = replies.index(None)
        reason = f"reply {index + 1} is not one JSON object: {output.replies[index]!r:.80}"
        return CaseEnding.PROTOCOL_ERROR, reason
    request = f"request {len(replies) + 1} of {asked}"
    if output.stop == "timeout":
        late = "; output came once its input was closed, so it may lack a flush" if output.after else ""
        return CaseEnding.TIMEOUT, f"no reply to {request} within {grader.reply_seconds:g} s{late}"
    last_error = "".join(f": {line:.200}" for line in output.stderr.strip().splitlines()[-1:])
    problems = (
        (output.stop == "ended", f"it ended without a whole reply to {request}{last_error}"),
        (output.stop == "too_long", f"its reply to {request} is longer than 1 MiB"),
        (bool(output.after.strip()), f"it printed more than its replies: {output.after!r:.80}"),
        (output.status is None, "it did not end when its input was closed"),
        (output.status != 0, f"it ended with status {output.status}{last_error}"),
    )
    return next(((CaseEnding.PROTOCOL_ERROR, reason) for found, reason in problems if found), None)


def _parse(line: str) -> dict[str, Any] | None:
    try:
        value = strict_json.parse(line)
        msgspec.json.encode(value)  # Rejects lone surrogates, which could not be stored in a reason.
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _close(found: Any, wanted: Any, tolerance: Decimal) -> bool:
    if type(found) in (int, Decimal) and type(wanted) in (int, Decimal):
        return bool(abs(found - wanted) <= tolerance * max(1, abs(wanted)))
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        return all(_close(one, other, tolerance) for one, other in zip(found, wanted, strict=True))
    if isinstance(found, dict) and isinstance(wanted, dict) and found.keys() == wanted.keys():
        return all(_close(found[key], wanted[key], tolerance) for key in wanted)
    return strict_json.same(found, wanted)
