"""A program that was written against a release keeps working.

To add a release, run tests/support/public_api.py with that release's Python, and save what it prints here.
"""

import dataclasses
import json
from pathlib import Path

import pytest

from support import policy_of
from support.policies import EVERY_KEY
from support.public_api import breaks, describe

SNAPSHOTS = sorted(Path(__file__).parent.glob("api-*.json"))


@pytest.fixture(scope="module")
def current():
    return describe()


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.stem)
def test_every_released_name_signature_command_and_option_is_still_there(snapshot, current):
    assert list(breaks(json.loads(snapshot.read_text()), current)) == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tracewake.policy.Review.uncharged", None),
        ("tracewake.tracer.Run.path", None),
        ("tracewake run --mount-ro", None),
        ("tracewake policy learn", None),
        ("tracewake run --detail", {"choices": ["io"]}),
        ("tracewake run --out", {"is_required": True}),
        ("tracewake.records.Operation.READ", {"value": "load"}),
        ("tracewake.policy.review", {"parameters": ["record POSITIONAL_OR_KEYWORD required"]}),
    ],
)
def test_the_comparison_notices_a_break(name, change, current):
    changed = {key: facts for key, facts in current.items() if key != name}
    if change:
        changed[name] = current[name] | change
    (problem,) = breaks(json.loads(SNAPSHOTS[0].read_text()), changed)
    assert problem.startswith(name)


def test_the_parts_of_a_policy_are_dataclasses_as_in_the_first_release():
    policy = policy_of(EVERY_KEY)
    parts = policy.service, policy.service.requests[0], policy.runtime, *policy.canaries
    assert all(map(dataclasses.is_dataclass, parts))
    assert dataclasses.replace(policy.service, port=9).port == 9
