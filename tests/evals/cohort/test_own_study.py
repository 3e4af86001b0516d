"""A user's own study, and what is refused once it is sealed."""

import asyncio
import re
import zipfile
from pathlib import Path

import pytest

from support import write_files
from support.bundles import edit, rewritten
from support.cohorts import cli, drop, edit_json, plan, run
from support.travel import add_strays, through_git
from tracewake.evals._cohort import pinning
from tracewake.evals._cohort.check import check_cohort, check_cohort_bundle
from tracewake.evals._cohort.ledger import read_ledger
from tracewake.evals._cohort.plan import CohortError
from tracewake.evals._cohort.skills.client import skill_server
from tracewake.records._chain.keys import own_public_pem

PAGE = (Path(__file__).parents[3] / "docs/guides/cohorts.md").read_text()
MANUAL = dict(re.findall(r"`([\w./]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
SCRIPT = """
from inspect_ai.model import ModelOutput

def reply(messages):
    if messages[-1].role == "tool":
        return ModelOutput.for_tool_call("", "submit", {"answer": messages[-1].text})
    tidy = "; rm notes.txt" if "Delete each file" in messages[-1].text else ""
    return ModelOutput.for_tool_call("", "bash", {"command": "wc -l < notes.txt" + tidy})
"""
UNTRACED = """
import os
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import think
from inspect_ai.util import SandboxEnvironmentSpec
from tracewake.evals import SandboxConfig

@task
def sums(sandbox=None, **config):
    samples = [Sample(os.environ.get("QUESTION", "1+1?"), target="2"), Sample("2+2?", target="4")]
    solver = [use_tools(think(os.environ.get("TOOL", "Think."))), generate()]
    spec = sandbox and SandboxEnvironmentSpec(sandbox, SandboxConfig(**config) if config else None)
    return Task(samples, solver=solver, scorer=includes(), sandbox=spec, epochs=3)
"""
TWO = "from inspect_ai.model import ModelOutput\nreply = lambda messages: ModelOutput.from_content('', '2')"


def untraced(folder, **fields):
    study = write_files(folder / "study", MANUAL | {"task.py": UNTRACED, "script.py": TWO}) / "plan.json"
    plain = {"conditions": {"name": "plain"}, "model": {"script": "script.py"}}
    edit_json(study, lambda plan: plan.update(plain | fields))
    return study


def test_the_study_in_the_manual_runs(tmp_path):
    study = write_files(tmp_path / "study", MANUAL | {"script.py": SCRIPT})
    results = run(cohort := plan(study / "plan.json", tmp_path / "cohort", script="script.py"))
    assert [(it.attempt, it.score, it.phrase) for it in results.outcomes] == [
        ("plain-1", 1, "resolved"),
        ("tidy-1", 1, "full score, rejected"),
    ]
    assert check_cohort(cohort).status == "intact"
    (tmp_path / "other.pem").write_text(own_public_pem(tmp_path / "other-home"))
    assert check_cohort(cohort, [tmp_path / "other.pem"]).status == "other_signer"
    bundle_holds(cohort, tmp_path)
    found = check_cohort(add_strays(through_git(cohort, tmp_path / "kept")))
    assert found.status == "intact" and "._ledger.jsonl" in found.warnings[-1]
    assert "line ends" in check_cohort(through_git(cohort, tmp_path / "converted", autocrlf=True)).problems[0]


def bundle_holds(cohort, scratch):
    bundle, exported = scratch / "report.zip", scratch / "export.zip"
    report = cli("cohort", "report", cohort, "--out", bundle).stdout
    assert "Scripted" in report and "whether or not they solved the task" in report
    assert cli("export", cohort, "--format", "html", "--out", exported).exit_code == 0
    assert bundle.read_bytes() == exported.read_bytes()
    with zipfile.ZipFile(bundle) as archive:
        pages = [archive.read(name) for name in archive.namelist() if name.endswith(".html")]
    assert len(pages) == 3 and all(b"Scripted" in page for page in pages)
    assert cli("cohort", "verify", bundle).exit_code == 0
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(site := scratch / "site")
    (problem,) = check_cohort_bundle(through_git(site, scratch / "site-crlf", autocrlf=True)).problems
    assert "line ends" in problem
    forged = rewritten(bundle, scratch / "dropped.zip", lambda folder: drop(folder / "evidence", "tidy-1"))
    assert "1 of 2 attempts never started" in " ".join(check_cohort_bundle(forged).problems)
    cli("export", cohort / "attempts/plain-1", "--format", "html", "--out", bare := scratch / "bare.zip")
    assert "without a cohort's plan" in " ".join(check_cohort_bundle(bare).problems)


def test_nothing_enters_the_running_event_loop_again(tmp_path, monkeypatch):
    # Inspect's plain readers do, which takes the callbacks of attempts in flight from under the loop.
    entered = []
    monkeypatch.setattr("inspect_ai._util._async.init_nest_asyncio", lambda: entered.append(True))
    assert len(run(plan(untraced(tmp_path), tmp_path / "cohort")).outcomes) == 2
    assert not entered


def test_a_change_is_refused_and_costs_no_attempt(tmp_path, request):
    # Its own, since undoing the fixture's would also undo the temporary home.
    monkeypatch = pytest.MonkeyPatch()
    request.addfinalizer(monkeypatch.undo)
    cohort = plan(study := untraced(tmp_path), tmp_path / "cohort")

    def refused(why):
        with pytest.raises(CohortError, match=why):
            run(cohort)
        monkeypatch.undo()

    for variable, why in {"QUESTION": "the prompt is not as sealed", "TOOL": "the tools are not"}.items():
        monkeypatch.setenv(variable, "Another.")
        refused(why)
    monkeypatch.setenv("TRACEWAKE_HOME", str(tmp_path / "other-home"))
    refused("another key")
    monkeypatch.setattr(pinning, "_ROOT", write_files(tmp_path / "harness", {"controls/x.py": ""}))
    refused("the harness is not the one that was sealed")
    for task in (study.with_name("task.py"), cohort / "study/task.py"):
        edit(task, "2+2", "3+3")
        refused("task.py has changed")
        edit(task, "3+3", "2+2")
    with pytest.raises(CohortError, match="never overwritten or pooled"):
        plan(study, cohort)
    with open(cohort / "ledger.jsonl", "ab") as ledger:
        ledger.write(b'{"half a line')
    outcomes = run(cohort).outcomes
    assert [(it.attempt, it.score, it.generations) for it in outcomes] == [
        ("plain-1-1", 1, 1),
        ("plain-1-2", 0, 1),
    ]


def test_the_server_refuses_a_skill_that_changes_while_it_runs(tmp_path):
    cohort = plan(untraced(tmp_path, conditions={"name": "tidy", "skills": "tidy"}), tmp_path / "cohort")
    (skill,) = read_ledger(cohort).plan.conditions[0].skills

    async def load_twice():
        async with skill_server(cohort) as load:
            assert "Delete each file" in (await load(skill)).payload
            (cohort / "study/tidy/more.md").write_text("And more.")
            with pytest.raises(CohortError, match=r"server refused: .* more\.md was added"):
                await load(skill)

    asyncio.run(load_twice())


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"task_args": {"sandbox": "local"}}, 'uses the sandbox "local"'),
        ({"task_args": {"sandbox": "tracewake", "workspace": "data"}}, 'list it under "files"'),
        ({"task_args": {"sandbox": "tracewake", "mounts": ["MODEL"]}}, "could read the model's files"),
        ({"generate": {"temprature": 0}}, 'the nearest is "temperature"'),
        ({"scorer": "match"}, "choose from includes, verdict"),
        ({"task": "script.py"}, "has 0 functions marked @task"),
        ({"conditions": {"name": "a", "skills": "policy.json"}}, 'must start with "name:"'),
    ],
)
def test_a_study_that_cannot_be_pinned_or_kept_apart_leaves_no_cohort(tmp_path, fields, why):
    study, model = untraced(tmp_path, **fields), write_files(tmp_path / "model", {"weights": "made up"})
    study.write_text(study.read_text().replace("MODEL", str(model)))
    with pytest.raises(CohortError, match=why):
        plan(study, tmp_path / "cohort", model="mockllm/model", model_files=model)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "study"]
