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
_TEXT_SUFFIXES = (".json", ".jsonl", ".txt")
"""Suffixes that a browser shows as text. A link to any other file could run a candidate's script."""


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
    folder = f"{up}evidence/"
    links = (tag("a", it, href=folder + quote(it)) if it.endswith(_TEXT_SUFFIXES) else it for it in names)
    return tag("ul.files", (tag("li", tag("code", link)) for link in links))


def cautions(view: CaseView) -> Iterator[Html | None]:
    if view.copy_of:
        yield caution(f"This is the very record of case {view.copy_of}, so that run counts twice.")
    if view.run and view.run.seal == "altered":
        yield caution("The seal of this record is broken. Nothing that it holds can be trusted.")
    if view.run and view.run.imported is not None:
        yield caution(f"Imported from {view.run.imported}: Tracewake did not see this run, only its log.")
    if view.run and view.run.unobserved_steps:
        steps = count(view.run.unobserved_steps, "step")
        yield tag("p.quiet", f"{steps} ran no traced command, which the verdict does not cover.")


def reasons(view: CaseView, page: str, shown: set[int], limit: int | None = None) -> Html:
    """Render each layer's status and reasons. `shown` holds the events that have a row on `page`."""
    rows = []
    for layer, title in list(LAYERS.items())[:-1]:
        row = view.layers[layer]
        stated = list(row.words)
        if layer == "artifact" and row.seqs:
            stated.append(ReasonRow("the last change to it", row.seqs[-1]))
        if layer == "behavior" and view.run:
            stated += view.run.words
        items = [_reason_item(reason, page, shown) for reason in stated[:limit]]
        if len(stated) > len(items):
            items.append(tag("li", tag("a", "and more", href=page)))
        standing = tag("dd", mark(row.standing, layer))
        rows.append(tag("div", tag("dt", title), standing, tag("dd", tag("ul", items))))
    return tag("dl.layers", rows)


def _reason_item(reason: ReasonRow, page: str, shown: set[int]) -> Html:
    position = f"event {reason.seq}"
    is_shown = reason.seq in shown
    link = tag("a.at", position, href=f"{page}#e{reason.seq}") if is_shown else tag("span.at", position)
    details = (tag("small", text) for text in reason.details)
    return tag("li", tag("bdi", reason.text), (" ", link) if reason.seq else None, details)


def events(rows: Sequence[EventRow], page: str = "", total: int | None = None) -> Html:
    """Render the event table. With `total`, each range of omitted events gets a row that counts them."""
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
    command = tag("code", "tracewake verify BUNDLE --signer KEY")
    effect = " computes every verdict and page again from the raw evidence, and runs nothing."
    exporter = tag("p", "Gathered by the key ", tag("code", study.exporter[:16]), ".")
    return tag("footer", tag("p", "A page proves nothing by itself. ", command, effect), exporter)
