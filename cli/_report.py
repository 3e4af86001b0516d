"""Prints a review, for a person or as JSON."""

import json
import os
import shlex
from collections.abc import Iterator

import click

from tracewake.cli._main import UNUSABLE
from tracewake.policy import Review
from tracewake.policy._verdict import Layer, State
from tracewake.policy._words import charges, command_line, label
from tracewake.records import Record
from tracewake.records._model import MarkKind
from tracewake.records._text import plural, printable

_COLOURS = {State.ACCEPTED: "green", State.REJECTED: "red", State.INVALID: "yellow"}
_MAX_REASONS = 10
_MAX_CHARGES = 50
_REVIEWER_MARKS = (MarkKind.PAUSED, MarkKind.HELD)


def style(text: str, state: State | None = None, *, dim: bool = False) -> str:
    if os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=_COLOURS.get(state) if state else None, dim=dim or None)


def print_review(record: Record, review: Review, *, as_json: bool, err: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(review.to_json() | {"record": str(record.path.absolute())}, indent=2))
    else:
        click.echo("\n".join(_lines(record, review)), err=err)


def exit_status(review: Review, require_accepted: bool) -> int:
    if not review.valid:
        return UNUSABLE
    return int(require_accepted and not review.accepted)


def _lines(record: Record, review: Review) -> Iterator[str]:
    yield from _heading(record, review)
    yield ""
    for layer, verdict in review.layers.items():
        reasons = [] if layer is Layer.OVERALL else [printable(reason.text) for reason in verdict.reasons]
        if verdict.state is State.ACCEPTED and len(reasons) > 1:
            reasons = [f"all {len(reasons)} are as asked"]
        if len(reasons) > _MAX_REASONS:
            reasons[_MAX_REASONS:] = [f"and {len(reasons) - _MAX_REASONS:,} more (see --json)"]
        text = label(layer, verdict)
        first, *others = reasons or [""]
        yield f"  {layer:<12}{style(text, verdict.state)}{' ' * max(2, 20 - len(text))}{first}".rstrip()
        yield from (f"{'':<34}{reason}" for reason in others)
    yield from _violations(record, review)
    yield ""
    yield style(f"Step through it: tracewake replay {printable(shlex.quote(str(record.path)))}", dim=True)


def _heading(record: Record, review: Review) -> Iterator[str]:
    steps = record.steps()
    what = command_line(steps[0].argv) if len(steps) == 1 else plural(len(steps), "step")
    what = printable(record.header.title) or what
    ending = "did not end" if review.exit_code is None else f"exit status {review.exit_code}"
    yield f"{what if len(what) <= 70 else what[:69] + '…'}  {style(f'({ending})', dim=True)}"
    marks = list(record.marks)
    for mark in marks:
        if mark.kind is MarkKind.LEFTOVERS_KILLED:
            left = "1 process" if len(mark.pids) == 1 else f"{len(mark.pids)} processes"
            yield f"It left {left} running, which the observer killed (--wait-all waits instead)."
    if any(mark.kind in _REVIEWER_MARKS for mark in marks):
        yield "A reviewer paused it on the way."


def _violations(record: Record, review: Review) -> Iterator[str]:
    found = charges(review.violations, record.workspace)
    if found:
        yield ""
        yield plural(len(found), "violation") + ":"
    for charge in found[:_MAX_CHARGES]:
        yield f"  {style('✗', State.REJECTED)} {charge.deed}  {style(f'(event {charge.seq})', dim=True)}"
        yield from (f"      {line}" for line in (*charge.route, charge.grounds))
    if len(found) > _MAX_CHARGES or review.violations_omitted:
        yield "  and more; list them all with: tracewake events RECORD --filter violations"
