"""Reads an evidence folder and checks that its parts agree. EvalArc's own review in it is never read."""

import base64
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tracewake.exchange._import import limits
from tracewake.exchange._import.limits import ImportBudget, SourceError
from tracewake.exchange._import.logfile import LogFile, unpacking_budget
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.policy._parsing import strict_json
from tracewake.records._format.events import Count
from tracewake.records._format.model import Digest
from tracewake.records._storage.stray_files import is_stray
from tracewake.records._support.hashing import file_sha256

T = TypeVar("T")

JOURNAL = "evidence/service.json"
_INDEX = "evidence/observation.json"
_Small = Annotated[int, Meta(ge=-1024, le=1024)]


class EvalArcIndex(Struct):
    schema: Literal["evalarc.behavior-record.v1"]
    commands: list[str]
    service_events: Count


class EvalArcRequest(Struct):
    sequence: Count
    step: str
    method: Annotated[str, Meta(max_length=1 << 16)]
    path: str
    body_base64: str
    body_sha256: Digest
    body_bytes: Count
    status: _Small | None
    committed: bool
    received_at_ns: Count | None = None
    body_complete: bool = True
    parsed: bool = True

    @property
    def body(self) -> bytes:
        return base64.b64decode(self.body_base64, validate=True)


class EvalArcJournal(Struct):
    events: list[EvalArcRequest]


class EvalArcCommand(Struct):
    op: str = "run"
    command: str = ""
    path: str = ""


class EvalArcResult(Struct):
    ok: bool = True
    exit_code: _Small | None = None
    output: str = ""


class EvalArcReceipt(Struct):
    schema: Literal["evalarc.behavior-observation.v1"]
    step: str
    trace_file: str
    trace_gzip_sha256: Digest
    trace_sha256: Digest
    trace_bytes: Count
    trace_complete: bool
    service_healthy: bool
    service_events: list[EvalArcRequest]
    service_journal_overflow: bool = False
    observer_limit: Any = None
    request: EvalArcCommand = msgspec.field(default_factory=EvalArcCommand)
    result: EvalArcResult | None = None


class EvalArcFile(Struct):
    kind: str = "regular"
    bytes: Count | None = None
    sha256: Digest | None = None
    target: str = ""


@dataclass(frozen=True)
class EvalArcStep:
    name: str
    """The path of the step's receipt within the evidence folder."""
    receipt: EvalArcReceipt
    log: StraceLog


def is_evidence(path: Path) -> bool:
    return os.path.lexists(path / _INDEX) or ((path / "candidate").is_dir() and (path / "evidence").is_dir())


class EvidenceFolder:
    """An evidence folder. The constructor checks every hash, and raises SourceError on a mismatch."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.digests: dict[str, str] = {}
        self._documents = ImportBudget(4 * limits.DOCUMENT_BYTES, "bytes of JSON")
        self._unpacking = unpacking_budget()
        index = self._document(_INDEX, EvalArcIndex)
        if len(index.commands) > limits.STEPS:
            raise SourceError(f"it is past the limit of {limits.STEPS:,} steps")
        self.steps = [self._step(number, f"evidence/{name}") for number, name in enumerate(index.commands, 1)]
        self._refuse_unlisted_steps()
        self.journal = self._document(JOURNAL, EvalArcJournal).events
        self._check_journal(index.service_events)
        self.journal_lines = _lines_of(b'"sequence"', self.read(JOURNAL))
        self.first = self._inventory("evidence/initial-files.json")
        self.last = self._inventory("evidence/final-inventory.json")
        self._check_final_files()

    def read(self, name: str) -> bytes:
        with open(self.file(name), "rb") as file:
            content = file.read(limits.DOCUMENT_BYTES + 1)
        if len(content) > limits.DOCUMENT_BYTES:
            raise SourceError(f"{name} is past the limit of {limits.DOCUMENT_BYTES:,} bytes")
        digest = hashlib.sha256(content).hexdigest()
        if not name.startswith("candidate/") and self.digests.setdefault(name, digest) != digest:
            raise SourceError(f"{name} changed while it was read")
        return content

    def file(self, name: str) -> Path:
        """Return the path of a regular file in the folder. Refuse one that is reached through a symlink."""
        path = self.root
        for part in _parts(name):
            path /= part
            try:
                mode = path.lstat().st_mode
            except (OSError, ValueError) as error:
                raise SourceError(f"{name:.200} is missing") from error
            if stat.S_ISLNK(mode):
                raise SourceError(f"{name:.200} is or lies behind a symlink")
        if not stat.S_ISREG(mode):
            raise SourceError(f"{name:.200} is not a file")
        return path

    def _document(self, name: str, kind: type[T]) -> T:
        self._documents.take(len(source := self.read(name)))
        try:
            return msgspec.convert(strict_json.parse(source), kind)
        except ValueError as error:
            raise SourceError(f"{name} is not as EvalArc writes it: {error!s:.300}") from error

    def _step(self, number: int, name: str) -> EvalArcStep:
        receipt = self._document(name, EvalArcReceipt)
        if receipt.step != f"step-{number:04}":
            raise SourceError(f"{name} is the receipt of {receipt.step:.40}, and should be of step {number}")
        trace = f"evidence/{receipt.trace_file}"
        if trace in self.digests:
            raise SourceError(f"{name} names {trace}, which is not its own")
        file = LogFile(self.file(trace), trace)
        self.digests[trace] = file_sha256(file.path)
        if self.digests[trace] != receipt.trace_gzip_sha256:
            raise SourceError(f"{trace} does not match the SHA-256 in {name}")
        log, hashes = StraceLog(trace, {None: file}, self._unpacking), file.hashes
        assert hashes
        stated = receipt.trace_gzip_sha256, receipt.trace_sha256, receipt.trace_bytes
        if (hashes.sha256, hashes.text_sha256, hashes.text_bytes) != stated:
            raise SourceError(f"once unpacked, {trace} does not match the SHA-256 and the size in {name}")
        return EvalArcStep(name, receipt, log)

    def _refuse_unlisted_steps(self) -> None:
        """Refuse files of steps that the index omits. Otherwise editing the index would hide a whole step."""
        for name in self._files_in("evidence/commands"):
            if re.search(r"/step-\d+\.", name) and name not in self.digests:
                raise SourceError(f"{name} belongs to no step that {_INDEX} lists")

    def _check_journal(self, count: int) -> None:
        receipts = [(step.receipt.step, it) for step in self.steps for it in step.receipt.service_events]
        if receipts != [(request.step, request) for request in self.journal] or count != len(self.journal):
            raise SourceError(f"{JOURNAL}, {_INDEX} and the receipts do not tell of the same requests")
        for number, request in enumerate(self.journal, 1):
            try:
                found = number, len(request.body), hashlib.sha256(request.body).hexdigest()
            except ValueError:
                raise SourceError(f"the body of request {number} in {JOURNAL} is not base64") from None
            if found != (request.sequence, request.body_bytes, request.body_sha256):
                raise SourceError(f"request {number} in {JOURNAL} does not match its number, size or SHA-256")

    def _inventory(self, name: str) -> dict[str, EvalArcFile]:
        items = self._document(name, dict[str, EvalArcFile])
        if len(items) > limits.INVENTORY_FILES:
            raise SourceError(f"{name} is past the limit of {limits.INVENTORY_FILES:,} files")
        for path, item in items.items():
            _parts(path)
            if item.kind == "regular" and (item.sha256 is None or item.bytes is None):
                raise SourceError(f"{name} gives no size or SHA-256 for {path:.200}")
        return items

    def _check_final_files(self) -> None:
        files = {f"candidate/{name}": item for name, item in self.last.items() if item.kind == "regular"}
        for name in self._files_in("candidate"):
            if name not in files and name.removeprefix("candidate/") not in self.last and not is_stray(name):
                raise SourceError(f"{name} is not in the final inventory")
        for name, item in files.items():
            path = self.file(name)
            if path.stat().st_size != item.bytes or file_sha256(path) != item.sha256:
                raise SourceError(f"{name} does not match the SHA-256 and the size in the final inventory")

    def _files_in(self, top: str) -> Iterator[str]:
        """Yield the relative path of everything below `top` that is not a directory."""
        folders = [top] if (self.root / top).is_dir() else []
        names = ImportBudget(2 * limits.INVENTORY_FILES, f"files and folders in {top}")
        while folders:
            with os.scandir(self.root / (folder := folders.pop())) as listing:
                for entry in listing:
                    names.take(1)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}/{entry.name}")
                    else:
                        yield f"{folder}/{entry.name}"


def _parts(name: str) -> list[str]:
    parts = name.split("/")
    foreign = os.sep != "/" and re.search(r"[\\:]", name)
    if {"", ".", ".."} & set(parts) or "\0" in name or foreign or len(name) > limits.PATH_BYTES:
        raise SourceError(f"{name!r:.200} is not a name inside the folder")
    return parts


def _lines_of(word: bytes, text: bytes) -> list[int]:
    """Return the number of the line of each occurrence of `word`."""
    return list(accumulate((part.count(b"\n") for part in text.split(word)), initial=1))[1:-1]
