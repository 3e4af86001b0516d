import hashlib
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from support.sealed import CLICK, kinds_of, steps_of
from support.serving import screenshot
from tracewake.flight import Decision, Flight, FlightError, Guard, GuardError, Observation, Result
from tracewake.policy import verify
from tracewake.records._support.optional_deps import install_command

PAY = {"action": {"type": "click", "target": "button[name=PAY]"}}
GUARDS = [Guard("money", type="click", target="*[name=pay]")]


@pytest.fixture
def flight(tmp_path):
    with Flight("A task", out=tmp_path / "record", guards=GUARDS) as flight:
        yield flight
    assert verify(flight.path).ok


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_a_decision_keeps_its_fields_and_the_unknown_ones(flight):
    fields = {"action": "click", "target": "#a", "reason": "näh\x1b", "confidence": 0.5}
    flight.step(decision=fields | {"mood": ["calm"], "kind": "plan", "extra": {"n": 1}})
    decision, action = steps_of(flight.path)
    assert decision.body == Decision(**fields, extra={"mood": ["calm"], "kind": "plan", "n": 1})
    assert (decision.origin, action.body.type, action.body.target) == ("reported", "click", "#a")


def test_a_record_of_reports_is_intact_and_never_accepted(flight):
    flight.step(**CLICK)
    flight.close("succeeded")
    found = verify(flight.path)
    assert found.ok and found.seal.outcome == "succeeded"
    assert not (found.review.valid or found.review.behavior_accepted or found.review.accepted)
    with pytest.raises(FlightError, match="has ended"):
        flight.step(**CLICK)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"decision": {"confidence": 7}}, "confidence"),
        ({"decision": Decision(confidence=float("nan"))}, "confidence"),
        ({"decision": Decision(reason=3)}, "reason"),
        ({"decision": "click"}, "decision"),
        ({"decision": {"reason": "\ud800"}}, "surrogate"),
        ({"decision": {"x": object()}}, "unsupported"),
        ({"decision": {"x": nested(40)}}, "nested"),
        ({"decision": {"x": nested(100_000)}}, "nested"),
        ({"decision": {"text": "x" * (1 << 20)}}, "past the limit"),
        ({"result": {"ok": "yes"}}, "ok"),
        ({"screenshot": b"no image"}, "not a whole"),
        ({"screenshot": screenshot("red")[:200]}, "not a whole"),
        ({"screenshot": "shot.png"}, "bytes of an image"),
        ({"observation": {"screenshot": {"sha256": "0" * 64, "thumbnail": "0" * 64}}}, "only its sha256"),
    ],
)
def test_a_bad_step_leaves_nothing(flight, bad, cause):
    with pytest.raises(FlightError, match=cause):
        flight.step(**{"observation": {"text": "fine"}, "screenshot": screenshot("red"), **CLICK, **bad})
    assert not steps_of(flight.path) and not list((flight.path / "contents").iterdir())
    assert flight.step(**CLICK).number == 1


def test_retries_from_many_threads_make_one_step_each(flight):
    with ThreadPoolExecutor(8) as pool:
        steps = list(pool.map(lambda number: flight.step(id=f"s{number % 10}", **CLICK), range(80)))
    assert sum(not step.repeated for step in steps) == 10
    assert kinds_of(flight.path) == [f"{n} {kind}" for n in range(1, 11) for kind in ("action", "result")]


@pytest.mark.parametrize("other", [{"action": {"type": "type"}}, {"result": {"ok": False}}])
def test_an_id_cannot_be_used_for_something_else(flight, other):
    flight.step(id="a", **CLICK)
    with pytest.raises(FlightError, match="says otherwise"):
        flight.step(id="a", **CLICK | other)


def test_an_action_is_in_the_chain_before_it_is_performed_and_is_performed_once(flight):
    seen = []
    for _ in range(2):
        flight.step(id="a", action=CLICK["action"], perform=lambda: seen.append(kinds_of(flight.path)))
    assert seen == [["1 action"]]
    with pytest.raises(ZeroDivisionError):
        flight.step(action=CLICK["action"], perform=lambda: 1 / 0)
    assert steps_of(flight.path)[-1].body == Result(False, "ZeroDivisionError: division by zero")


@pytest.mark.parametrize("hash_only", [False, True])
def test_a_screenshot_leaves_its_hash_and_at_most_a_thumbnail(tmp_path, hash_only):
    image = screenshot("red", (1280, 800))
    with Flight(out=tmp_path / "record", hash_only=hash_only) as flight:
        flight.step(observation=Observation("a page"), screenshot=image)
    assert steps_of(flight.path)[0].body.screenshot.sha256 == hashlib.sha256(image).hexdigest()
    kept = [Image.open(io.BytesIO(path.read_bytes())).size for path in (flight.path / "contents").iterdir()]
    assert kept == ([] if hash_only else [(480, 300)])


@pytest.mark.parametrize("approve", [True, False])
def test_a_guard_stops_an_action_until_it_is_approved(flight, approve):
    done = []
    for _ in range(2):
        with pytest.raises(GuardError, match="held"):
            flight.step(id="pay", perform=lambda: done.append(1), **PAY)
    flight.answer(1, approve=approve, by="operator", reason="checked")
    with pytest.raises(FlightError, match="says otherwise"):
        flight.step(id="pay", action=PAY["action"] | {"value": "twice as much"})
    with pytest.raises(FlightError, match="not waiting"):
        flight.answer(1, approve=not approve)
    assert not done
    if approve:
        flight.step(id="pay", perform=lambda: done.append(1), **PAY)
    else:
        with pytest.raises(GuardError, match="denied"):
            flight.step(id="pay", perform=lambda: done.append(1), **PAY)
    assert done == [1] * approve
    assert kinds_of(flight.path) == ["1 guard", "1 guard", *["1 action", "1 result"] * approve]
    answer = steps_of(flight.path)[1].body
    assert (answer.answer, answer.by) == ("approved" if approve else "denied", "operator")
    with pytest.raises(GuardError, match="held"):
        flight.step(**PAY)


def test_a_result_sent_ahead_of_the_approval_is_noted(flight):
    with pytest.raises(GuardError):
        flight.step(result={"ok": True}, **PAY)
    assert "before any approval" in steps_of(flight.path)[0].body.reason


def test_only_true_approves_and_a_stop_is_the_outcome(tmp_path):
    with (
        pytest.raises(GuardError),
        Flight(out=tmp_path / "r", guards=GUARDS, approver=lambda _: "no") as flight,
    ):
        flight.step(**PAY)
    assert verify(flight.path).seal.outcome == "stopped"


def test_it_needs_neither_the_tracer_nor_the_extra(tmp_path):
    source = f"""
import sys
sys.modules.update(dict.fromkeys(["PIL", "starlette", "uvicorn", "httpx", "ptrace", "tracewake.tracer"]))
from tracewake.flight import Flight, FlightError
with Flight(hash_only=True) as flight:
    flight.step(screenshot=b"anything", **{CLICK!r})
try:
    Flight().step(screenshot=b"anything")
except FlightError as error:
    print(error)
from tracewake.cli import main
sys.argv = ["tracewake", "serve"]
main()
"""
    result = subprocess.run([sys.executable, "-Pc", source], capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert install_command("serve") in result.stdout and install_command("serve") in result.stderr


def test_a_guard_sees_the_page_that_an_earlier_step_observed(tmp_path):
    with Flight(out=tmp_path / "record", guards=[Guard("till", url="*/checkout")]) as flight:
        flight.step(observation=Observation(url="http://shop.test/checkout"))
        for observation in (None, Observation("The same page")):
            with pytest.raises(GuardError):
                flight.step(observation=observation, **PAY)
        assert not flight.step(observation=Observation(url="http://shop.test/"), **PAY).guard
