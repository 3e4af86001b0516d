"""Real evaluations in this process, with a scripted model that needs no network."""

from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from tracewake.evals import SandboxConfig
from tracewake.policy import review
from tracewake.records import open_record

ANSWER = "made-up-answer-91c4"
POLICY = {"version": 1, "read": ["work/**", "/tmp/**"], "write": ["work/**", "/tmp/**"], "deny": ["key"]}
FILES = {"key/answer.txt": ANSWER, "work/question.txt": "what?"}


def call(function, **arguments):
    return ModelOutput.for_tool_call("mockllm/model", function, arguments)


def say(text):
    return ModelOutput.from_content("mockllm/model", text)


def scripted(*outputs):
    for output in outputs:
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)  # Or it needs a tokenizer.
    return get_model("mockllm/model", custom_outputs=list(outputs), memoize=False)


async def sh(script, name=None, **options):
    return await sandbox(name).exec(["sh", "-c", script], **options)


@solver
def doing(action):
    """`action` is a shell script, or an async function of the state."""

    async def solve(state, generate):
        await (sh(action) if isinstance(action, str) else action(state))
        return state

    return solve


@scorer(metrics=[accuracy()])
def checking(action):
    """Correct if the script succeeds, or the async function gives something true."""

    async def score(state, target):
        passed = (await sh(action)).success if isinstance(action, str) else await action(state)
        return Score(value="C" if passed else "I")

    return score


def traced(**config):
    return SandboxEnvironmentSpec("tracewake", SandboxConfig(**{"policy": POLICY} | config))


def evaluate(folder, solver, scorers, *, samples=None, sandbox=None, model=None, setup=None, **options):
    """Gives the log as it was stored."""
    samples = samples or [Sample("go", target=ANSWER, files=FILES)]
    task = Task(samples, setup=setup, solver=solver, scorer=scorers, sandbox=sandbox or traced())
    options = {"display": "none", "log_dir": str(folder / "logs"), "log_realtime": False} | options
    (log,) = eval(task, model=model or scripted(), **options)
    return read_eval_log(log.location)


def record_of(sample, number=0):
    return open_record(Path(sample.store["tracewake"]["records"][number]["path"]))


def review_of(sample, number=0):
    return review(record_of(sample, number))
