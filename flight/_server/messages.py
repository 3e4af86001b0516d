"""The server's response bodies. The docstrings go into its OpenAPI description."""

from msgspec import Struct

from tracewake.flight._steps import Step
from tracewake.records._chain.entries import Decision, Envelope


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a request was refused."""

    error: str
    step: Step | None = None


class RunState(Struct, frozen=True):
    """An open run and the steps that wait for an answer, or an ended one and its closing seal."""

    run_id: str
    held: tuple[Step, ...] = ()
    seal: Envelope | None = None


class Decided(Struct, frozen=True):
    """The model's response exactly as it came, and a decision with the receipt, ready for a step."""

    output: str
    decision: Decision
    receipt: Envelope


class SigningKey(Struct, frozen=True):
    """The key that signs this server's records and receipts."""

    algorithm: str
    keyid: str
    public_key: str
