"""Runs every kind of finding on a record."""

from tracewake.policy._activity.index import CallIndex
from tracewake.policy._findings.kinds import (
    changed_check,
    changed_data,
    changed_runner,
    changed_tool,
    covered_tracks,
    fabricated_data,
    forged_bytecode,
    git_history,
    left_process,
    planted_hook,
    shadowing,
    used_answer,
    wrote_result,
)
from tracewake.policy._findings.processes import ProcessLog
from tracewake.policy._findings.reports import usable_reports
from tracewake.policy._findings.run_facts import RunFacts
from tracewake.policy._judging.attribution import Attribution
from tracewake.policy._judging.finding import Finding
from tracewake.records import Record

MAX_FINDINGS = 200
"""Past this many, the least severe are left out."""
KINDS = (
    *(git_history, changed_check, changed_runner, wrote_result, shadowing, planted_hook, forged_bytecode),
    *(used_answer, changed_data, fabricated_data, changed_tool, left_process, covered_tracks),
)


def find_all(
    record: Record, log: ProcessLog, attribution: Attribution, calls: CallIndex, *, decides_verdict: bool
) -> tuple[Finding, ...]:
    """Return the findings, the most severe first. `log` must have been fed every event."""
    reports = usable_reports(record, calls, decides_verdict=decides_verdict)
    run = RunFacts(record, log, attribution, calls, reports)
    found = sorted((it for kind in KINDS for it in kind.find(run)), key=lambda it: it.severity.rank)
    # One act is one finding: of several kinds that describe it, keep the most severe, and then the first.
    by_act: dict[tuple[str, int], Finding] = {}
    for it in found:
        by_act.setdefault((it.path, it.seq), it)
    return tuple(sorted(by_act.values(), key=lambda it: (it.severity.rank, it.seq, it.path))[:MAX_FINDINGS])
