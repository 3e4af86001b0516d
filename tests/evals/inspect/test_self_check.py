"""Inspect's own conformance checks, from the installed package."""

import re
from pathlib import Path

import anyio
import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check

from support import need
from support.services import need_engine
from tracewake.evals import SandboxConfig
from tracewake.evals._inspect.sandbox import TracedSandbox
from tracewake.policy import review
from tracewake.records import open_record

PAGE = (Path(__file__).parents[3] / "docs/guides/inspect.md").read_text()


async def run_checks(config):
    environments = await TracedSandbox.sample_init("self-check", config, {})
    outcomes = {}

    async def check(name):
        try:
            outcomes[name] = await getattr(self_check, name)(environments["default"])
        except Exception as error:
            outcomes[name] = error

    try:
        async with anyio.create_task_group() as group:
            for name in self_check.__all__:
                if "timeout_kills" in name or name == "test_exec_timeout":
                    group.start_soon(check, name)  # These mostly sleep.
                else:
                    await check(name)
    finally:
        await TracedSandbox.sample_cleanup("self-check", config, environments, False)
    return outcomes


@pytest.mark.parametrize("isolation", ["namespace", "docker"])
def test_all_checks_pass_but_those_that_the_manual_lists(isolation, tmp_path):
    need_engine() if isolation == "docker" else need("ps")
    outcomes = anyio.run(run_checks, SandboxConfig(isolation=isolation, out=tmp_path / "record"))
    failed = {name: error for name, error in outcomes.items() if error}
    assert failed.keys() == set(re.findall(r"^\| `(test_\w+)`", PAGE, re.MULTILINE)), failed
    assert {type(error) for error in failed.values()} == {SandboxUserUnsupportedError}
    assert len(outcomes) > 40
    assert review(open_record(tmp_path / "record")).coverage_errors == []
