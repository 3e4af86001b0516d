"""An in-toto statement of each record's verdict, in a DSSE envelope that the user's key signs."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from msgspec import Struct, field

from tracewake.exchange._export.source import ExportSource, JudgedCase, UnjudgedCase
from tracewake.exchange._export.text import visible_json
from tracewake.policy._judging.verdict import Layer
from tracewake.records import TracewakeError
from tracewake.records._chain.dsse import fingerprint, stored_form
from tracewake.records._chain.keys import own_signer, pinned, public_pem, read_public_key
from tracewake.records._chain.result import Integrity
from tracewake.records._format.layout import MAX_DOCUMENT_BYTES, SEAL
from tracewake.records._storage.store import read_whole
from tracewake.records._support.text import decode, relative
from tracewake.records._version import __version__


class _InTotoStatement(Struct, frozen=True, kw_only=True, rename="camel"):
    TYPE: ClassVar[str] = "application/vnd.in-toto+json"
    kind: str = field(name="_type", default="https://in-toto.io/Statement/v1")
    subject: object
    predicate_type: str = "urn:tracewake:review:v1"
    predicate: object


def envelopes(source: ExportSource, signers: Sequence[str]) -> Iterator[bytes]:
    """Yield one envelope per line. One refused record fails the export, since a partial set would mislead."""
    signer = own_signer()
    trusted = [read_public_key(path) for path in signers] or [signer.public_key, *pinned()]
    for result in source.judged():
        if problem := _refusal_reason(result, trusted):
            raise TracewakeError(f"no statement is signed for {result.case.name}: {problem}")
        assert isinstance(result, JudgedCase)
        yield stored_form(signer.sign(_statement(result, source.study.label)))


def _refusal_reason(result: JudgedCase | UnjudgedCase, trusted: Sequence[bytes]) -> str | None:
    if isinstance(result, UnjudgedCase):
        return result.cause
    seal = result.review.seal
    if seal.integrity is not Integrity.INTACT:
        return f"its seal is broken: {seal.faults[0]}" if seal.faults else seal.shortfall
    if seal.signer not in trusted:
        # An intact seal is not enough: whoever alters a record can seal it again with their own key.
        problem = f"it is sealed by {fingerprint(seal.signer or b'')[:16]}, which is not a key that you trust"
        return f"{problem}; pass --signer FILE, or pin it once with: tracewake key --pin FILE"
    return None


def _statement(result: JudgedCase, label: str) -> _InTotoStatement:
    record, review, seal = result.record, result.review, result.review.seal
    assert seal.signer
    header = record.header
    closing = read_whole(record.store, SEAL, MAX_DOCUMENT_BYTES) or b""
    subject = [{"name": f"{header.run_id}/{SEAL}", "digest": _digest(closing)}, *_outputs(result)]
    predicate = {
        "verdict": result.standing().value,
        "review": review.to_json(),
        "label": label,
        "policy": {"digest": _digest(record.policy_source())},
        "record": {
            "run_id": header.run_id,
            "started": header.started,
            "isolation": header.isolation.mode,
            "observer_reachable": header.isolation.observer_reachable,
            "imported": result.imported,
            "events": len(record.events),
            "head": seal.head,
            "root": seal.root,
        },
        "sealer": {"keyid": fingerprint(seal.signer), "public_key": public_pem(seal.signer)},
        "tracewake": __version__,
    }
    return _InTotoStatement(subject=visible_json(subject, "\n\t"), predicate=visible_json(predicate, "\n\t"))


def _outputs(result: JudgedCase) -> Iterator[dict[str, Any]]:
    """Yield the judged files of an accepted run only: many consumers take any signed subject as approved."""
    if result.review.accepted:
        asked = {reason.path for reason in result.review.layers[Layer.ARTIFACT].reasons}
        for file in result.record.last_inventory:
            if file.path in asked and file.digest:
                name = decode(relative(file.path, result.record.workspace))
                yield {"name": name, "digest": {"sha256": file.digest}}


def _digest(content: bytes) -> dict[str, str]:
    return {"sha256": hashlib.sha256(content).hexdigest()}
