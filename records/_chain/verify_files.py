"""Verifies that every file in the record matches the hashes in the chain, and that there is no other file."""

import hashlib
import re
from contextlib import suppress

from tracewake.records._chain.entries import ByteSpan, Evidence
from tracewake.records._chain.jsonl import read_entries
from tracewake.records._chain.result import Alteration
from tracewake.records._errors import RecordError
from tracewake.records._format import layout
from tracewake.records._format.layout import StreamName
from tracewake.records._storage.store import READ_AHEAD, ReadAhead, RecordStore, digest_of
from tracewake.records._storage.stray_files import is_stray, line_end_cause
from tracewake.records._storage.stream import HEAD, MAGIC

MAX_FAULTS = 100
_SEALABLE = frozenset({layout.HEADER, layout.POLICY, layout.END, *StreamName})
_ATTACHED = f"{layout.CONTENTS}/"
_CONTENT_NAME = re.compile(_ATTACHED + "[0-9a-f]{64}")


class FileVerifier:
    def __init__(self, store: RecordStore) -> None:
        self.faults: list[Alteration] = []
        self.events = self.attachments = self.detached = 0
        self.strays: list[str] = []
        self._store = store
        self._covered: dict[str, int] = {}
        self._altered_files: set[str] = set()
        self._readers: dict[str, tuple[ReadAhead, int]] = {}
        """For each file, its reader and the size that it had at first."""

    def check_span(self, span: ByteSpan, entry: int) -> None:
        name = span.file
        if name not in _SEALABLE:
            problem = f"the chain seals {name:.80}, which is no file of a record"
            self._add_fault(Alteration("chain", problem, entry))
            return
        follows = span.offset == self._covered.get(name, 0)
        self._covered[name] = span.offset + span.length
        if name in self._altered_files and not self._is_in_place(span):
            return
        if (digest := self._digest(span)) is None:
            self._add_file_fault(Alteration(name, f"{name} is missing"))
        elif digest != span.sha256:
            first, last = span.first + 1, span.first + span.items
            events = (first, last) if name == StreamName.EVENTS and span.items else None
            among = f", among items {first:,} to {last:,}" if span.items and not events else ""
            cause = among if span.items else self._line_end_cause(name, span.sha256)
            problem = f"{name} differs from what was sealed{cause}"
            self._add_file_fault(Alteration(name, problem, entry, events=events))
        elif not follows:
            self._add_file_fault(Alteration(name, f"the chain leaves out a part of {name}", entry))
        elif name == StreamName.EVENTS and name not in self._altered_files:
            self.events += span.items

    def check_content(self, digest: str) -> None:
        name = layout.content_name(digest)
        self.attachments += 1
        with suppress(RecordError):  # Fast path for a small file that is intact, with one lookup less.
            start = self._store.read(name, 0, READ_AHEAD)
            if len(start) < READ_AHEAD and hashlib.sha256(start).hexdigest() == digest:
                return
        size = self._store.size(name)
        if size is None:
            self.detached += 1
        elif size > layout.MAX_CONTENT_BYTES or digest_of(self._store, name, 0, size) != digest:
            problem = f"{name} does not match its hash{self._line_end_cause(name, digest)}"
            self._add_fault(Alteration("attachments", problem, digest=digest))

    def _digest(self, span: ByteSpan) -> str | None:
        """Return the hash of the bytes that are there now, or None if the file is missing."""
        if span.file not in self._readers:
            self._readers[span.file] = ReadAhead(self._store, span.file), self._store.size(span.file) or 0
        file, size = self._readers[span.file]
        if 0 < span.length <= min(READ_AHEAD, size - span.offset):
            digest = hashlib.sha256(file.read(span.offset, span.length, size)).hexdigest()
            if digest == span.sha256:  # Otherwise, the bytes may have been read before they were final.
                return digest
        if self._store.size(span.file) is None:
            return None
        return digest_of(self._store, span.file, span.offset, span.length)

    def _line_end_cause(self, name: str, digest: str) -> str:
        size = self._store.size(name) or 0
        is_small = size <= 2 * layout.MAX_CONTENT_BYTES and len(self.faults) < MAX_FAULTS
        return line_end_cause(self._store.read(name, 0, size), digest) if is_small else ""

    def check_the_rest(self, *, closed: bool) -> None:
        """Report files and bytes that the chain does not cover. An open record may have unsealed data."""
        known = {layout.CHAIN, layout.SEAL, _ATTACHED, *(self._covered if closed else _SEALABLE)}
        attached = 0
        for name in self._store.names():
            if _CONTENT_NAME.fullmatch(name):
                attached += 1
            elif is_stray(name):
                self.strays.append(name)
            elif name not in known and name.startswith(_ATTACHED):
                attached += 1
            elif name not in known:
                self._add_fault(Alteration(name, f"{name} is in the record, and is not sealed"))
        if closed:
            for name, length in self._covered.items():
                if name not in self._altered_files and (size := self._store.size(name) or 0) != length:
                    problem = f"{name} is {size:,} bytes long, and {length:,} were sealed"
                    self._add_fault(Alteration(name, problem))
            if attached != self.attachments - self.detached:
                self._report_unlisted_attachments()
        if not self.faults and (damage := self._store.damage()):
            self._add_fault(Alteration("pack", damage))

    def _is_in_place(self, span: ByteSpan) -> bool:
        """Whether the chunk is still at its offset. Chunks shifted by an earlier edit are not reported."""
        if span.offset >= (self._store.size(span.file) or 0):
            return False
        head = self._store.read(span.file, span.offset, HEAD.size).ljust(HEAD.size)
        magic, _, first, _ = HEAD.unpack(head)
        return bool(magic == MAGIC and first == span.first)

    def _report_unlisted_attachments(self) -> None:
        strays = {name for name in self._store.names() if name.startswith(_ATTACHED)} - {_ATTACHED}
        strays.difference_update(self.strays)
        for entry in read_entries(self._store):
            if isinstance(entry.body, Evidence):
                strays.difference_update(map(layout.content_name, entry.body.contents))
        if not strays:
            raise RecordError("the chain lists an attachment twice")
        for name in sorted(strays):
            problem = f"{name} is among the attachments, and nothing refers to it"
            self._add_fault(Alteration("attachments", problem))

    def _add_file_fault(self, fault: Alteration) -> None:
        self._altered_files.add(fault.part)
        self._add_fault(fault)

    def _add_fault(self, fault: Alteration) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(fault)
