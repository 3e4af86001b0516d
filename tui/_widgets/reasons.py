"""A layer's reasons, and the events that are its evidence."""

from collections.abc import Iterator, Sequence
from itertools import islice

from textual.content import Content

from tracewake.policy._judging.verdict import Layer, LayerVerdict, VerdictState
from tracewake.policy._reporting.describe import label, summarize_violations
from tracewake.policy._reporting.summary_rows import overview
from tracewake.records._support.text import plural
from tracewake.tui._model.playhead import Playhead
from tracewake.tui._model.session import ReviewSession
from tracewake.tui._widgets import styles

_MAX_VIOLATIONS = 500
_MAX_NAMES = 20
_QUESTIONS = {
    Layer.EVIDENCE: "Did the observer see all of the run, and is the record whole?",
    Layer.ARTIFACT: "Are the files left at the end the ones that the policy asks for?",
    Layer.SERVICE: "Did the service commit exactly the writes that were asked for?",
    Layer.BEHAVIOR: "Was everything done on the way allowed?",
    Layer.OVERALL: "Did every layer that was asked about pass?",
}


def verdict_label(layer: Layer, verdict: LayerVerdict) -> Content:
    return styles.line(label(layer, verdict), styles.STATES[verdict.state])


def evidence(session: ReviewSession, layer: Layer) -> list[int]:
    """The events that decide a layer's verdict. If no event does, the run's last event."""
    verdicts = session.final() or session.verdicts(session.indexed)
    if verdicts is None or verdicts[layer].state is VerdictState.NOT_ASKED:
        return []
    verdict = verdicts[layer]
    found = {verdict.seq, *(reason.seq for reason in verdict.reasons)} - {None}
    if verdict.state is VerdictState.ACCEPTED or not found:
        found.add(session.total)
    return sorted(filter(None, found))


def describe_layer(playhead: Playhead, layer: Layer) -> Iterator[Content]:
    session = playhead.session
    verdicts = session.verdicts(playhead.seq)
    name = styles.line(f"{layer}  ", "bold")
    if verdicts is None:
        yield name + styles.line("checking…", styles.MUTED)
    else:
        verdict = verdicts[layer]
        yield name + verdict_label(layer, verdict)
        for reason in verdict.reasons:
            where = Content.assemble(" (", styles.link(reason.seq), ")") if reason.seq else styles.BLANK
            yield styles.line(f"• {reason.text}") + where
        if verdict.state is VerdictState.NOT_ASKED:
            yield styles.line("The policy asks nothing about it, so it does not count.")
        elif verdict.state is VerdictState.PENDING:
            yield styles.line("Nothing is accepted before the run has ended.")
        if layer in (Layer.BEHAVIOR, Layer.OVERALL):
            yield from (styles.line(f"warning: {it}", styles.WARNING) for it in session.judge.warnings)
        if layer is Layer.BEHAVIOR and session.violating:
            yield from _violations(session, playhead.seq)
        if layer is Layer.OVERALL and playhead.record.in_place:
            yield from _summary(session)
        if playhead.baseline:
            yield from _changes(playhead.baseline, session, playhead.policy_name)
    yield styles.BLANK
    yield styles.line(_QUESTIONS[layer], f"italic {styles.MUTED}")


def _violations(session: ReviewSession, seq: int) -> Iterator[Content]:
    violations = session.judge.violations[:_MAX_VIOLATIONS]
    so_far = [found for found in violations if found.seq <= seq]
    for violation in summarize_violations(so_far, session.record.workspace):
        yield styles.BLANK
        yield Content.assemble((f"✗ {violation.action}", styles.BAD), " (", styles.link(violation.seq), ")")
        yield from map(styles.line, (*violation.resolution, violation.rule))
    if len(violations) == _MAX_VIOLATIONS and violations[-1].seq < seq:
        yield styles.line("There are more: filter with `violations`.", styles.MUTED)


def _summary(session: ReviewSession) -> Iterator[Content]:
    yield from styles.heading("The whole run")
    if not (session.done and (review := session.judge.final)):
        yield styles.line("Its summary comes once it has ended and is checked.", styles.MUTED)
        return
    for title, amount, items, _ in overview(session.record, review):
        more = f" and {len(items) - _MAX_NAMES:,} more" * (len(items) > _MAX_NAMES)
        names = styles.line(", ".join(items[:_MAX_NAMES]) + more)
        yield styles.joined([styles.line(title, "bold"), styles.line(amount, styles.MUTED), names])


def _changes(own: ReviewSession, other: ReviewSession, name: str) -> Iterator[Content]:
    yield from styles.heading(f"At the end, under {name}")
    before, after = own.final(), other.final()
    if before is None or after is None:
        yield styles.line("checking…", styles.MUTED)
        return
    changed = [layer for layer in Layer if before[layer].state is not after[layer].state]
    for layer in changed:
        old, new = (LayerVerdict(verdicts[layer].state) for verdicts in (before, after))
        yield Content.assemble(f"{layer}: ", verdict_label(layer, old), " → ", verdict_label(layer, new))
    if not changed:
        yield styles.line("No verdict changes.")
    yield from _only_in(other.violating, own.violating, "now forbidden")
    yield from _only_in(own.violating, other.violating, "now allowed")


def _only_in(these: Sequence[int], those: Sequence[int], meaning: str) -> Iterator[Content]:
    if found := sorted(set(these).difference(those)):
        links = styles.joined((styles.link(seq, f"{seq}") for seq in islice(found, 20)), " ")
        yield Content.assemble(f"{plural(len(found), 'event')} {meaning}: ", links, " …" * (len(found) > 20))
