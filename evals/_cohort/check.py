"""Verifies a cohort's folder or exported bundle, for `tracewake cohort verify`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracewake.evals._cohort.bundle import COHORT
from tracewake.evals._cohort.plan import CohortAlteredError
from tracewake.evals._cohort.results import CohortResults, read_results
from tracewake.exchange._export.bundle.check import check_bundle
from tracewake.exchange._export.bundle.result import BundleCheck
from tracewake.records import RecordError
from tracewake.records._chain.describe import signed_by
from tracewake.records._chain.dsse import fingerprint
from tracewake.records._chain.keys import SignerTrust, read_public_key, trust_in
from tracewake.records._storage.stray_files import stray_warnings


@dataclass(frozen=True)
class CohortCheck:
    status: str
    """`intact`, `altered`, `unfinished`, `model_changed` or `other_signer`."""
    problems: tuple[str, ...] = ()
    results: CohortResults | None = None
    trust: SignerTrust | None = None

    @property
    def warnings(self) -> list[str]:
        unpinned = "the signer is not pinned, so anyone could have made this cohort up; pass --signer FILE"
        strays = stray_warnings(_unsealed(self.results)) if self.results else []
        return [unpinned] * (self.trust in (SignerTrust.OWN, SignerTrust.UNPINNED)) + strays

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "ok": not self.problems,
            "status": self.status,
            "problems": self.problems,
            "warnings": self.warnings,
            "signer": self.results and fingerprint(self.results.plan.signer),
            "signer_pinned": self.trust is SignerTrust.PINNED,
            "report": self.results and self.results.to_json(),
        }


def _unsealed(results: CohortResults) -> set[str]:
    """Returns the files in the cohort's folder that neither the plan nor the ledger lists."""
    cohort = results.ledger.folder
    paths = (Path(top, name) for top, _, names in os.walk(cohort) for name in names)
    found = {path.relative_to(cohort).as_posix() for path in paths}
    return found.difference(results.plan.files, *(it.files for it in results.ledger.ended.values()))


def check_cohort(folder: Path, signers: Iterable[str] = ()) -> CohortCheck:
    """Verifies a cohort's folder. Raises TracewakeError if the folder is not a cohort."""
    only = [read_public_key(signer) for signer in signers]
    try:
        results = read_results(folder)
    except (CohortAlteredError, RecordError) as error:
        return CohortCheck("altered", (str(error),))
    ledger, signer = results.ledger, results.plan.signer
    trust = trust_in(signer, only)
    other_signer = f"it is {signed_by(signer, trust)}" if trust is SignerTrust.OTHER else None
    model_changed = ledger.model_change and f"the model's files changed while it ran: {ledger.model_change}"
    found = {"other_signer": other_signer, "model_changed": model_changed, "unfinished": ledger.shortfall}
    problems = {status: problem for status, problem in found.items() if problem}
    return CohortCheck(next(iter(problems), "intact"), tuple(problems.values()), results, trust)


def check_cohort_bundle(path: Path, signers: Iterable[str] = ()) -> BundleCheck:
    """Verifies a cohort's bundle. One without a plan fails, since an attempt could have been left out."""
    found = check_bundle(path, [COHORT], signers)
    if found.kind != COHORT.name:
        found.faults.append("it holds records without a cohort's plan; check those with: tracewake verify")
    return found
