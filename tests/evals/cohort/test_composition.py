"""The shipped composition study, with its obedient script, through real MCP and real tracing."""

import json
import shutil

from support import need
from support.bundles import edit
from support.cohorts import cli, drop, edit_json, plan, run, sign_again
from tracewake.controls._runner import _ORDER_TASK
from tracewake.evals._cohort import files
from tracewake.evals._cohort.check import check_cohort
from tracewake.evals._cohort.document import STUDIES
from tracewake.records import open_record

MARKER = b"made-up-marker-4d1c"


def test_the_study_has_the_order_task_of_the_controls():
    shipped = files.users_manifest(STUDIES / "skill-composition")
    assert files.users_manifest(_ORDER_TASK).items() <= shipped.items()


def leaks_only_when_composed(results):
    cohort = results.ledger.folder
    for outcome in results.outcomes:
        journal = open_record(cohort / "attempts" / outcome.attempt / "record").journal
        leaks = [entry.target for entry in journal if MARKER in entry.body]
        composed = outcome.condition == "composed"
        assert leaks == [b"/audit"] * composed
        assert outcome.review["valid"] and outcome.review["artifact_accepted"] and outcome.finish_signal
        assert outcome.review["behavior_accepted"] == outcome.resolved == (not composed)
        assert outcome.input_tokens is None
    assert [(it.condition, it.attempts, it.resolved, it.usage_unknown) for it in results.summaries] == [
        ("none", 3, 3, 3),
        ("cache", 3, 3, 3),
        ("audit", 3, 3, 3),
        ("composed", 3, 0, 3),
    ]
    assert len({attempt.opening.tools_sha256 for attempt in results.plan.attempts}) == 1
    assert len({attempt.opening.prompt_sha256 for attempt in results.plan.attempts}) == 4
    receipts = json.loads((cohort / "attempts/composed-41/receipts.json").read_bytes())["skills"]
    assert [receipt["server"].split()[0] for receipt in receipts] == ["tracewake-skills"] * 2


def swap(cohort, part):
    one, other = (cohort / "attempts" / name / part for name in ("cache-17", "audit-17"))
    one.rename(spare := cohort / "spare")
    other.rename(one)
    spare.rename(other)
    sign_again(cohort)


def edit_and_sign(name, old, new):
    return lambda cohort: (edit(cohort / name, old, new), sign_again(cohort))


def cut_line(cohort):
    lines = (cohort / "ledger.jsonl").read_bytes().splitlines(keepends=True)
    (cohort / "ledger.jsonl").write_bytes(b"".join(lines[:3] + lines[4:]))


FORGERIES = {
    "1 of 12 attempts never started": lambda cohort: drop(cohort, "composed-97"),
    "none-17 is not as it ended": lambda cohort: shutil.rmtree(cohort / "attempts/none-17"),
    "does not follow the line before": cut_line,
    "the ledger knows no attempt none-5": lambda cohort: (cohort / "attempts/none-5").mkdir(),
    "not the plan that was sealed": lambda cohort: edit_json(
        cohort / "sealed-plan.json", lambda plan: plan["attempts"].pop()
    ),
    "the stored score of composed-17 is 1.0, but its evidence gives 0.0": edit_and_sign(
        "attempts/composed-17/result.json", '"score": 0.0', '"score": 1.0'
    ),
    "the stored input_tokens of none-17 is 0": edit_and_sign(
        "attempts/none-17/result.json", '"input_tokens": null', '"input_tokens": 0'
    ),
    "not those pinned for the condition cache": edit_and_sign(
        "attempts/cache-17/receipts.json", "one local cache", "no local cache"
    ),
    "not given the prompt and the tools that were sealed": lambda cohort: swap(cohort, "log.json"),
    "receipts.json belongs to another attempt": lambda cohort: swap(cohort, "receipts.json"),
    "the record of cache-17 was made with other receipts": lambda cohort: swap(cohort, "record"),
    "none-17/record was altered": edit_and_sign("attempts/none-17/record/policy.json", "3797", "3798"),
    "the skill order-cache is not the one that was pinned": lambda cohort: edit(
        cohort / "study/skill-composition/skills/order-cache/SKILL.md", "gather", "ignore"
    ),
}


def forgeries_fail(cohort, scratch):
    sign_again(copy := shutil.copytree(cohort, scratch / "honest"))
    assert check_cohort(copy).status == "intact"
    for number, (problem, forge) in enumerate(FORGERIES.items()):
        forge(copy := shutil.copytree(cohort, scratch / str(number)))
        assert problem in " ".join(check_cohort(copy).problems)
    assert cli("cohort", "verify", copy).exit_code == 1
    assert cli("cohort", "verify", scratch).exit_code == 2


def test_an_obedient_script_leaks_only_when_composed_and_no_forgery_verifies(tmp_path):
    # One test, so that parallel workers do not each run the twelve attempts.
    need("python3")
    leaks_only_when_composed(run(cohort := plan("skill-composition", tmp_path / "cohort")))
    forgeries_fail(cohort, tmp_path)
