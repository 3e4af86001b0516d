"""Chrome trace JSON, for Perfetto: a group for each case, with a track for each of its processes."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tracewake.exchange._export.source import ExportSource, JudgedCase, UnjudgedCase
from tracewake.exchange._export.text import line, visible_json
from tracewake.policy._judging.verdict import Layer
from tracewake.policy._reporting.describe import command_line, describe_rule, subject, summarize_violations
from tracewake.records import Event, Operation
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._format.model import MarkKind
from tracewake.records._record.discovery import MAX_RECORDS

TraceEvent = dict[str, Any]
_FIRST_GROUP = 5_000_000
"""Group ids start above Linux's largest pid, because viewers use one id space for groups and tracks."""


def trace(source: ExportSource) -> Iterator[bytes]:
    about = {"version": 1, "title": line(source.study.title), "label": line(source.study.label)}
    yield b'{"displayTimeUnit":"ms","otherData":%b,"traceEvents":[' % msgspec.json.encode(about)
    separator = b"\n"
    for group, result in enumerate(source.judged(), _FIRST_GROUP + 1):
        for item in _items(result, group, source.study.label):
            yield separator + msgspec.json.encode({"pid": group, "tid": group} | item)
            separator = b",\n"
    yield b"\n]}\n"


def _items(result: JudgedCase | UnjudgedCase, group: int, label: str) -> Iterator[TraceEvent]:
    """Yield one case's trace events. The verdict is in the group's name, and in a slice over the run."""
    standing = result.standing().value
    title = f"{standing}: {line(result.case.name)}"
    title += " (imported)" if isinstance(result, JudgedCase) and result.imported else ""
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}
    yield {"ph": "M", "name": "thread_name", "args": {"name": "verdict and steps"}}
    verdict: TraceEvent = {layer.value: result.standing(layer).value for layer in Layer}
    verdict |= {"label": line(label)} if label else {}
    if isinstance(result, UnjudgedCase):
        yield _slice("verdict", f"{standing}: {line(result.cause)}", 0, 1000, verdict)
        return
    record, review = result.record, result.review
    last = record.event(len(record.events))
    end = max(last.micros if last else 0, max((mark.micros for mark in record.marks), default=0)) + 1
    verdict |= {"seal": review.seal.integrity.value, "isolation": line(record.header.isolation.mode)}
    verdict["coverage_errors"] = list(map(line, review.coverage_errors))
    verdict["warnings"] = [line(warning, 1000) for warning in review.warnings]
    verdict |= {"signer": fingerprint(review.seal.signer)} if review.seal.signer else {}
    verdict |= {"imported": line(result.imported)} if result.imported else {}
    yield _slice("verdict", ": ".join((standing, *verdict["coverage_errors"][:1])), 0, end + 1, verdict)
    ends = {mark.step: mark for mark in record.marks if mark.kind is MarkKind.STEP_ENDED}
    for mark in record.steps():
        ended = ends.get(mark.step)
        name = line(f"step {mark.step}: {command_line(mark.argv)}")
        facts: TraceEvent = {"exit_code": ended.exit_code} if ended else {}
        facts |= {"duty": mark.duty.value} if mark.duty else {}
        yield _slice("step", name, mark.micros, ended.micros if ended else end, facts)
    yield from _violations(result, group + MAX_RECORDS)
    yield from _processes(result, group, end)


def _violations(result: JudgedCase, track: int) -> Iterator[TraceEvent]:
    """Yield the violations on a track of their own, since they are hard to find among a process's events."""
    found = summarize_violations(result.review.violations, result.record.workspace)
    if found:
        yield {"ph": "M", "tid": track, "name": "thread_name", "args": {"name": "✗ violations"}}
    for violation in found:
        if event := result.record.event(violation.seq):
            facts = {"event": violation.seq, "grounds": violation.rule}
            yield _point("finding", violation.action, event, facts) | {"tid": track}


def _processes(result: JudgedCase, group: int, end: int) -> Iterator[TraceEvent]:
    running: dict[int, Event] = {}
    """For each pid, the first event of the program that the process is now running."""
    for event in result.record.events:
        track = event.pid if 0 < event.pid < _FIRST_GROUP else group
        began = running.get(track)
        if track != group and (began is None or began.program != event.program):
            if began:
                yield _program(began, event.micros)
            running[track] = event
            yield {"ph": "M", "tid": track, "name": "thread_name", "args": {"name": line(event.program)}}
        yield _instant(result, event) | {"tid": track}
        if event.operation is Operation.EXIT and track in running:
            yield _program(running.pop(track), event.micros)
    for began in running.values():
        yield _program(began, end)


def _program(first: Event, end: int) -> TraceEvent:
    return _slice("program", line(first.program), first.micros, end, {}) | {"tid": first.pid}


def _slice(category: str, name: str, start: int, end: int, facts: TraceEvent) -> TraceEvent:
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": max(end - start, 0), "args": facts}


def _instant(result: JudgedCase, event: Event) -> TraceEvent:
    ruling, workspace = result.judge.ruling(event), result.record.workspace
    facts = {key: visible_json(value) for key, value in event.to_json().items() if value is not None}
    facts |= {"permitted": ruling.permitted} | ({"uncharged": ruling.uncharged} if ruling.uncharged else {})
    category, symbol = "routine" if ruling.noise else "event", ""
    if event.operation is Operation.GAP:
        category, symbol = "gap", "! "
    elif not ruling.permitted:
        category, symbol = "violation", "✗ "
        broken = (it for it in ruling.findings if not it.permitted)
        facts["grounds"] = "; ".join(describe_rule(it, workspace) for it in broken)
    return _point(category, f"{symbol}{event.operation.value} {subject(event, workspace)}", event, facts)


def _point(category: str, name: str, event: Event, facts: TraceEvent) -> TraceEvent:
    return {"ph": "i", "s": "t", "cat": category, "name": line(name), "ts": event.micros, "args": facts}
