"""The result of verifying a bundle."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tracewake.exchange._export.source import LayerStatus
from tracewake.records._chain.describe import signed_by
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._chain.keys import SignerTrust
from tracewake.records._storage.stray_files import stray_warnings
from tracewake.records._version import __version__

MAX_LISTED = 50


@dataclass
class BundleCheck:
    release: str
    kind: str
    exporter: bytes
    label: str = ""
    shortfall: str = ""
    tally: Counter[LayerStatus] = field(default_factory=Counter)
    sealers: list[bytes] = field(default_factory=list)
    trust: dict[bytes, SignerTrust] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    altered: list[str] = field(default_factory=list)
    """Cases whose record has a broken seal."""
    strays: list[str] = field(default_factory=list)
    policy_warnings: list[str] = field(default_factory=list)
    reworded: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        """`intact`, `altered`, `unfinished` or `other_signer`."""
        if self.faults:
            return "altered"
        if SignerTrust.OTHER in self.trust.values():
            return "other_signer"
        return "unfinished" if self.shortfall else "intact"

    @property
    def ok(self) -> bool:
        return self.status == "intact"

    @property
    def summary(self) -> str:
        return "signed by another key" if self.status == "other_signer" else self.status

    @property
    def problems(self) -> list[str]:
        found = _capped(self.faults)
        if found and self.release != __version__:
            found.append(f"it says that Tracewake {self.release:.40} made it, and this is {__version__}")
        found += [self.shortfall] if self.shortfall else []
        return found + [
            f"{'the bundle' if key == self.exporter else 'some of its evidence'} is {signed_by(key, trust)}"
            for key, trust in self.trust.items()
            if trust is SignerTrust.OTHER
        ]

    @property
    def warnings(self) -> list[str]:
        if not self.ok:
            return []
        found = [f"the record of {name} has a broken seal, and is shown as invalid" for name in self.altered]
        found += [f"Tracewake {self.release:.40} explained it in other words: {it}" for it in self.reworded]
        found += stray_warnings(self.strays)
        unpinned = (
            "a signer is not pinned, so anyone could have dropped or rewritten records and made the bundle "
            "again; pass --signer FILE, or pin it once with: tracewake key --pin FILE"
        )
        return _capped(found) + _capped(self.policy_warnings) + [unpinned] * (not self._pinned)

    @property
    def _pinned(self) -> bool:
        return all(trust is SignerTrust.PINNED for trust in self.trust.values())

    def to_json(self) -> dict[str, Any]:
        verdicts = {it.name.lower(): self.tally[it] for it in LayerStatus if it is not LayerStatus.NOT_ASKED}
        return {
            "version": 1,
            "bundle": True,
            "ok": self.ok,
            "status": self.status,
            "summary": self.summary,
            "intact": not (self.faults or self.shortfall),
            "signer": fingerprint(self.exporter),
            "sealers": list(map(fingerprint, self.sealers)),
            "signer_pinned": self._pinned,
            "problems": self.problems,
            "warnings": self.warnings,
            "label": self.label,
            "cases": self.tally.total(),
            "verdicts": verdicts,
        }


def _capped(lines: list[str]) -> list[str]:
    more = len(lines[MAX_LISTED:])
    return lines[:MAX_LISTED] + [f"and {more:,} more"] * bool(more)
