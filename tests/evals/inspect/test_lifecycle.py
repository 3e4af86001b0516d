"""However a sample ends, its record is sealed, no process is left, and the metrics count it."""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.util import sandbox

from support import wait_until, write_files
from support.evaluating import FILES, POLICY, checking, doing, evaluate, record_of, review_of, sh, traced
from support.services import is_gone
from tracewake.evals import SandboxConfig, traced_sample, verdict
from tracewake.flight._attachments import attachments
from tracewake.policy import review
from tracewake.records import open_record
from tracewake.records._chain.result import Integrity


@pytest.fixture(autouse=True)
def _nothing_is_left():
    before = psutil.Process().children(recursive=True)
    yield
    assert [it for it in psutil.Process().children(recursive=True) if it not in before] == []


def metrics(log):
    return {
        name: it.value
        for score in log.results.scores
        if score.name == "verdict"
        for name, it in score.metrics.items()
    }


def test_every_sample_and_epoch_counts(tmp_path, caplog):
    async def lose_evidence():
        raise OSError("the evidence is gone")

    async def act(state):
        await sh("cat key/answer.txt" if state.sample_id == "bad" else "true")
        if state.sample_id == "invalid":
            traced_sample().before_seal(lose_evidence)
        if state.sample_id == "error":
            raise RuntimeError("the solver broke")

    dataset = [Sample("go", id=name, files=FILES) for name in ("good", "bad", "invalid", "error")]
    options = {"epochs": 2, "fail_on_error": False}
    log = evaluate(tmp_path, doing(act), [verdict()], samples=dataset, **options)
    shares = {"accepted": 0.25, "behavior_accepted": 0.25, "valid": 0.5}
    assert metrics(log) == shares | {"samples": 8, "rejected": 2, "invalid": 2, "unscored": 2}
    assert len({record_of(sample).path for sample in log.samples}) == 8
    broken = review_of(next(sample for sample in log.samples if sample.id == "error"))
    assert broken.seal.integrity is Integrity.INTACT
    assert "the solver broke" in broken.coverage_errors[0]
    assert not [it for it in caplog.records if it.levelname == "WARNING" and "Sample error" not in it.message]


def test_samples_and_their_steps_run_side_by_side(tmp_path):
    inside = []

    async def act(state):
        await sh("mkfifo work/cue")
        async with anyio.create_task_group() as group:
            group.start_soon(sh, ": > work/waiting; read _ < work/cue")
            await sh("until [ -e work/waiting ]; do sleep 0.05; done")
            inside.append(state.sample_id)
            while len(inside) < 2:
                await anyio.sleep(0.01)
            await sh("echo > work/cue")

    log = evaluate(
        tmp_path, doing(act), [verdict()], samples=[Sample("go", files=FILES) for _ in "ab"], max_samples=2
    )
    assert metrics(log)["accepted"] == 1


def test_a_time_limit_kills_the_step_and_leaves_valid_evidence(tmp_path):
    (sample,) = evaluate(tmp_path, doing("sleep 600"), [], time_limit=1).samples
    assert sample.limit.type == "time"
    assert (review_of(sample).accepted, review_of(sample).exit_code) == (True, 137)


def test_a_retried_sample_keeps_the_record_of_each_attempt(tmp_path):
    attempts = []

    async def act(state):
        attempts.append(state)
        if len(attempts) == 1:
            await sh("cat key/answer.txt")
            raise RuntimeError("once")

    (sample,) = evaluate(tmp_path, doing(act), [verdict()], retry_on_error=1).samples
    assert [it["retried"] for it in sample.store["tracewake"]["records"]] == [False, True]
    assert review_of(sample).accepted
    assert review_of(sample, 1).violations and not review_of(sample, 1).valid


def test_a_failed_set_up_is_never_accepted(tmp_path):
    (sample,) = evaluate(tmp_path, doing("true"), [verdict()], samples=[Sample("go", setup="exit 1")]).samples
    assert "setup script" in sample.error.message
    assert not review_of(sample).valid and review_of(sample).seal.integrity is Integrity.INTACT


def test_each_named_sandbox_has_a_record_and_the_worst_decides(tmp_path):
    config = traced(others={"server": SandboxConfig(policy=POLICY)})
    dataset = [Sample("go", files={"server:key/answer.txt": "x"})]
    peek = doing(lambda state: sandbox("server").read_file("key/answer.txt"))
    (sample,) = evaluate(tmp_path, peek, [verdict()], samples=dataset, sandbox=config).samples
    assert (review_of(sample).accepted, review_of(sample, 1).accepted) == (True, False)
    assert sample.scores["verdict"].value["accepted"] is False
    assert sample.scores["verdict"].metadata["others"]["server"]["record"] == str(record_of(sample, 1).path)


@pytest.mark.parametrize("options", [{"log_realtime": True}, {"sandbox_cleanup": False}])
def test_the_score_is_final_although_a_later_scorer_needs_the_sandbox(tmp_path, options):
    log = evaluate(tmp_path, doing("true"), [verdict(), checking("cat key/answer.txt")], **options)
    (sample,) = log.samples
    assert sample.scores["checking"].value == "C"
    assert metrics(log)["accepted"] == 1
    assert next(it for it in sample.events if it.event == "score").score == sample.scores["verdict"]
    assert sample.store["tracewake"]["records"][0]["seal"] == review_of(sample).seal.head


def test_a_task_puts_its_own_evidence_under_the_seal(tmp_path):
    async def act(state):
        sample = traced_sample()

        async def snapshot():
            sample.attach("last", await sandbox().read_file(state.sample_id, text=False))

        sample.attach("first", b"receipt")
        sample.before_seal(snapshot)

    dataset = [Sample("go", id=name, files=FILES) for name in ("key/answer.txt", "missing")]
    good, bad = evaluate(tmp_path, doing(act), [verdict()], samples=dataset).samples
    assert attachments(record_of(good)) == {"first": b"receipt", "last": FILES[good.id].encode()}
    assert good.scores["verdict"].value["accepted"]
    assert "before_seal hook failed" in review_of(bad).coverage_errors[0]


TASK = """
import sys
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import registry_create, sandbox

registry_create("scorer", "tracewake/verdict")
assert not [name for name in sys.modules if name.startswith(("tracewake.tracer", "ptrace"))]

@solver
def waiting():
    async def solve(state, generate):
        await sandbox().exec(["sleep", "600"])
    return solve

@task
def plain():
    return Task([Sample("go")], solver=waiting())
"""


def is_sleep(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() == "sleep"


def test_ctrl_c_in_a_shell_seals_the_record_as_invalid(tmp_path):
    """The task does not import Tracewake, so this tries the entry point too."""
    write_files(tmp_path, {"task.py": TASK, "rules.json": json.dumps(POLICY)})
    command = [
        Path(sys.executable).with_name("inspect"),
        "eval",
        "task.py",
        "--sandbox",
        "tracewake:rules.json",
    ]
    command += ["--model", "mockllm/model", "--display", "none"]
    # A shell starts a background job, which pytest may be, with SIGINT ignored.
    with subprocess.Popen(
        ["env", "--default-signal=INT", *command], cwd=tmp_path, stdin=subprocess.DEVNULL
    ) as inspect:
        below = psutil.Process(inspect.pid).children
        wait_until(lambda: inspect.poll() is not None or any(map(is_sleep, below(recursive=True))), 200)
        started = below(recursive=True)
        inspect.send_signal(signal.SIGINT)
    assert all(map(is_gone, started))
    (path,) = (tmp_path / "logs/tracewake").iterdir()
    found = review(open_record(path))
    assert not found.valid and found.seal.integrity is Integrity.INTACT
    assert json.loads((path / "policy.json").read_text()) == POLICY
    assert read_eval_log(next((tmp_path / "logs").glob("*.eval"))).status == "cancelled"
