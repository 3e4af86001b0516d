import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import tracewake
from support.synthetic_run import order_task
from tracewake.policy._judging.rules import EventRuling
from tracewake.policy._matching.paths import PatternRoots
from tracewake.policy._reporting.filter import MAX_DEPTH, MAX_LENGTH, FilterError, parse_filter
from tracewake.policy._review.judge import Judge
from tracewake.records import Event, Operation

ROOTS = PatternRoots("/workspace", "/tmp")


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(order_task(tmp_path_factory.mktemp("filter") / "record"))


def found(judge, source):
    matches = parse_filter(source, ROOTS)
    return [event.seq for event in judge.record.events if matches(event, judge.ruling(event))]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", range(1, 26)),
        ("EXTRA", [8, 9, 10, 11]),
        ("data/orders", [6]),
        ('"python3 publish.py"', [17]),
        ("'POST /reports'", [22, 23]),
        ("127.0.0.1:8765", [21]),
        ('"violations"', []),
        ("violations", [8, 9, 10, 11]),
        ("noise", [2, 3, 4, 5]),
        ("op:write", [10, 14, 15, 20]),
        ("op:remove,spawn", [11, 18]),
        ("op:service_*", [22, 23]),
        ("path:public/**", range(8, 16)),
        ("path:**/extra.json op:create", [8]),
        ("path:/usr/lib/*/re.py", [4]),
        ('path:"notes.txt"', [19, 20]),
        ("path:*:8765", [21]),
        ("pid:3", [17, 18, 25]),
        ("step:2 and op:exit", [24, 25]),
        ("seq:..2,7,24..", [1, 2, 7, 24, 25]),
        ("call:unlink program:py*", [11]),
        ("op:create or op:write and step:2", [8, 12, 20]),
        ("(op:create OR op:write) and step:2", [20]),
        ("not violations and op:create", [12]),
        ("not (noise or seq:6-25)", [1]),
        ("not not op:remove", [11]),
    ],
)
def test_what_a_filter_lets_through(judge, source, expected):
    assert found(judge, source) == list(expected)


@pytest.mark.parametrize("source", ["path:new", "path:o*", "failed", "errno:eacces", "\udcff", r"\xff"])
def test_both_ends_of_a_call_and_its_failure_can_be_matched(source):
    old, new = b"/workspace/old\xff", b"/workspace/new"
    event = Event(1, 0, 1, 2, b"mv", "rename", Operation.RENAME, old, "EACCES", target=new)
    other = Event(2, 0, 1, 2, b"mv", "read", Operation.READ, b"/workspace/x")
    matches = parse_filter(source, ROOTS)
    assert (matches(event, EventRuling()), matches(other, EventRuling())) == (True, False)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a and", "column 6: it ends where a term should follow"),
        ("or a", 'column 1: a term should come before "or"'),
        ("a (b", "column 3: this ( is never closed"),
        ("a) b", "column 2: this ) closes nothing"),
        ("()", 'column 2: a term should come before ")"'),
        ('a path:"b', "column 8: this quote is never closed"),
        ("a op:wirte", 'column 3: there is no operation "wirte"; did you mean "write"?'),
        ("pth:a", 'column 1: there is no key "pth"; did you mean "path"?'),
        ("op: write", "column 1: op: needs a value"),
        ("pid:x\x1b", r'pid: takes a number or a range such as 10..20, not "x\x1b"'),
        ("seq:9..1", "runs backwards"),
        ("(" * (MAX_DEPTH + 1) + "a", "nested deeper than the limit"),
        ("not " * 400 + "a", "nested deeper than the limit"),
        ("a" * (MAX_LENGTH + 1), "past the limit of 2,000"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_syntax_gets_a_message_that_names_the_place(source, message):
    with pytest.raises(FilterError) as raised:
        parse_filter(source, ROOTS)
    assert message in str(raised.value)


PIECES = [*"()\"':*[]~/,. -\n\u3000", "not ", " or ", " and ", "op:", "path:", "seq:", "1", "json", "\udcff"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join))
def test_any_text_is_refused_or_splits_the_events_in_two(judge, source):
    try:
        matching = found(judge, source)
    except FilterError as error:
        assert str(error).isprintable()
    else:
        others = found(judge, f"not ({source} )") if source.strip() else []
        assert sorted(matching + others) == list(range(1, 26))


def test_the_command_line_refuses_a_bad_filter(judge):
    result = tracewake("events", judge.record.path, "--filter", "op:")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "tracewake: bad filter at column 1: op: needs a value, with no space before it\n"
