"""What the index and the page of a case share."""

from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from tracewake.exchange._export.bundle.layout1.markup import Content, Html, tag
from tracewake.exchange._export.bundle.view_models import CaseView, EventRow, ReasonRow, StudyView
from tracewake.exchange._export.source import LayerStatus
from tracewake.exchange._export.study import NamedFact

LAYERS = {
    "evidence": "Evidence",
    "artifact": "Final file",
    "service": "Service",
    "behavior": "Behavior",
    "overall": "Overall",
}
SYMBOLS = {
    LayerStatus.ACCEPTED: "✓",
    LayerStatus.REJECTED: "✗",
    LayerStatus.INVALID: "!",
    LayerStatus.UNREADABLE: "?",
    LayerStatus.NO_RECORD: "∅",
    LayerStatus.NOT_ASKED: "–",
}
_INERT = (".json", ".jsonl", ".txt")
"""A browser shows these as text. A link to any other raw file could run what a candidate wrote."""


def css(standing: LayerStatus) -> str:
    return standing.replace(" ", "-")


def word(standing: LayerStatus, layer: str = "") -> str:
    return "valid" if (layer, standing) == ("evidence", LayerStatus.ACCEPTED) else standing.value


def mark(standing: LayerStatus, layer: str = "") -> Html:
    return tag(f"span.mark.{css(standing)}", tag("b", SYMBOLS[standing]), " ", word(standing, layer))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def caution(text: str) -> Html | None:
    return tag("p.caution", text, role="note") if text else None


def section(title: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), content)


def table(name: str, heads: Iterable[str], rows: Content) -> Html:
    head = tag("thead", tag("tr", (tag("th", text, scope="col") for text in heads)))
    return tag("div.frame", tag(f"table.{name}", head, tag("tbody", rows)))


def facts(pairs: Iterable[NamedFact]) -> Html:
    return tag("dl.facts", (tag("div", tag("dt", it.name), tag("dd", it.value)) for it in pairs))


def raw_files(names: Iterable[str], up: str = "") -> Html:
    links = (
        tag("a", name, href=f"{up}evidence/{quote(name)}") if name.endswith(_INERT) else name
        for name in names
    )
    return tag("ul.files", (tag("li", tag("code", link)) for link in links))


def cautions(sheet: CaseView) -> Iterator[Html | None]:
    if sheet.copy_of:
        yield caution(f"This is the very record of case {sheet.copy_of}, so that run counts twice.")
    if sheet.run and sheet.run.seal == "altered":
        yield caution("The seal of this record is broken. Nothing that it holds can be trusted.")
    if sheet.run and sheet.run.imported is not None:
        yield caution(f"Imported from {sheet.run.imported}: Tracewake did not see this run, only its log.")
    if sheet.run and sheet.run.unobserved_steps:
        steps = count(sheet.run.unobserved_steps, "step")
        yield tag("p.quiet", f"{steps} ran no traced command, which the verdict does not cover.")


def reasons(sheet: CaseView, page: str, shown: set[int], limit: int | None = None) -> Html:
    """Each layer with its grounds. `shown` holds the events that have a row on `page`."""
    rows = []
    for layer, title in list(LAYERS.items())[:-1]:
        row = sheet.layers[layer]
        said = list(row.words)
        if layer == "artifact" and row.seqs:
            said.append(ReasonRow("the last change to it", row.seqs[-1]))
        if layer == "behavior" and sheet.run:
            said += sheet.run.words
        items = [_remark(remark, page, shown) for remark in said[:limit]]
        if len(said) > len(items):
            items.append(tag("li", tag("a", "and more", href=page)))
        rows.append(
            tag("div", tag("dt", title), tag("dd", mark(row.standing, layer)), tag("dd", tag("ul", items)))
        )
    return tag("dl.layers", rows)


def _remark(remark: ReasonRow, page: str, shown: set[int]) -> Html:
    place = f"event {remark.seq}"
    link = tag("a.at", place, href=f"{page}#e{remark.seq}") if remark.seq in shown else tag("span.at", place)
    details = (tag("small", text) for text in remark.details)
    return tag("li", tag("bdi", remark.text), (" ", link) if remark.seq else None, details)


def events(rows: Sequence[EventRow], page: str = "", total: int | None = None) -> Html:
    """With `total`, each run of events that is left out gets a row that says so."""
    lines, last = [], 0
    for row in rows:
        lines += [_skipped(row.seq - last - 1) if total else None, _event(row, page)]
        last = row.seq
    lines.append(_skipped(total - last) if total else None)
    return table("events", ("Event", "Seconds", "Process", "Operation", "On", "Result"), lines)


def _skipped(number: int) -> Html | None:
    text = f"{count(number, 'event')} not shown here"
    return tag("tr.skipped", tag("td", text, colspan=6)) if number > 0 else None


def _event(row: EventRow, page: str) -> Html:
    kind, symbol, meaning = "routine" * row.routine, "", None
    if not row.permitted:
        kind, symbol, meaning = "violation", "✗", "violation"
    elif row.deciding:
        kind, symbol, meaning = "deciding", "▶", "deciding event"
    return tag(
        f"tr.{kind}",
        tag("td", tag("b", symbol, title=meaning), tag("a", str(row.seq), href=f"{page}#e{row.seq}")),
        tag("td", f"{row.micros // 10**6}.{row.micros // 1000 % 1000:03}"),
        tag("td", tag("bdi", row.program), " ", tag("span.quiet", str(row.pid))),
        tag("td", row.operation),
        tag("td", tag("bdi", row.subject), (tag("small", text) for text in row.words)),
        tag("td", row.result),
        id=None if page else f"e{row.seq}",
    )


def footer(study: StudyView) -> Html:
    return tag(
        "footer",
        tag(
            "p",
            "A page proves nothing by itself. ",
            tag("code", "tracewake verify BUNDLE --signer KEY"),
            " computes every verdict and page again from the raw evidence, and runs nothing.",
        ),
        tag("p", "Gathered by the key ", tag("code", study.exporter[:16]), "."),
    )
