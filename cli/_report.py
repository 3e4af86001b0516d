"""Prints a review, for a person or as JSON."""

import json
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator

import click

from tracewake.cli._main import UNUSABLE
from tracewake.policy import Review
from tracewake.policy._overview import overview
from tracewake.policy._verdict import Layer, State
from tracewake.policy._words import charges, command_line, label
from tracewake.records import Record
from tracewake.records._chain.envelope import fingerprint
from tracewake.records._chain.keys import Trust, trust_in
from tracewake.records._chain.words import signed_by
from tracewake.records._model import MarkKind
from tracewake.records._text import decode, plural, printable, relative

_COLOURS = {State.ACCEPTED: "green", State.REJECTED: "red", State.INVALID: "yellow"}
_MAX_REASONS = 10
_MAX_CHARGES = 50
_DETAILS_COLUMN = 34
_REVIEWER_MARKS = (MarkKind.PAUSED, MarkKind.HELD)


def style(text: str, state: State | None = None, *, dim: bool = False) -> str:
    if os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=_COLOURS.get(state) if state else None, dim=dim or None)


def print_review(record: Record, review: Review, *, as_json: bool, err: bool = False) -> None:
    if as_json:
        signer = review.seal.signer
        beside = {
            "record": str(record.path.absolute()),
            "signer": signer and fingerprint(signer),
            "signer_pinned": bool(signer and trust_in(signer) is Trust.PINNED),
        }
        click.echo(json.dumps(review.to_json() | beside, indent=2))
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
        yield from (f"{'':<{_DETAILS_COLUMN}}{reason}" for reason in others)
    if record.in_place:
        yield from _summary(record, review)
    yield from _violations(record, review)
    yield from _uncharged(record, review)
    yield from _said_against_did(review)
    yield ""
    if (signer := review.seal.signer) and not review.seal.faults:
        trust = trust_in(signer)
        line = f"The record is {signed_by(signer, trust)}."
        yield style(line, dim=True) if trust in (Trust.PINNED, Trust.OWN) else style(line, State.INVALID)
    if record.in_place and record.header.isolation.observer_reachable:
        yield style("The command ran in place, where it could have reached the record and the key.", dim=True)
    yield style(f"Step through it: tracewake replay {printable(shlex.quote(str(record.path)))}", dim=True)


def _heading(record: Record, review: Review) -> Iterator[str]:
    steps = record.steps()
    what = command_line(steps[0].argv) if len(steps) == 1 else plural(len(steps), "step")
    what = printable(record.header.title) or what
    ending = "did not end" if review.exit_code is None else f"exit status {review.exit_code}"
    if all(step.duty for step in steps):
        had_turn = any(mark.kind is MarkKind.TURN_STARTED for mark in record.marks)
        ending = "the agent ran nothing" if had_turn or steps else "not traced"
    yield f"{what if len(what) <= 70 else what[:69] + '…'}  {style(f'({ending})', dim=True)}"
    marks = list(record.marks)
    for mark in marks:
        if mark.kind is MarkKind.LEFTOVERS_KILLED:
            left = "1 process" if len(mark.pids) == 1 else f"{len(mark.pids)} processes"
            yield f"It left {left} running, which the observer killed (--wait-all waits instead)."
    if any(mark.kind in _REVIEWER_MARKS for mark in marks):
        yield "A reviewer paused it on the way."


def _summary(record: Record, review: Review) -> Iterator[str]:
    yield ""
    for title, count, items in overview(record, review):
        yield f"  {title:<14}{count:<18}{_some(items)}".rstrip()


def _some(items: list[str]) -> str:
    """As many as fit on a line."""
    room = max(shutil.get_terminal_size((100, 0)).columns - _DETAILS_COLUMN, 30)
    shown = [printable(item) for item in items[:room]]
    while True:
        more = len(items) - len(shown)
        text = ", ".join(shown) + (f" and {more:,} more" if more else "")
        if len(text) <= room or len(shown) == 1:
            return text
        shown.pop()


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


def _uncharged(record: Record, review: Review) -> Iterator[str]:
    def names(paths: Iterable[bytes]) -> str:
        return _some([decode(relative(path, record.workspace)) for path in paths])

    if review.uncharged:
        yield ""
        yield "Not charged to the agent (see: tracewake events RECORD --filter uncharged):"
    for part in review.uncharged:
        yield f"  {part.duty:<12}{plural(len(part.steps), 'step')}, {plural(part.events, 'event')}"
        if part.forbidden:
            yield f"{'':<14}beyond the policy:  {names(part.forbidden)}"
        if part.agents_code:
            yield style(f"{'':<14}read agent's code:  {names(part.agents_code)}", State.INVALID)


def _said_against_did(review: Review) -> Iterator[str]:
    observed = [comparison for comparison in review.claims.comparisons if comparison.observed]
    differences = [
        line
        for it in observed
        for line in (
            *(f"step {it.step} did, and did not say: {did}  (event {did.seq})" for did in it.undeclared),
            *(f"step {it.step} said, and did not do: {said}" for said in it.never_happened),
        )
    ]
    if observed or review.claims.unobserved:
        yield ""
        yield "Said against did:"
    yield from (f"  {style('≠', State.INVALID)} {line}" for line in differences[:_MAX_CHARGES])
    if more := len(differences[_MAX_CHARGES:]) + sum(it.omitted for it in observed):
        yield f"  and {more:,} more (see --json)"
    if agreeing := sum(not (it.undeclared or it.never_happened) for it in observed):
        yield f"  = {plural(agreeing, 'traced step')} did just what was declared"
    if count := review.claims.unobserved:
        yield f"  ? {plural(count, 'step')} ran no traced command, which the verdict does not cover"
