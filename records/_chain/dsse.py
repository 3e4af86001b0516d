"""What is signed, and how: Ed25519 in a DSSE envelope."""

from hashlib import sha256
from typing import ClassVar, Protocol, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tracewake.records._chain.entries import Decision, Envelope, RunOutcome, Signature


class Statement(msgspec.Struct, frozen=True):
    """A signed summary of the first `count` entries of a chain: their last hash and Merkle root."""

    TYPE: ClassVar[str] = "application/vnd.tracewake.statement.v1+json"
    run_id: str
    outcome: RunOutcome
    count: int
    head: str
    root: str


class Receipt(msgspec.Struct, frozen=True):
    """The signer's proof that it sent exactly this request to a model, and got exactly this response."""

    TYPE: ClassVar[str] = "application/vnd.tracewake.receipt.v1+json"
    model: str
    time: str
    input_sha256: str
    output_sha256: str
    text_sha256: str
    """The hash of the text in the model's response, which a `Decision` quotes."""
    run_id: str = ""
    """If not empty, the receipt is valid only in this run."""


class Signable(Protocol):
    """A payload. `TYPE` is signed with it, so a signature cannot be reused for another kind of payload."""

    TYPE: ClassVar[str]


Payload = TypeVar("Payload", bound=Signable)


def fingerprint(public_key: bytes) -> str:
    return sha256(public_key).hexdigest()


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.public_key = key.public_key().public_bytes_raw()
        self.fingerprint = fingerprint(self.public_key)

    def sign(self, payload: Signable) -> Envelope:
        stored = msgspec.json.encode(payload)
        signature = self._key.sign(_pre_authentication_encoding(payload.TYPE, stored))
        return Envelope(payload.TYPE, stored, (Signature(self.fingerprint, signature),))


def verified_payload(envelope: Envelope, kind: type[Payload], public_key: bytes) -> Payload | None:
    """Return the decoded payload, or None unless this key signed it with the type `kind.TYPE`."""
    (signature,) = envelope.signatures
    if envelope.payload_type != kind.TYPE or signature.keyid != fingerprint(public_key):
        return None
    try:
        signed = _pre_authentication_encoding(kind.TYPE, envelope.payload)
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature.sig, signed)
        return msgspec.json.decode(envelope.payload, type=kind)
    except (InvalidSignature, ValueError, RecursionError):
        return None


def receipt_problem(decision: Decision, public_key: bytes, run_id: str) -> str | None:
    if decision.receipt is None:
        return None
    receipt = verified_payload(decision.receipt, Receipt, public_key)
    if receipt is None:
        return "its receipt was not signed by the record's signer"
    if receipt.text_sha256 != sha256(decision.text.encode()).hexdigest():
        return "its receipt is for another text"
    if receipt.run_id not in ("", run_id):
        return "its receipt is for another run"
    return None


def stored_form(envelope: Envelope) -> bytes:
    """Encode an envelope canonically. No signature covers these bytes, so verifiers accept only this form."""
    return msgspec.json.encode(envelope) + b"\n"


def _pre_authentication_encoding(payload_type: str, payload: bytes) -> bytes:
    return b"DSSEv1 %d %b %d %b" % (len(payload_type), payload_type.encode(), len(payload), payload)
