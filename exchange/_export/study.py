"""`Study`: the conditions and cases in a folder of evidence, as read by the code for that kind of folder.

A study holds no verdict: the export judges each record itself. All its text is unescaped, and may come from a
candidate or a model. Its paths are relative to the folder, and use `/`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct


class NamedFact(Struct, frozen=True):
    name: str
    value: str


class TranscriptMessage(Struct, frozen=True):
    role: str
    text: str


class StudyCondition(Struct, frozen=True):
    name: str
    description: str = ""
    figures: tuple[NamedFact, ...] = ()
    """Statistics such as a mean score or a token total. Each name is a column in the table of outcomes."""


class StudyCase(Struct, frozen=True, kw_only=True):
    """One attempt at a task. A case counts in every denominator, even if it left no record."""

    name: str
    condition: str
    record: str | None = None
    absence: str = ""
    """Why there is no record."""
    outcome: str = ""
    """One of a few short phrases, which are counted for each condition and offered as a filter."""
    facts: tuple[NamedFact, ...] = ()
    transcript: tuple[TranscriptMessage, ...] = ()
    files: tuple[str, ...] = ()
    """Raw files that the case's page links to."""


class Study(Struct, frozen=True, kw_only=True):
    title: str
    conditions: tuple[StudyCondition, ...]
    cases: tuple[StudyCase, ...]
    label: str = ""
    """A caution for the top of every page, such as that the model was a script."""
    shortfall: str = ""
    """Why the study is unfinished, if it is. The bundle then shows this text, and verifies as unfinished."""
    facts: tuple[NamedFact, ...] = ()
    files: tuple[str, ...] = ()
    signers: tuple[bytes, ...] = ()
    """The public keys that sealed anything other than the records, such as a plan."""


@dataclass(frozen=True)
class FolderKind:
    """A kind of evidence folder, such as a cohort. A bundle of one holds a copy of the whole folder."""

    name: str
    """The name that the bundle's manifest stores."""
    recognises: Callable[[Path], bool]
    read: Callable[[Path], Study]
    """Reads the study, as a pure function of the folder's untrusted bytes. Raises TracewakeError if files
    contradict one another. Old bundles verify only as long as this returns the same study for them.
    """


def study_of_folder(records: Sequence[str], title: str) -> Study:
    """Build a study from the records' relative paths. Each subfolder is a condition."""
    top = "(top level)" if any("/" in name for name in records) else title
    cases = tuple(StudyCase(name=it, condition=it.rpartition("/")[0] or top, record=it) for it in records)
    conditions = tuple(map(StudyCondition, dict.fromkeys(case.condition for case in cases)))
    return Study(title=title, conditions=conditions, cases=cases)
