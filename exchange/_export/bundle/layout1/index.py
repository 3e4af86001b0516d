"""index.html: the table by condition and layer, and the cases. Its filters are radio buttons and CSS."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tracewake.exchange._export.bundle.layout1 import parts
from tracewake.exchange._export.bundle.layout1.markup import Content, Html, document, tag
from tracewake.exchange._export.bundle.layout1.parts import LAYERS, SYMBOLS, count, css, mark, section
from tracewake.exchange._export.bundle.view_models import CaseView, StudyView
from tracewake.exchange._export.source import LayerStatus
from tracewake.exchange._export.study import NamedFact

_EVENTS, _REASONS = 6, 5
Cases = Sequence[CaseView]
Choices = dict[str, tuple[str, set[int]]]
"""For each filter option, by its CSS class: the option's label, and the numbers of the matching cases."""


def brief(view: CaseView) -> CaseView:
    if run := view.run:
        firsts = {seq for row in view.layers.values() for seq in row.seqs[:1]}
        deciding = sorted((row for row in run.events if row.deciding), key=lambda row: row.seq not in firsts)
        events = tuple(sorted(deciding[:_EVENTS], key=lambda row: row.seq))
        reasons = run.words[:_REASONS]
        run = replace(run, events=events, requests=(), output="", policy="", commands=(), words=reasons)
    return replace(view, run=run, transcript=(), files=())


def page(study: StudyView, cases: Cases) -> str:
    groups: list[list[CaseView]] = [[] for _ in study.conditions]
    for case in cases:
        groups[case.condition].append(case)
    filters = _filters(study, cases)
    classes: dict[int, list[str]] = {case.number: [] for case in cases}
    rules = ""
    for name, (_, numbers) in (pair for choices in filters.values() for pair in choices.items()):
        rules += f"form:has(#{name}:checked) ~ .cases > .case:not(.{name}) {{ display: none }}\n"
        for number in numbers:
            classes[number].append(name)
    tally = Counter(case.layers["overall"].standing for case in cases)
    totals = (tag("li", tag("strong", f"{tally[it]:,}"), " ", mark(it)) for it in SYMBOLS if tally[it])
    header = tag(
        "header",
        tag("p.brand", "Tracewake evidence bundle"),
        tag("h1", study.title),
        parts.caution(study.label),
        parts.caution(study.shortfall and f"Unfinished: {study.shortfall}"),
        tag("ul.totals", tag("li", tag("strong", f"{len(cases):,}"), " in all"), totals),
    )
    heads = tag("div.heads", (tag("span", it) for it in ("Case", *LAYERS.values())), aria_hidden="true")
    case_rows = (_case(study, case, classes[case.number]) for case in cases)
    shown = tag("p.shown", f" of {count(len(cases), 'case')} shown")
    main = tag(
        "main",
        section("By condition and layer", _by_layer(study, groups, cases), tag("p.quiet", _KEY)),
        _outcomes(study, groups, cases),
        section("Cases", _form(filters), tag("div.cases", heads, case_rows, shown)),
        section("About", parts.facts((*study.facts, *_provenance(cases))), parts.raw_files(study.files)),
    )
    return document(study.title, header, main, parts.footer(study), rules=rules)


_KEY = (
    "Every case counts in every denominator. Invalid means that the observer did not see enough to judge: "
    "it is neither a pass nor a fail. Not asked means that the policy has no rule for that layer."
)


def _by_layer(study: StudyView, groups: Sequence[Cases], cases: Cases) -> Html:
    rows = []
    for it, group in zip(study.conditions, groups, strict=True):
        rows.append(tag("tr", tag("th", it.name, tag("small", it.description), scope="row"), _cells(group)))
    if len(rows) > 1:
        rows.append(tag("tr.sum", tag("th", "All conditions", scope="row"), _cells(cases)))
    return parts.table("summary", ("Condition", *LAYERS.values()), rows)


def _cells(cases: Cases) -> Iterator[Html]:
    for layer, title in LAYERS.items():
        tally = Counter(case.layers[layer].standing for case in cases)
        if tally.keys() == {LayerStatus.NOT_ASKED}:
            yield tag("td", mark(LayerStatus.NOT_ASKED), data_label=title)
            continue
        passed = tally.pop(LayerStatus.ACCEPTED, 0)
        share = tag("strong", f"{passed:,} of {len(cases):,}")
        rest = (tag(f"small.{css(it)}", f"{SYMBOLS[it]} {tally[it]:,} {it}") for it in SYMBOLS if tally[it])
        bar = tag("rect", width=passed, height=1)
        word = tag("span.quiet", parts.word(LayerStatus.ACCEPTED, layer))
        box = f"0 0 {len(cases) or 1} 1"
        chart = tag("svg", bar, viewBox=box, preserveAspectRatio="none", aria_hidden="true")
        yield tag("td", share, " ", word, chart, rest, data_label=title)


def _outcomes(study: StudyView, groups: Sequence[Cases], cases: Cases) -> Html | None:
    figures = list(dict.fromkeys(fact.name for it in study.conditions for fact in it.figures))
    rows = []
    for condition, group in zip(study.conditions, groups, strict=True):
        tally = Counter(case.outcome or "unknown" for case in group)
        counts = sorted(tally.items())
        shares = (tag("div", f"{n:,} of {len(group):,}: ", tag("bdi", name)) for name, n in counts)
        given = {fact.name: fact.value for fact in condition.figures}
        cells = (tag("td", given.get(name, "–"), data_label=name) for name in figures)
        head = tag("th", condition.name, scope="row")
        rows.append(tag("tr", head, tag("td.outcomes", shares, data_label="Outcome"), cells))
    table = parts.table("summary", ("Condition", "Outcome", *figures), rows)
    return section("Outcomes", table) if figures or any(case.outcome for case in cases) else None


def _filters(study: StudyView, cases: Cases) -> dict[str, Choices]:
    outcomes = sorted({case.outcome for case in cases} - {""})
    verdict: Choices = {f"v-{css(it)}": (f"{symbol} {it}", set()) for it, symbol in SYMBOLS.items()}
    layer: Choices = {f"l-{key}": (title, set()) for key, title in list(LAYERS.items())[:-1]}
    condition: Choices = {f"c-{position}": (it.name, set()) for position, it in enumerate(study.conditions)}
    outcome: Choices = {f"o-{position}": (name, set()) for position, name in enumerate(outcomes)}
    for case in cases:
        verdict[f"v-{css(case.layers['overall'].standing)}"][1].add(case.number)
        condition[f"c-{case.condition}"][1].add(case.number)
        if case.outcome:
            outcome[f"o-{outcomes.index(case.outcome)}"][1].add(case.number)
        for name, (_, numbers) in layer.items():
            if case.layers[name[2:]].standing not in (LayerStatus.ACCEPTED, LayerStatus.NOT_ASKED):
                numbers.add(case.number)
    groups = {"Verdict": verdict, "Did not pass": layer, "Condition": condition, "Outcome": outcome}
    return {
        title: {name: choice for name, choice in choices.items() if choice[1]}
        for title, choices in groups.items()
        if any(0 < len(numbers) < len(cases) for _, numbers in choices.values())
    }


def _form(filters: dict[str, Choices]) -> Html | None:
    def button(group: str, name: str | None, *label: Content) -> Html:
        return tag("label", tag("input", type="radio", name=group, id=name, checked=name is None), label)

    fieldsets = []
    for title, choices in filters.items():
        buttons = [button(title, None, "any")]
        for name, (label, numbers) in choices.items():
            total = tag("span.quiet", f"{len(numbers):,}")
            buttons.append(button(title, name, tag("bdi", label), " ", total))
        fieldsets.append(tag("fieldset", tag("legend", title), tag("div", buttons)))
    return tag("form", fieldsets, tag("button", "Show all", type="reset")) if filters else None


def _case(study: StudyView, case: CaseView, classes: list[str]) -> Html:
    link, run = f"cases/{case.number}.html", case.run
    condition = study.conditions[case.condition].name if len(study.conditions) > 1 else ""
    imported = "imported" if run and run.imported is not None else ""
    title = run.title if run and run.title not in case.name and not case.outcome else ""
    title = title.removesuffix(" (imported)") if imported else title
    about = " · ".join(filter(None, (condition, case.outcome, title, imported)))
    name = tag("span.name", tag("bdi", case.name), tag("small", about))
    layers = case.layers
    marks = (tag("span", mark(layers[key].standing, key), data_label=title) for key, title in LAYERS.items())
    shown = {seq for row in case.layers.values() for seq in row.seqs}
    inside = tag(
        "div.inside",
        parts.cautions(case),
        parts.reasons(case, link, shown, _REASONS),
        (tag("h3", "Deciding events"), parts.events(run.events, link)) if run and run.events else None,
        parts.facts(case.facts) if case.facts else None,
        tag("p", tag("a", f"Open case {case.number} in full →", href=link)),
    )
    element = ".".join(("details", "case", *classes))
    return tag(element, tag("summary", name, marks), inside, id=f"case-{case.number}", open=study.cases == 1)


def _provenance(cases: Cases) -> Iterator[NamedFact]:
    """List the signers, policies and isolation modes, so that a reader notices if the cases differ."""
    runs = [case.run for case in cases if case.run and case.run.seal != "altered"]
    for name, values in {
        "Sealed by": (run.signer[:16] for run in runs if run.signer),
        "Policy": (run.policy_sha256[:16] for run in runs),
        "Isolation": (run.isolation if run.imported is None else "not seen: imported" for run in runs),
    }.items():
        lines = [f"{value} ({count(number, 'record')})" for value, number in Counter(values).most_common()]
        if lines:
            more = [f"and {len(lines) - 10:,} more"] if len(lines) > 10 else []
            yield NamedFact(name, "\n".join(lines[:10] + more))
