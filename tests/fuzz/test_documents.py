"""No policy, filter or lesson gives a traceback or a hang, whether it is refused or then used."""

import json

import pytest

from support.fuzzing import fuzz, mutate, mutate_value
from support.policies import EVERY_KEY, WORDS
from tracewake.controls._lessons import _FOLDER, shipped_record
from tracewake.controls._lessons.document import load_lesson
from tracewake.policy._config.loader import parse_policy
from tracewake.policy._reporting.filter import parse_filter
from tracewake.policy._review.judge import Judge
from tracewake.policy._tools.check import check
from tracewake.policy._tools.explain import explain
from tracewake.records import open_record
from tracewake.tui._teach.handout import handout
from tracewake.tui._teach.lesson_events import LessonEvents

SYNTAX = (*"{}[],:\"\\'#\r", "\\u0000", "\\ud800", "null", "1e999", "-", "NaN", "//", "\ufeff", "\udcff")
KEYWORDS = """$ref $defs $id $schema $anchor $dynamicRef # #/$defs/n #/properties #/required/0 #/enum/0
pattern patternProperties unevaluatedProperties items prefixItems contains enum const multipleOf not if
anyOf type array dependencies uniqueItems ( (?i) (?<=a+) a{99999999999} [[:alpha:]] \\1 http://[ extends
http://json-schema.org/draft-03/schema# http://json-schema.org/draft-04/schema#
http://json-schema.org/draft-07/schema# https://json-schema.org/draft/2019-09/schema""".split()
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"n": {"multipleOf": 0.5, "enum": [3, "a"]}},
    "required": ["a"],
    "properties": {"a": {"$ref": "#/$defs/n"}, "b": {"items": {"pattern": "^[a-c]+(x|y){1,2}$"}}},
    "patternProperties": {"^c": {"type": "null"}},
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def judge():
    judge = Judge(open_record(shipped_record("write-then-delete")))
    judge.judge_all()
    return judge


def test_policies_as_text():
    plain = json.dumps(
        {key: value for key, value in EVERY_KEY.items() if "schema" not in str(value)}, indent=1
    )

    def make(rng):
        source = mutate(rng, plain, SYNTAX).encode(rng.choice(["utf-8"] * 4 + ["utf-16"]), "surrogatepass")
        return mutate(rng, source) if rng.random() < 0.2 else source

    assert fuzz(make, lambda source: bool(parse_policy(source, "p")), 500)[True] > 25


def test_policies_that_are_json_are_used_or_refused(judge, tmp_path):
    def make(rng):
        some = {key: EVERY_KEY[key] for key in rng.sample(sorted(EVERY_KEY), 3)}
        return mutate_value(rng, some, WORDS), rng.choice(WORDS)

    def use(case):
        keys, path = case
        policy = parse_policy(
            json.dumps({"version": 1} | keys if isinstance(keys, dict) else keys).encode(), "p"
        )
        json.dumps(Judge(judge.record, policy).judge_all(judge.final.seal).to_json())
        check(policy, tmp_path)
        return bool(list(explain(policy, path, tmp_path, in_place=False).lines()))

    assert fuzz(make, use, 150)[True] > 25


def test_schemas_in_a_policy():
    def use(schema):
        policy = parse_policy(json.dumps({"version": 1, "outputs": {"a": {"schema": schema}}}).encode(), "p")
        policy.outputs["a"].schema.dangling_reference()
        return policy.outputs["a"].objection_to_content(b'{"a": 3, "b": ["abx", 1.5], "c": null}') is None

    outcomes = fuzz(lambda rng: mutate_value(rng, SCHEMA, KEYWORDS), use, 150)
    assert outcomes[True] and outcomes[False]


def test_filters(judge):
    events = [(event, judge.ruling(event)) for event in list(judge.record.events)[-25:]]
    samples = [
        'op:open_*,write and not (path:"public/**" or pid:2..9) extra',
        "program:py* errno:E* seq:-4 noise",
    ]
    words = (*"()\"':,[]*?!-\\ ", "..", " or ", " not ", "path:", "op:", "call:", "[z-a]", "\udcff", "İ")

    def use(source):
        keeps = parse_filter(source, judge.rules.roots)
        return any([keeps(*pair) for pair in events])  # noqa: C419

    outcomes = fuzz(lambda rng: mutate(rng, rng.choice(samples), words), use, 800)
    assert outcomes[True] and outcomes[False] > 100


def test_lessons(tmp_path):
    (tmp_path / "records").symlink_to(_FOLDER / "records")
    lesson = (_FOLDER / "01-write-then-delete.toml").read_text()
    words = (*SYNTAX, '"""', "\nnth = 99\n", "\n[[scene]]\n", "\nprogram = 'x'\n", "~", "{path}", "[b]", "`")

    def use(text):
        (tmp_path / "lesson.toml").write_bytes(text.encode(errors="surrogateescape"))
        return bool(handout(LessonEvents(load_lesson(tmp_path / "lesson.toml"))))

    assert fuzz(lambda rng: mutate(rng, lesson, words), use, 80)[True] > 10
