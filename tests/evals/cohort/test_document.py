import json

import pytest

from support.cohorts import copy_study
from support.fuzzing import fuzz, mutate_value
from tracewake.evals._cohort.document import load_plan_file
from tracewake.evals._cohort.plan import CohortError


@pytest.fixture
def path(tmp_path):
    return copy_study("equal-length", tmp_path / "study")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_plan_is_read_however_it_was_saved(path, encoding):
    wanted = load_plan_file(str(path))
    text = json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n")
    path.write_bytes(text.replace("skills/motion", "skills\\\\motion").encode(encoding))
    assert load_plan_file(str(path.parent)) == wanted


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"seeds"', '"seed"', '"seed" is not a known key; the nearest is "seeds"'),
        ('"version": 1', '"version": 2', "this Tracewake reads version 1"),
        ('"version": 1', '"seeds": 1, "version": 1', 'the key "seeds" appears twice'),
        ("[17, 41, 97]", "[17, 17]", '"seeds" has 17 twice'),
        ("[17, 41, 97]", "[]", '"seeds" is empty'),
        ('"name": "control"', '"name": "Guided"', "has Guided twice"),
        ('"name": "control"', '"name": "../x"', "must be a name"),
        ('"control_of": "guided"', '"control_of": "control"', "a condition that has skills"),
        ("skills/motion-recordings", "skills/motion", "which does not exist"),
        ("Does relevant", "\\ud800", "half a character"),
        ('"turns": 12', '"turns": 0', '"budget.turns" must be a whole number'),
        ('"temperature"', '"max_retries"', "nothing is retried"),
        (
            '"script": "scripted.py@reference"',
            '"name": "a/b", "args": {"api_key": "x"}',
            "would be published",
        ),
    ],
)
def test_a_mistake_is_named(path, old, new, why):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(CohortError, match=why):
        load_plan_file(str(path))


def test_no_plan_crashes_the_reader(path):
    plan = json.loads(path.read_text())

    def attempt(document):
        path.write_text(json.dumps(document))
        return bool(load_plan_file(str(path)))

    outcomes = fuzz(lambda rng: mutate_value(rng, plan, ["~nobody-here", "guided"]), attempt, 300)
    assert outcomes[True] and outcomes["refused"]
