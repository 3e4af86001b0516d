"""What a folder of evidence holds, as told by the code that knows that kind of folder.

A study holds no verdict: each record is judged by the export itself. All its text may come from a
candidate or a model, and is given raw. Its paths are relative to the folder, with `/` between names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct


class NamedFact(Struct, frozen=True):
    name: str
    value: str


class TranscriptMessage(Struct, frozen=True):
    """One message of a transcript."""

    role: str
    text: str


class StudyCondition(Struct, frozen=True):
    name: str
    description: str = ""
    figures: tuple[NamedFact, ...] = ()
    """Such as a mean score or a token sum. Each name is a column in the table of outcomes."""


class StudyCase(Struct, frozen=True, kw_only=True):
    """One attempt. It counts in every denominator, whether or not it left a record."""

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
    """Raw files that its page links to."""


class Study(Struct, frozen=True, kw_only=True):
    title: str
    conditions: tuple[StudyCondition, ...]
    cases: tuple[StudyCase, ...]
    label: str = ""
    """A caution for the top of every page, such as that the model was a script."""
    shortfall: str = ""
    """Why it is unfinished, if it is. Its bundle then shows this, and verifies as unfinished."""
    facts: tuple[NamedFact, ...] = ()
    files: tuple[str, ...] = ()
    signers: tuple[bytes, ...] = ()
    """The public keys that sealed anything other than the records, such as a plan."""


@dataclass(frozen=True)
class FolderKind:
    """A kind of folder. Its bundle holds a copy of the whole folder."""

    name: str
    """Stored in the manifest."""
    recognises: Callable[[Path], bool]
    read: Callable[[Path], Study]
    """A pure function of the folder's bytes, which are untrusted. It runs nothing, and raises
    TracewakeError if they contradict one another. Old bundles verify only while it gives the same study."""
