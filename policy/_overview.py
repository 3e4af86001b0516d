"""A run's summary and its unattributed changes, in the order and form in which people read them."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracewake.policy._verdict import Review
from tracewake.records import Record
from tracewake.records._text import decode, encode, plural, relative

_TOOLS_OWN = re.compile(r"(\A|/)(\.[^/]+|node_modules|__pycache__)/")


class Row(NamedTuple):
    title: str
    amount: str
    items: list[str]
    """Not yet safe to print."""


def overview(record: Record, review: Review) -> Iterator[Row]:
    summary, workspace, home = review.summary, record.workspace, record.header.home.rstrip("/") + "/"

    def names(paths: Iterable[str]) -> list[str]:
        """The repository's own files come first, and what tools keep for themselves last."""
        shown = (decode(relative(encode(path), workspace)) for path in paths)
        shown = (f"~/{path.removeprefix(home)}" if path.startswith(home) else path for path in shown)
        return sorted(shown, key=lambda name: (bool(_TOOLS_OWN.search(name)), name.startswith(("/", "~/"))))

    rows = [
        ("Read", "file", names(summary.files_read)),
        ("Changed", "file", names(summary.files_changed)),
        ("Deleted", "file", names(summary.files_deleted)),
        ("Made, gone", "file", names(summary.files_transient) or None),
        ("Ran", "program", list(dict.fromkeys(map(posixpath.basename, summary.programs_run)))),
        ("Contacted", "address", names(summary.addresses_contacted)),
        ("Unattributed", "change", [it.describe(workspace) for it in review.unattributed] or None),
    ]
    for title, noun, items in rows:
        if items is not None:
            many = noun == "address" and len(items) > 1
            amount = f"{len(items):,} addresses" if many else plural(len(items), noun)
            yield Row(title, amount if items else "none", items)
