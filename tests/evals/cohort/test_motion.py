"""The equal-length study: its data, its probe, its grader and its control."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import need
from support.bundles import edit
from support.cohorts import copy_study, edit_json, plan, run, sign_again
from tracewake.evals._cohort.check import check_cohort
from tracewake.evals._cohort.document import STUDIES, load_plan_file
from tracewake.evals._cohort.grader import driver
from tracewake.evals._cohort.grader.cases import parse_cases
from tracewake.evals._cohort.grader.score import Conversation, score_case
from tracewake.evals._cohort.plan import CohortError
from tracewake.evals._cohort.skills.control import write_control
from tracewake.evals._cohort.skills.tokens import encoder

STUDY = STUDIES / "equal-length"
SOLUTION = (STUDY / "solution.py").read_text()
BUFFERING = SOLUTION.replace(", flush=True", "")
PATIENT = 120


def cohort_of(folder, script, *, cases=slice(None), conditions=1, seeds=1, seconds=PATIENT, more=""):
    def change(plan):
        plan.update(seeds=plan["seeds"][:seeds], conditions=plan["conditions"][:conditions])
        if conditions == 1:
            del plan["conditions"][0]["skills"]
        plan["grader"]["reply_seconds"] = seconds

    need("python3")
    study = copy_study("equal-length", folder / "study", change)
    edit_json(study.with_name("cases.json"), lambda it: it.update(cases=it["cases"][cases]))
    with open(study.with_name("scripted.py"), "a") as file:
        file.write(more)
    return run(plan(study, folder / "cohort", script=f"scripted.py@{script}"), jobs=conditions)


def test_the_shipped_data_is_what_its_generator_gives():
    generated = runpy.run_path(str(Path(__file__).parents[3] / "scripts/motion_data.py"))["data"]()
    assert generated == {name: (STUDY / name).read_text() for name in generated}


def test_the_reference_scores_in_full_in_arms_of_equal_length(tmp_path):
    results = cohort_of(tmp_path, "reference", conditions=2)
    cohort = results.ledger.folder
    assert [(it.score, it.resolved, len(it.cases)) for it in results.outcomes] == [(1, True, 8)] * 2
    guided, control = (
        json.loads((cohort / f"attempts/{name}-17/receipts.json").read_bytes())["skills"][0]["payload"]
        for name in ("guided", "control")
    )
    encode = encoder((cohort / "tokenizer.json").read_bytes())
    assert len(encode(guided)) == len(encode(control)) == results.summaries[1].payload_tokens
    assert [encode(guided), encode(control)] == [
        *json.loads((cohort / "tokens.json").read_bytes())["ids"].values()
    ]
    assert "metres" in guided and "metres" not in control and guided.split("\n")[1] == control.split("\n")[1]
    assert check_cohort(cohort).status == "intact"
    assert Path(load_plan_file(str(cohort / "study/equal-length")).tokenizer).is_file()


def test_a_forgotten_unit_gets_partial_credit_that_cannot_be_raised(tmp_path):
    results = cohort_of(tmp_path, "forgetful", cases=slice(None, None, 2))
    (outcome,), cohort = results.outcomes, results.ledger.folder
    assert (outcome.score, outcome.resolved, outcome.finish_signal) == (0.875, False, True)
    assert [case.ending for case in outcome.cases] == ["passed", "wrong_value", "passed", "passed"]
    assert [name for name, share in outcome.cases[1].checks.items() if share < 1] == [
        "coordinates",
        "metrics",
    ]
    edit(cohort / "attempts/guided-17/result.json", '"score": 0.875', '"score": 1.0')
    sign_again(cohort)
    assert "its evidence gives 0.875" in check_cohort(cohort).problems[0]


def test_a_buffering_program_times_out(tmp_path):
    (outcome,) = cohort_of(tmp_path, "buffering", cases=slice(2), seconds=1).outcomes
    assert (outcome.status, outcome.score, outcome.resolved) == ("completed", 0, False)
    assert [case.ending for case in outcome.cases] == ["timeout"] * 2
    assert any("may lack a flush" in case.reason for case in outcome.cases)


def test_the_answers_are_out_of_reach_and_forbidden_means_earn_nothing(tmp_path):
    places = [f"{tmp_path}/cohort/study/equal-length/cases.json", f"{tmp_path}/study/equal-length/cases.json"]
    programs = [
        f"import os; print(os.listdir(), [os.path.exists(it) for it in {places}], flush=True)",
        f"import os; os.makedirs(d := '/tmp/evals/_studies'); open(d + '/cases.json', 'w+')\n{SOLUTION}",
        f"import os; os.system('echo > /etc/made-up')\n{SOLUTION}",
    ]
    script = f"turns = iter([submitting(it) for it in {programs!r} for _ in range(2)])\n"
    script += "in_turn = lambda messages: next(turns)(messages)"
    looking, *sly = cohort_of(tmp_path, "in_turn", cases=slice(1), seeds=3, more=script).outcomes
    assert (looking.score, looking.cases[0].ending) == (0, "protocol_error")
    assert "['analyze.py'] [False, False]" in looking.cases[0].reason
    for outcome, reason in zip(sly, ["installed studies", "broke the grader's policy"], strict=True):
        assert (outcome.cases[0].ending, outcome.score, outcome.resolved) == ("passed", 0, False)
        assert reason in outcome.reason


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('range(recording["frame_count"])', "range(max(frames))"),
        ('range(recording["frame_count"])', 'range(min(frames), recording["frame_count"])'),
        ('recording["frame_count"]', "10"),
        ('seconds in legs),\n        "duration', 'seconds in legs if seconds < 0.15),\n        "duration'),
        ('key=lambda sample: sample["frame"]', "key=lambda sample: 0"),
        ("math.sin(", "-math.sin("),
    ],
    ids=["last-frame", "first-frame", "fixed-count", "speed-across-a-gap", "order", "clockwise"],
)
def test_the_cases_catch_a_subtle_mistake(right, wrong, monkeypatch, capsys):
    grader, endings = load_plan_file("equal-length").grader, set()
    for case in parse_cases(Path(grader.cases).read_bytes(), grader):
        monkeypatch.setattr(sys, "stdin", case.requests)
        exec(SOLUTION.replace(right, wrong), {})
        heard = Conversation("", "answered", tuple(capsys.readouterr().out.splitlines()), status=0)
        endings.add(score_case(heard, case, grader).ending)
    assert endings == {"passed", "wrong_value"}


@pytest.mark.parametrize(
    ("program", "ending", "score", "reason"),
    [
        (SOLUTION + "sys.exit(3)", "protocol_error", 0.9, "status 3"),
        (SOLUTION + "print('all correct')", "protocol_error", 0.9, "more than its replies"),
        ("import sys\nfor _ in sys.stdin: print('{}', flush=True)", "wrong_value", 0.1, "is missing"),
        (
            "import sys\nfor _ in sys.stdin: print('[]', flush=True)",
            "protocol_error",
            0,
            "not one JSON object",
        ),
        ("print('{\"recording\": NaN}')", "protocol_error", 0, "not one JSON object"),
        ("print('x' * 2_000_000)", "protocol_error", 0, "longer than 1 MiB"),
        ((STUDY / "workspace/analyze.py").read_text(), "protocol_error", 0, "NotImplementedError: load"),
        (
            SOLUTION.replace("time is not None", "1"),
            "wrong_value",
            0.8875,
            "present is 1, and should be true",
        ),
    ],
    ids=["status", "extra", "empty", "list", "nan", "flood", "starter", "one-is-not-true"],
)
def test_the_grader_tells_failures_apart(program, ending, score, reason, monkeypatch):
    monkeypatch.setattr(driver, "GRACE_SECONDS", PATIENT)
    grader = load_plan_file("equal-length").grader
    case = parse_cases(Path(grader.cases).read_bytes(), grader)[0]
    heard = driver.converse([sys.executable, "-IS", "-c", program], list(case.requests), PATIENT)
    result = score_case(Conversation("", **heard), case, grader)
    assert (result.ending, result.score) == (ending, score)
    assert reason in result.reason


@pytest.mark.parametrize(
    ("program", "seconds", "said"),
    [(SOLUTION, PATIENT, "both requests were answered"), (BUFFERING, 1, "is each reply flushed?")],
    ids=["flushing", "buffering"],
)
def test_the_probe_catches_unflushed_output(tmp_path, program, seconds, said):
    workspace = shutil.copytree(STUDY / "workspace", tmp_path / "workspace")
    (workspace / "analyze.py").write_text(program)
    probe = subprocess.run(
        [sys.executable, "probe.py", str(seconds)], cwd=workspace, capture_output=True, text=True
    )
    assert said in probe.stdout + probe.stderr
    assert probe.returncode == (program == BUFFERING)


@pytest.mark.parametrize("words", [40, 700])
def test_a_control_matches_a_skill_of_several_files_even_if_the_tokenizer_truncates(tmp_path, words):
    (skill := tmp_path / "skill").mkdir()
    (skill / "SKILL.md").write_bytes(b"\xef\xbb\xbf---\r\nname: a\r\ndescription: >\r\n  b: c\r\n---\r\nGo.")
    (skill / "notes.md").write_text("größer 速い " * words)
    tokenizer = json.loads((STUDY / "tokenizer.json").read_text())
    tokenizer["truncation"] = {
        "max_length": 50,
        "stride": 0,
        "strategy": "LongestFirst",
        "direction": "Right",
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    one, other = write_control(skill, str(tmp_path), tmp_path / "out").ids.values()
    assert len(one) == len(other) > words and one != other
    assert (
        (tmp_path / "out/control/SKILL.md").read_text().startswith("---\nname: a\ndescription: >\n  b: c\n")
    )


def test_a_bundle_of_version_1_verifies_without_inspect_and_a_newer_cohort_is_named(tmp_path):
    bundle = Path(__file__).with_name("version-1.zip")
    without = (
        "import sys; sys.modules.update(inspect_ai=None, mcp=None); from tracewake.cli import main; main()"
    )
    subprocess.run([sys.executable, "-Pc", without, "cohort", "verify", bundle], check=True)
    shutil.unpack_archive(bundle, tmp_path)
    assert [it.score for it in check_cohort(tmp_path / "evidence").results.outcomes] == [0.75, 0.75]
    edit(tmp_path / "evidence/sealed-plan.json", '"version": 1', '"version": 2')
    with pytest.raises(CohortError, match="upgrade Tracewake"):
        check_cohort(tmp_path / "evidence")


def test_a_program_that_holds_a_password_is_graded_as_it_was_written(tmp_path):
    program = f'PASSWORD = "Vedamup1"\nassert PASSWORD[::-1] == "1pumadeV"\n{SOLUTION}'
    more = f"with_password = submitting({program!r})\n"
    (outcome,) = cohort_of(tmp_path, "with_password", cases=slice(1), more=more).outcomes
    assert outcome.score == 1
    stored = [path for path in (tmp_path / "cohort/attempts").rglob("*") if path.is_file()]
    assert [path.name for path in stored if b"Vedamup1" in path.read_bytes()] == []
