"""Styles by meaning, and small pieces of layout. Text is made into `Content` here, never parsed as markup."""

from collections.abc import Iterable, Iterator

from rich.cells import cell_len, set_cell_size
from textual.content import Content

from tracewake.policy._judging.verdict import VerdictState
from tracewake.records._support.text import printable

GOOD = "$text-success"
BAD = "$text-error"
WARNING = "$text-warning"
ACCENT = "$text-primary"
MUTED = "$foreground 60%"
FAINT = "$foreground 35%"
STATES = {
    VerdictState.ACCEPTED: GOOD,
    VerdictState.REJECTED: BAD,
    VerdictState.INVALID: WARNING,
    VerdictState.PENDING: "$foreground 80%",
    VerdictState.NOT_ASKED: MUTED,
}
BLANK = Content("")
_MAX_LINE_BYTES = 4096


def line(text: str, style: str = "") -> Content:
    return Content.assemble((printable(text), style))


def heading(text: str) -> Iterator[Content]:
    yield BLANK
    yield line(text, f"bold {ACCENT}")


def field(name: str, value: object) -> Content:
    return Content.assemble((f"{name:<9}", MUTED), printable(str(value)))


def link(seq: int, text: str = "") -> Content:
    return Content.assemble((text or f"event {seq:,}", f"underline {ACCENT} @click=screen.go({seq:d})"))


def spread(left: Content, right: Content, width: int) -> Content:
    """One line with a part at each edge. The left part is truncated if both do not fit."""
    room = max(0, width - right.cell_length - bool(right))
    return Content.assemble(left.truncate(room, ellipsis=True, pad=True), " " if right else "", right)


def joined(parts: Iterable[Content], separator: str = "  ") -> Content:
    return Content(separator).join(part for part in parts if part)


def fit(text: str, width: int) -> str:
    """Padded or cut to this many cells."""
    width = max(width, 1)
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def tail(text: str, width: int) -> str:
    """Shorten a path by cutting its start, because the file name matters most."""
    if cell_len(text) <= width:
        return text
    end = text[max(0, len(text) - width + 1) :]
    while cell_len(end) >= max(width, 1):
        end = end[1:]
    return f"…{end}"


def quoted(data: bytes, style: str = "") -> Iterator[Content]:
    """The candidate's bytes as lines, each behind a bar so that it cannot pass for Tracewake's own text."""
    start = 0
    while start < len(data):
        end = data.find(b"\n", start, start + _MAX_LINE_BYTES)
        part = data[start : start + _MAX_LINE_BYTES if end < 0 else end]
        yield quote(part, style)
        start += len(part) + (end >= 0)


BAR = "▏"


def quote(part: bytes, style: str = "") -> Content:
    text = printable(part[:_MAX_LINE_BYTES], keep="\t").expandtabs(4)
    return Content.assemble((BAR, FAINT), (text + "…" * (len(part) > _MAX_LINE_BYTES), style))
