"""A layout turns sheets into pages. A bundle names its own, and is always verified with that one.

So a released layout never changes, not by a byte. To change the pages, add a layout and make it `NEWEST`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracewake.exchange._export.bundle.layout1 import case, index
from tracewake.exchange._export.bundle.view_models import CaseSheet, StudySheet

INDEX = "index.html"
STUDY = "study.json"


@dataclass(frozen=True)
class Layout:
    case_page: Callable[[StudySheet, CaseSheet], str]
    brief: Callable[[CaseSheet], CaseSheet]
    """Drops what the index does not show, since that needs every case at once."""
    index_page: Callable[[StudySheet, Sequence[CaseSheet]], str]


LAYOUTS = {1: Layout(case.page, index.brief, index.page)}
NEWEST = 1


def case_name(sheet: CaseSheet, suffix: str) -> str:
    return f"cases/{sheet.number}.{suffix}"
