"""A cohort's append-only history: one signed entry per line, each with the previous line's hash."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from tracewake.evals._cohort import files, layout
from tracewake.evals._cohort.plan import FORMAT, VERSION, CohortAlteredError, CohortError, SealedPlan
from tracewake.records._chain.dsse import Signer, stored_form, verified_payload
from tracewake.records._chain.entries import Envelope
from tracewake.records._storage.stray_files import LINE_ENDS_CHANGED


class PlanSealed(Struct, frozen=True, tag="sealed"):
    """The first entry. Its `previous` is the hash of the sealed plan."""


class RunnerStarted(Struct, frozen=True, tag="opened"):
    """A runner started, after checking that the harness, the study and the model match the plan."""


class AttemptStarted(Struct, frozen=True, tag="started"):
    attempt: str


class AttemptEnded(Struct, frozen=True, tag="ended", kw_only=True):
    attempt: str
    interrupted: bool = False
    error: str = ""
    """A failure that Inspect's log does not show, such as the grader's."""
    files: dict[str, str] = {}


class RunnerEnded(Struct, frozen=True, tag="closed"):
    """A runner ended. `model_change` says how the model's files then differed from the plan, if they did."""

    model_change: str | None = None


EntryBody = PlanSealed | RunnerStarted | AttemptStarted | AttemptEnded | RunnerEnded


class LedgerEntry(Struct, frozen=True):
    TYPE: ClassVar[str] = "application/vnd.tracewake.cohort-entry.v1+json"
    previous: str
    time: str
    body: EntryBody


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass
class Ledger:
    folder: Path
    plan: SealedPlan
    plan_sha256: str
    head: str
    size: int = 0
    """The length in bytes of the complete lines. A partial line left by a crash is overwritten."""
    last: EntryBody | None = None
    started: set[str] = field(default_factory=set)
    ended: dict[str, AttemptEnded] = field(default_factory=dict)
    model_change: str | None = None

    def __post_init__(self) -> None:
        self._waiting = {attempt.name for attempt in self.plan.attempts}

    @property
    def shortfall(self) -> str:
        """Why the cohort is unfinished, or an empty string if it is finished."""
        counts = {"never started": len(self._waiting), "did not end": len(self.started - self.ended.keys())}
        total, closed = len(self.plan.attempts), isinstance(self.last, RunnerEnded)
        parts = [f"{count} of {total} attempts {what}" for what, count in counts.items() if count]
        return " and ".join(parts) or ("" if closed else "its runner never closed it")

    def append(self, body: EntryBody, signer: Signer) -> None:
        """Signs and appends an entry, and fsyncs the file before returning."""
        line = stored_form(signer.sign(LedgerEntry(self.head, now(), body)))
        with open(self.folder / layout.LEDGER, "ab") as file:
            file.truncate(self.size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._apply(body, line)

    def _apply(self, body: EntryBody, line: bytes) -> None:
        if isinstance(body, PlanSealed) != (self.last is None):
            raise CohortAlteredError("the ledger does not begin with the plan's one seal")
        if isinstance(body, AttemptStarted):
            if body.attempt not in self._waiting:
                message = f"the attempt {body.attempt} was started twice, or is not in the plan"
                raise CohortAlteredError(message)
            self._waiting.remove(body.attempt)
            self.started.add(body.attempt)
        elif isinstance(body, AttemptEnded):
            if body.attempt not in self.started or body.attempt in self.ended:
                raise CohortAlteredError(f"the attempt {body.attempt} ended twice, or without a start")
            self.ended[body.attempt] = body
        elif isinstance(body, RunnerEnded):
            self.model_change = self.model_change or body.model_change
        self.head, self.size, self.last = files.digest(line), self.size + len(line), body


def seal(folder: Path, plan: SealedPlan, signer: Signer) -> Ledger:
    files.write(folder / layout.PLAN, stored := files.stored_json(plan))
    ledger = Ledger(folder, plan, files.digest(stored), files.digest(stored))
    ledger.append(PlanSealed(), signer)
    return ledger


def read_ledger(folder: Path) -> Ledger:
    """Reads the plan and the ledger. Raises CohortAlteredError unless the plan's signer signed both."""
    if not layout.is_cohort(folder):
        raise CohortError(f"{folder} is not a cohort's folder; make one with: tracewake cohort plan")
    fields = files.read_json(folder, layout.PLAN, dict[str, Any])
    if fields.get("format") == FORMAT and fields.get("version") != VERSION:
        stated = f"the cohort's format version is {fields.get('version')!r:.20}"
        raise CohortError(f"{stated}, and this Tracewake reads {VERSION}; upgrade Tracewake")
    plan = files.read_json(folder, layout.PLAN, SealedPlan)
    plan_sha256 = files.digest(files.read(folder, layout.PLAN))
    for name in (layout.PLAN, layout.LEDGER):
        if files.read(folder, name).endswith(b"\r\n"):
            raise CohortAlteredError(f"{name} is not as it was sealed: {LINE_ENDS_CHANGED}")
    ledger = Ledger(folder, plan, plan_sha256, plan_sha256)
    for number, line in enumerate(files.read(folder, layout.LEDGER).split(b"\n")[:-1], 1):
        try:
            entry = verified_payload(msgspec.json.decode(line, type=Envelope), LedgerEntry, plan.signer)
        except (ValueError, RecursionError):
            entry = None
        if entry is None:
            raise CohortAlteredError(f"line {number} of the ledger was not signed by the plan's signer")
        if entry.previous != ledger.head and number == 1:
            raise CohortAlteredError(f"{layout.PLAN} is not the plan that was sealed")
        if entry.previous != ledger.head:
            raise CohortAlteredError(f"line {number} of the ledger does not follow the line before it")
        ledger._apply(entry.body, line + b"\n")
    if ledger.last is None:
        raise CohortAlteredError("the ledger is empty, so the plan has no seal")
    return ledger
