"""Cohorts, planned and run in this process, and forged as the owner of their key could."""

import json
import shutil

import msgspec
from click.testing import CliRunner
from msgspec import structs

from tracewake.cli._main import _tracewake
from tracewake.evals._cohort import files, ledger
from tracewake.evals._cohort.document import STUDIES, load_plan_file
from tracewake.records._chain.keys import own_signer


def copy_study(name, folder, change=lambda plan: None):
    """Gives the copy's plan file, after `change` has edited its content."""
    shutil.copytree(STUDIES, folder, ignore=shutil.ignore_patterns("__pycache__"))
    edit_json(folder / name / "plan.json", change)
    return folder / name / "plan.json"


def edit_json(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))


def plan(study, out, **choices):
    from tracewake.evals._cohort.planning import PlanOverrides, plan_cohort

    return plan_cohort(PlanOverrides(**choices).applied_to(load_plan_file(str(study))), out).folder


def run(cohort, **options):
    from tracewake.evals._cohort.runner import run_cohort

    return run_cohort(cohort, **options)


def cli(*arguments):
    return CliRunner().invoke(_tracewake, list(map(str, arguments)), catch_exceptions=False)


def bodies(cohort):
    lines = (cohort / "ledger.jsonl").read_bytes().splitlines()
    payloads = (msgspec.json.decode(line, type=ledger.Envelope).payload for line in lines)
    return [msgspec.json.decode(payload, type=ledger.LedgerEntry).body for payload in payloads]


def sign_again(cohort, keep=lambda body: True):
    """Writes the ledger anew, with every checksum repaired."""
    old, sealed = bodies(cohort), ledger.read_ledger(cohort)
    new = ledger.Ledger(cohort, sealed.plan, sealed.plan_sha256, sealed.plan_sha256)
    for body in filter(keep, old):
        if isinstance(body, ledger.AttemptEnded):
            body = structs.replace(body, files=files.stored_manifest(cohort, f"attempts/{body.attempt}"))
        new.append(body, own_signer())


def drop(cohort, attempt):
    shutil.rmtree(cohort / "attempts" / attempt)
    sign_again(cohort, lambda body: getattr(body, "attempt", "") != attempt)
