"""The page of one case."""

import shlex
from collections.abc import Iterator

from tracewake.exchange._export.bundle.layout1 import parts
from tracewake.exchange._export.bundle.layout1.markup import Html, document, tag
from tracewake.exchange._export.bundle.layout1.parts import count, section
from tracewake.exchange._export.bundle.view_models import CaseView, RunView, StudyView
from tracewake.exchange._export.study import NamedFact


def page(study: StudyView, case: CaseView) -> str:
    run = case.run
    back = tag("a", "← ", tag("bdi", study.title), href=f"../index.html#case-{case.number}")
    about = [NamedFact("Condition", study.conditions[case.condition].name)]
    about += [NamedFact("Outcome", case.outcome)] if case.outcome else []
    brand = tag("p.brand", back, f" · case {case.number:,} of {study.cases:,}")
    heading = tag("h1", tag("bdi", case.name), " ", parts.mark(case.layers["overall"].standing))
    header = tag("header", brand, heading, parts.caution(study.label), parts.cautions(case))
    main = tag(
        "main",
        section("Verdict", parts.reasons(case, "", {row.seq for row in run.events} if run else set())),
        section("About", parts.facts((*about, *case.facts, *(_about(run) if run else ())))),
        _evidence(run) if run else None,
        _transcript(case) if case.transcript else None,
        _policy(run) if run else None,
        _raw(case),
    )
    return document(case.name, header, main, parts.footer(study))


def _about(run: RunView) -> Iterator[NamedFact]:
    if run.title:
        yield NamedFact("Title", run.title)
    yield NamedFact("Run", run.run_id)
    yield NamedFact("Started", run.started)
    reach = "; the candidate could reach the observer's files" if run.observer_reachable else ""
    yield NamedFact("Isolation", run.isolation + reach)
    yield NamedFact("Exit status", "none" if run.exit_code is None else str(run.exit_code))
    if run.uncharged_steps:
        share = f"{run.uncharged_steps:,} of {run.steps:,}"
        yield NamedFact("The harness's steps", f"{share}, not charged to the agent")
    signer = f", by the key {run.signer[:16]}" if run.signer and run.seal != "altered" else ""
    yield NamedFact("Seal", run.seal + signer)


def _evidence(run: RunView) -> Iterator[Html]:
    if run.commands:
        commands = tag("ol", (tag("li", _verbatim(it)) for it in run.commands))
        yield section("Steps", commands, _rest(run.steps, len(run.commands), "step"))
    if run.events:
        routine = sum(row.routine for row in run.events)
        switch = tag("input", type="checkbox", id="routine")
        label = f" Show {count(routine, 'routine event')} too, such as loading libraries"
        totals = f"{count(run.event_count, 'event')}, of which {run.violating_events:,} broke the policy."
        toggle = tag("p", tag("label", switch, label)) if routine else None
        table = parts.events(run.events, total=run.event_count)
        yield section("Events", tag("p.quiet", totals), toggle, table)
    if run.requests:
        requests = []
        for it in run.requests:
            request_line = tag("bdi", it.line.strip() or "no request")
            heading = tag("h3", request_line, tag("span.at", f" event {it.seq}"))
            answer = f"answered {it.status or 'nothing'}, {'' if it.committed else 'not '}committed"
            body = _verbatim(it.body) if it.body else None
            requests.append(tag("div.turn", heading, tag("p.quiet", answer), body))
        rest = _rest(run.request_count, len(run.requests), "request")
        yield section("Requests to the service", requests, rest)
    if run.output:
        caution = tag("p.quiet", "What the candidate printed is never evidence.")
        yield section("Output", caution, _verbatim(run.output))


def _transcript(case: CaseView) -> Html:
    caution = tag("p.quiet", "What a model says is never evidence.")
    turns = (tag("div.turn", tag("h3", turn.role), _verbatim(turn.text)) for turn in case.transcript)
    return section("Transcript", caution, turns, _rest(case.turns, len(case.transcript), "message"))


def _policy(run: RunView) -> Html:
    digest = tag("p.quiet", "SHA-256 ", tag("code", run.policy_sha256))
    return section("Policy", digest, _verbatim(run.policy))


def _raw(case: CaseView) -> Html:
    replay = None
    if case.record is not None:
        command = f"tracewake replay {shlex.quote(f'evidence/{case.record}')}"
        replay = tag("p", "Step through every event, from the bundle's folder: ", tag("code", command))
    data = tag("p", tag("a", "This page as JSON", href=f"{case.number}.json"))
    return section("Raw evidence", replay, parts.raw_files(case.files, "../"), data)


def _verbatim(text: str) -> Html:
    # A browser would drop a newline that came straight after <pre>.
    return tag("pre", tag("samp", text))


def _rest(total: int, shown: int, noun: str) -> Html | None:
    return tag("p.quiet", f"The first {shown:,} of {count(total, noun)}.") if total > shown else None
