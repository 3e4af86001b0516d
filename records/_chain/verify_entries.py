"""Verifies the chain's hashes, links and signatures, in one pass and constant memory. Input is untrusted."""

from dataclasses import replace

import msgspec

from tracewake.records._chain import entries
from tracewake.records._chain.dsse import Statement, receipt_problem, stored_form, verified_payload
from tracewake.records._chain.entries import ChainEntry, Envelope, RunOutcome
from tracewake.records._chain.jsonl import ChainLine, read_lines
from tracewake.records._chain.locate_tampering import locate
from tracewake.records._chain.merkle import MerkleTree
from tracewake.records._chain.result import Alteration, Seal
from tracewake.records._chain.verify_files import MAX_FAULTS, FileVerifier
from tracewake.records._errors import RecordError
from tracewake.records._format.layout import CHAIN, MAX_DOCUMENT_BYTES, SEAL
from tracewake.records._storage.store import RecordStore, read_whole
from tracewake.records._storage.stray_files import LINE_ENDS_CHANGED


def check_seal(store: RecordStore) -> Seal:
    return _ChainVerifier(store).run()


class _ChainVerifier:
    def __init__(self, store: RecordStore) -> None:
        self._store = store
        self._files = FileVerifier(store)
        self._faults: list[Alteration] = []
        """Faults in the chain itself. After the first, signatures are skipped, since all would fail."""
        self._tree = MerkleTree()
        self._head = entries.NO_ENTRY
        self._size = 0
        self._header: entries.Header | None = None
        self._end: entries.End | None = None
        self._signed = self._signed_events = 0
        self._has_claims = False

    def run(self) -> Seal:
        outcome = None
        try:
            # The seal is written last, so read it first: a record closed meanwhile then looks unfinished, not
            # altered.
            closing = read_whole(self._store, SEAL, MAX_DOCUMENT_BYTES)
            if self._store.size(CHAIN) is None:
                raise RecordError(f"the record is not sealed: it has no {CHAIN}")
            if self._store.read(CHAIN, 0, 1 << 16).partition(b"\n")[0].endswith(b"}\r"):
                raise RecordError(f"{CHAIN} differs from what was sealed: {LINE_ENDS_CHANGED}")
            for line in read_lines(self._store):
                self._check_line(line)
                if len(self._faults) >= MAX_FAULTS:
                    break
            if closing and not self._faults:
                outcome = self._check_closing(closing)
            if not self._faults:
                self._files.check_the_rest(closed=outcome is not None)
        except RecordError as error:
            self._faults.append(Alteration("chain", str(error)))
        return Seal(
            faults=tuple(self._faults + locate(self._store, self._files.faults))[:MAX_FAULTS],
            signer=self._header.signer if self._header else None,
            outcome=outcome,
            reason=self._end.reason if self._end else "",
            entries=self._tree.size,
            signed_entries=self._signed,
            signed_events=self._signed_events,
            head=self._head,
            root=self._tree.root().hex(),
            attachments=self._files.attachments,
            detached=self._files.detached,
            has_claims=self._has_claims,
            strays=tuple(self._files.strays),
        )

    def _check_line(self, line: ChainLine) -> None:
        entry, index = line.entry, self._tree.size
        if entry is None:
            self._faults.append(Alteration("chain", "an entry cannot be read", index))
        elif fault := self._check_link(entry, line.matches) or self._check_body(entry):
            self._faults.append(replace(fault, entry=index, steps=(entry.step,) if entry.step else ()))
        self._head, self._size = line.hash, line.end
        self._tree.extend([bytes.fromhex(line.hash)])

    def _check_link(self, entry: ChainEntry, matches: bool) -> Alteration | None:
        if not matches:
            return Alteration(entry.kind, f"the {entry.kind} does not match its hash")
        if self._head and entry.prev != self._head:
            if entry.index == self._tree.size:
                return Alteration("link", f"the {entry.kind} does not link to the entry before it")
            problem = f"entries are missing or moved: this {entry.kind} was number {entry.index}"
            return Alteration("link", problem)
        if self._faults:
            return None
        if entry.index != self._tree.size or self._end or (entry.kind == "header") != (entry.index == 0):
            return Alteration("chain", f"the {entry.kind} is out of place")
        return None

    def _check_body(self, entry: ChainEntry) -> Alteration | None:
        """Check the body of an entry whose hash and link are valid."""
        body = entry.body
        self._has_claims |= bool(entry.step) and entry.origin is not entries.EntryOrigin.OBSERVED
        if isinstance(body, entries.Header):
            if body.version != entries.VERSION:
                return Alteration("header", f"the chain has version {body.version}; upgrade Tracewake")
            self._header = self._header or body
        elif isinstance(body, entries.End):
            self._end = body
        elif isinstance(body, entries.Checkpoint) and not self._faults:
            return self._statement_fault(body.envelope, RunOutcome.RUNNING, "checkpoint")
        elif isinstance(body, entries.Decision) and self._header:
            objection = receipt_problem(body, self._header.signer, self._header.run_id)
            return Alteration("decision", f"the decision is not genuine: {objection}") if objection else None
        if isinstance(body, entries.Header | entries.Evidence | entries.End):
            for span in body.spans:
                self._files.check_span(span, entry.index)
        if isinstance(body, entries.Evidence):
            for digest in body.contents:
                self._files.check_content(digest)
        return None

    def _check_closing(self, stored: bytes) -> RunOutcome | None:
        try:
            envelope = msgspec.json.decode(stored, type=Envelope)
        except (ValueError, RecursionError):
            envelope = None
        outcome = self._end.outcome if self._end and self._end.outcome is not RunOutcome.RUNNING else None
        if envelope is None or stored_form(envelope) != stored:
            cause = f": {LINE_ENDS_CHANGED}" * stored.endswith(b"\r\n")
            problem = f"{SEAL} is not the envelope that was written{cause}"
            self._faults.append(Alteration("signature", problem))
        elif fault := self._statement_fault(envelope, outcome, "closing statement"):
            self._faults.append(fault)
        elif self._store.size(CHAIN) != self._size:
            self._faults.append(Alteration("chain", f"{CHAIN} has stray bytes after its last entry"))
        return None if self._faults else outcome

    def _statement_fault(
        self, envelope: Envelope, outcome: RunOutcome | None, what: str
    ) -> Alteration | None:
        header, count = self._header, self._tree.size
        if header is None:
            return Alteration("chain", f"{CHAIN} has no header")
        statement = verified_payload(envelope, Statement, header.signer)
        if statement is None:
            return Alteration("signature", f"the signature of the {what} is not genuine")
        if statement.run_id != header.run_id:
            return Alteration("statement", f"the {what} and the chain are from different runs")
        if statement.count != count:
            problem = f"the {what} signs the count, head and root of {statement.count:,} entries"
            return Alteration("statement", f"{problem}, and the chain has {count:,}")
        if (statement.head, statement.root) != (self._head, self._tree.root().hex()):
            cause = f"one of entries {self._signed} to {count - 1} was replaced"
            return Alteration("statement", f"the {what} signs another head and root: {cause}")
        if statement.outcome != outcome:
            return Alteration("statement", f"the {what} signs another outcome")
        self._signed, self._signed_events = count, self._files.events
        return None
