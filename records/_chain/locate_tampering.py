"""Finds the steps and files that an alteration affects. It runs only after the verifier has found one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from tracewake.records._chain.entries import Action, EntryOrigin, Observation
from tracewake.records._chain.jsonl import read_entries
from tracewake.records._chain.result import Alteration
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import FileState, FileVersion
from tracewake.records._storage.store import RecordStore
from tracewake.records._storage.stream import StreamReader
from tracewake.records._support.text import decode


@dataclass(frozen=True)
class FileReference:
    """One place where a record refers to a file by its hash."""

    digest: str
    what: str
    when: str
    step: int | None = None

    def __str__(self) -> str:
        return f"{self.what} {self.when}"


def file_references(store: RecordStore, digests: Collection[str]) -> Iterator[FileReference]:
    for entry in read_entries(store):
        if isinstance(entry.body, Observation) and (shot := entry.body.screenshot):
            for digest, what in ((shot.sha256, "the screenshot"), (shot.thumbnail, "the thumbnail")):
                if digest and digest in digests:
                    yield FileReference(digest, what, f"of step {entry.step}", entry.step)
    for file, when in _file_states(store):
        if file.digest and file.digest in digests:
            yield FileReference(file.digest, decode(file.path), when)
        elif file.redacted and file.redacted in digests:
            yield FileReference(file.redacted, f"the redacted copy of {decode(file.path)}", when)


def locate(store: RecordStore, faults: list[Alteration]) -> list[Alteration]:
    digests = {fault.digest for fault in faults if fault.digest}
    found = list(file_references(store, digests)) if digests else []
    located = []
    for fault in faults:
        if fault.events:
            fault = replace(fault, steps=_steps_among(store, *fault.events))
        elif own := [use for use in found if use.digest == fault.digest]:
            problem = f"{own[0].what if own[0].step else own[0]} was altered: {fault.problem}"
            fault = replace(fault, problem=problem, steps=tuple(use.step for use in own if use.step))
        located.append(fault)
    return located


def _file_states(store: RecordStore) -> Iterator[tuple[FileState, str]]:
    for file in StreamReader(store, StreamName.FIRST_INVENTORY, FileState):
        yield file, "before the run"
    for version in StreamReader(store, StreamName.VERSIONS, FileVersion):
        yield version.file, f"just before event {version.seq}"
    for file in StreamReader(store, StreamName.LAST_INVENTORY, FileState):
        yield file, "at the end of the run"


def _steps_among(store: RecordStore, first: int, last: int) -> tuple[int, ...]:
    steps: list[int] = []
    for entry in read_entries(store):
        if isinstance(entry.body, Action) and entry.origin is not EntryOrigin.REPORTED and entry.seq <= last:
            if entry.seq <= first:
                steps.clear()
            steps.append(entry.step)
    return tuple(steps)
