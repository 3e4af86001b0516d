"""Formats chain entries and signers for display. Everything returned is safe to print."""

from tracewake.records._chain import entries
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._chain.entries import Action, Body
from tracewake.records._chain.keys import SignerTrust
from tracewake.records._support.text import plural, printable, truncate

_MAX_SUMMARY = 300
_TRUST = {
    SignerTrust.PINNED: "which is pinned",
    SignerTrust.OWN: "your own key, which is not pinned",
    SignerTrust.UNPINNED: "which is not pinned",
    SignerTrust.OTHER: "which is not one of the pinned keys",
}


def signed_by(signer: bytes, trust: SignerTrust) -> str:
    return f"signed by {fingerprint(signer)[:16]}, {_TRUST[trust]}"


def summary(body: Body) -> str:
    """Describe an entry's body in one line."""
    text = " ".join(filter(None, _parts(body)))
    return printable(truncate(text, _MAX_SUMMARY))


def _parts(body: Body) -> list[str]:
    match body:
        case entries.Header():
            return [body.task or body.run_id]
        case entries.Observation():
            return [body.url, "[screenshot]" if body.screenshot else "", body.text]
        case entries.Decision():
            confidence = "" if body.confidence is None else f"({body.confidence:.0%})"
            why = body.reason and f"because: {body.reason}"
            receipt = "[receipt]" if body.receipt else ""
            return [body.action, body.target, confidence, receipt, why or body.text]
        case entries.Guarding():
            held = _parts(body.action) if body.action else []
            by, why = body.by and f"by {body.by}", body.reason and f"({body.reason})"
            return [f"{body.guard}: {body.answer}", *held, by, why]
        case Action():
            phase = body.extra.get("uncharged")
            label = f"[{phase}]" if isinstance(phase, str) else ""
            return [label, body.type, body.target, body.value and f"= {body.value}"]
        case entries.Result():
            plain = "ok" if body.ok else "failed"
            return [plain if body.exit_code is None else f"exit status {body.exit_code}", body.text]
        case entries.Evidence():
            return [f"{plural(len(body.spans), 'chunk')}, {plural(len(body.contents), 'attachment')}"]
        case entries.Checkpoint():
            return ["signs all the entries before it"]
        case entries.End():
            return [body.outcome, body.reason and f"({body.reason})"]
