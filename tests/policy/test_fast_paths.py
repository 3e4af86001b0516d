"""The judge's fast paths change nothing: random runs get the same review with and without them."""

import random
from itertools import chain, product

import pytest
from msgspec.structs import replace

from support.synthetic_run import SyntheticRun, inside
from tracewake.policy._activity.changes import ChangeIndex
from tracewake.policy._activity.index import CallIndex
from tracewake.policy._judging import attribution
from tracewake.policy._review import judge
from tracewake.records import open_record
from tracewake.records._files.history import WorkspaceHistory
from tracewake.records._format.model import MODEL_TEXT, CodeUse, HarnessPhase, MarkKind, ScorerInput

POLICY = {"version": 1, "read": ["*.py", "*.xml"], "write": ["*.py"], "deny": ["secret"]}
NAMES = b"calc.py", b"run.py", b"copy.py", b"report.xml", b"secret", b"/usr/lib/os.py", b"/usr/bin/python3"
OPERATIONS = (
    *("open_read read map_read metadata".split() * 4),
    *"open_write write create remove rename execute execute spawn exit".split(),
)
INPUTS = None, ScorerInput(), ScorerInput(((MODEL_TEXT, CodeUse.RUN),)), ScorerInput(files=CodeUse.RUN)
COMMANDS = (b"python3", b"run.py"), (b"python3", b"-c", b"1"), (b"python3", b"--junitxml=report.xml")


def random_run(path, seed, steps=6):
    chance = random.Random(seed)
    run = SyntheticRun(path, {b"calc.py": b"1", b"secret": b"2"}, POLICY)
    for _ in range(steps):
        run.step += 1
        duty = chance.choice((None, None, HarnessPhase.SCORING, *HarnessPhase))
        run.mark(MarkKind.STEP_STARTED, argv=(b"sh",), duty=duty, scorer_input=duty and chance.choice(INPUTS))
        for _ in range(50):
            add_event(run, chance)
        run.mark(MarkKind.STEP_ENDED, exit_code=0)
    return run.finish().path


def add_event(run, chance):
    operation, other = chance.choice(OPERATIONS), inside(chance.choice(NAMES))
    extra = chance.choice([{}] * 12 + [{"via": other}, {"origins": (other,)}, {"links": ((other, b"x"),)}])
    if operation == "execute":
        extra = {"argv": chance.choice(COMMANDS)}
    elif operation == "spawn":
        extra = {"child": chance.randint(2, 5)}
    run.pid, run.program = chance.randint(2, 5), chance.choice((b"sh", b"python3"))
    run.event(operation, chance.choice(NAMES), **extra)
    run.events[-1] = replace(
        run.events[-1],
        step=chance.choice([run.step] * 9 + [chance.randint(1, run.step)]),
        errno=chance.choice([None] * 8 + ["ENOENT", "EACCES"]),
        target=other if operation == "rename" else None,
    )


def outcome(path):
    it = judge.Judge(open_record(path))
    return it.judge_all().to_json(), list(it.violating), list(map(it.ruling, it.record.events))


def take_one_by_one(self, events):
    for event in events:
        self._take_event(event, self._steps.get(event.step))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_run_is_judged_the_same_without_the_fast_paths(tmp_path, monkeypatch, seed):
    path = random_run(tmp_path / "run", seed)
    fast = outcome(path)
    monkeypatch.setattr(judge, "_PLAIN", ())
    monkeypatch.setattr(attribution.Attribution, "_take_events", take_one_by_one)
    monkeypatch.setattr(attribution.Attribution, "feed", lambda *_: None)
    assert fast == outcome(path)


@pytest.mark.parametrize("seed", range(5))
def test_the_history_skips_only_events_that_would_not_change_it(tmp_path, seed):
    record = open_record(random_run(tmp_path / "run", seed))
    slow = WorkspaceHistory(record)
    slow._load_first_inventory()
    for event in (it for it in record.events if it.errno is None):
        slow._apply_event(event, event.location)
    slow.feed(())
    assert WorkspaceHistory.of(record).files == slow.files


@pytest.mark.parametrize("seed", range(20))
def test_the_indexes_miss_nothing_among_the_events_that_only_look(tmp_path, seed):
    record = open_record(random_run(tmp_path / "run", seed))
    fast, changes = judge.Judge(record), ChangeIndex(record)
    changes.feed(chain.from_iterable(fast.feed_rest()))
    assert changes.changes() == ChangeIndex.of(record).changes()
    slow, causes_only = CallIndex(record), CallIndex(record, summaries=False)
    for event in record.events:
        slow.feed([event], [event] * (event.operation != "read"))

    def causes(index):
        return [index.cause_of(event).to_json() for event in record.events]

    assert causes(fast.calls) == causes(slow) == causes(causes_only)
    assert list(map(fast.calls.summary_of, fast.calls.commands)) == list(map(slow.summary_of, slow.commands))


@pytest.mark.parametrize("seed", range(5))
def test_only_a_rename_or_a_chmod_makes_a_state_depend_on_more_than_its_versions(tmp_path, seed):
    record = open_record(random_run(tmp_path / "run", seed, steps=1))
    fast, slow = WorkspaceHistory.of(record), WorkspaceHistory.of(record)
    slow._renamed_or_chmodded.update(slow.files)
    for path, seq in product(fast.files, range(1, fast.end() + 1)):
        assert fast.state_at(path, seq) == slow.state_at(path, seq)


def test_a_later_command_does_not_excuse_a_scorers_earlier_write(tmp_path):
    """The judge reads ahead, and `--junitxml` excuses a write to that file only from then on."""
    run = SyntheticRun(tmp_path / "run", {}, POLICY)
    run.start(b"python3")
    run.write(b"calc.py", b"1")
    run.end()
    run.step += 1
    run.mark(MarkKind.STEP_STARTED, argv=(b"sh",), duty=HarnessPhase.SCORING)
    run.event("open_read", b"calc.py")
    run.write(b"report.xml", b"1")
    run.pid = 3
    run.event("execute", b"/usr/bin/python3", argv=COMMANDS[-1])
    run.end()
    (error,) = judge.review(run.finish()).coverage_errors
    assert "loaded the agent's calc.py and then broke the policy at report.xml" in error
