"""A layout turns sheets into pages. A bundle names its own, and is always verified with that one.

So a released layout never changes, not by a byte. To change the pages, add a layout and make it `NEWEST`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracewake.exchange._export.bundle.layout1 import case, index
from tracewake.exchange._export.bundle.view_models import CaseView, StudyView

INDEX = "index.html"
STUDY = "study.json"


@dataclass(frozen=True)
class PageLayout:
    case_page: Callable[[StudyView, CaseView], str]
    brief: Callable[[CaseView], CaseView]
    """Drops what the index does not show, since that needs every case at once."""
    index_page: Callable[[StudyView, Sequence[CaseView]], str]


LAYOUTS = {1: PageLayout(case.page, index.brief, index.page)}
NEWEST = 1


def case_name(sheet: CaseView, suffix: str) -> str:
    return f"cases/{sheet.number}.{suffix}"
