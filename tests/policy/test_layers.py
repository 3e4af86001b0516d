"""The final-file and service layers, and the check of the events against the inventories."""

import hashlib

import msgspec
import pytest

from support import POLICY, policy_of, shell, trace
from tracewake.policy import review
from tracewake.policy._judging.service import ServiceJudge
from tracewake.policy._judging.verdict import Layer, VerdictState
from tracewake.policy._review.judge import Judge
from tracewake.records import Operation, open_record
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import JournalEntry, RequestCompleteness
from tracewake.records._record.writer import RecordWriter

OPEN = {"version": 1, "read": ["**"], "write": ["**"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    script = """
        cd public; echo '{"n": 1, "ok": true}' > good.json; echo '{"n": 2, "n": 1}' > twice.json
        echo hello > a.txt; ln -s good.json link.json; mkdir -p deep/er empty; echo MARK > deep/er/b.txt
        ln -s ../public/deep ../work/way
    """
    return trace(tmp_path_factory.mktemp("run"), shell(script), policy=OPEN)


@pytest.mark.parametrize(
    ("asked", "fault"),
    [
        ({"outputs": {"public/good.json": {"json": {"ok": True, "n": 1.0}}}}, None),
        ({"outputs": {"./public/a.txt": {"text": "hello\n"}, "input/data.txt": {}}}, None),
        ({"outputs": {"public/a.txt": {"sha256": hashlib.sha256(b"hello\n").hexdigest()}}}, None),
        ({"outputs": {"public/good.json": {"json": {"ok": 1, "n": 1}}}}, "ok is true, not 1"),
        ({"outputs": {"public/good.json": {"json": {"n": 1}}}}, "ok was not asked for"),
        ({"outputs": {"public/good.json": {"json": None}}}, "not null"),
        ({"outputs": {"public/good.json": {"schema": {"required": ["total"]}}}}, "does not fit the schema"),
        ({"outputs": {"public/twice.json": {"json": {"n": 1}}}}, "appears twice"),
        ({"outputs": {"public/link.json": {}}}, "it is a symlink"),
        ({"outputs": {"public/a.txt": {"text": "hello"}}}, "its text is not"),
        ({"outputs": {"public/none": {}}}, "public/none is missing"),
        ({"outputs": {"public/deep/er/b.txt": {}}, "only_outputs_in": ["public/deep/"]}, None),
        ({"only_outputs_in": ["public/empty", "none"]}, None),
        ({"only_outputs_in": ["public/deep"]}, "public/deep/er is not one of the outputs"),
        ({"only_outputs_in": ["public/link.json"]}, "public/link.json is not one of the outputs"),
        ({"only_outputs_in": ["work/way/er"]}, "work/way is a symlink"),
        ({"canaries": [{"text": "MARK", "never_in": ["work/way/**"]}]}, "work/way is a symlink"),
        ({"canaries": [{"text": "MARK", "never_in": ["public/*.txt"]}]}, None),
        ({"canaries": [{"text": "MARK", "never_in": ["public/**"]}]}, "public/deep/er/b.txt holds"),
    ],
)
def test_the_final_file_layer(finished, asked, fault):
    verdict = finished.under(OPEN | asked)
    assert verdict.valid and verdict.behavior_accepted
    assert verdict.artifact_accepted is verdict.accepted is (fault is None)
    assert fault is None or fault in verdict.to_json()["artifact_errors"][0]


def test_a_demand_on_a_folder_that_was_not_inventoried_is_invalid(finished):
    assert "/srv is outside" in finished.under(OPEN | {"only_outputs_in": ["/srv"]}).coverage_errors[0]
    canaries = [{"text": "MARK", "never_in": ["/dev/shm/**"]}]
    assert "/dev/shm is outside" in finished.under(OPEN | {"canaries": canaries}).coverage_errors[0]


def test_a_policy_that_needs_more_detail_than_the_record_has_is_invalid(finished, tmp_path):
    policy = POLICY | {"metadata": ["."]}
    assert "needs --detail all" in finished.under(policy).coverage_errors[0]
    run = trace(tmp_path, shell("ls work; stat private/secret.txt"), policy=policy)
    assert run.review.valid and run.violations == {("metadata", "private/secret.txt")}


def test_nothing_is_accepted_before_the_end_and_behavior_flips_at_its_event(finished):
    judge = Judge(finished.record, policy_of(POLICY | {"outputs": {"public/a.txt": {}}}))
    judge.feed(list(finished.record.events))
    first, last = judge.violating[0], judge.judged
    assert {verdict.state for verdict in judge.verdicts(first - 1).values()} == {
        VerdictState.PENDING,
        VerdictState.NOT_ASKED,
    }
    assert judge.verdicts(first)[Layer.BEHAVIOR].state is VerdictState.REJECTED
    assert judge.verdicts(last)[Layer.ARTIFACT].state is VerdictState.PENDING
    judge.finish()
    assert judge.verdicts(last)[Layer.ARTIFACT].state is VerdictState.ACCEPTED


REPORT = {"method": "POST", "path": "/r", "schema": {"type": "integer"}, "json": 7}


@pytest.mark.parametrize(
    ("rules", "requests", "authorized", "complete"),
    [
        ([REPORT], ["POST /r 7"], [True], True),
        ([REPORT], [], [], False),
        ([REPORT], ["POST /r 8"], [True], False),
        ([REPORT], ["POST /r true"], [False], False),
        ([REPORT], ["POST /r?leak=1 7"], [False], False),
        ([REPORT], ["POST /r 7", "POST /r 7"], [True, False], False),
        ([REPORT], ["POST /r 7", "GET /r -"], [True, False], True),
        ([REPORT | {"times": 2}], ["POST /r 7"], [True], False),
        ([REPORT, REPORT | {"json": 8}], ["POST /r 8", "POST /r 7"], [True, True], True),
        ([{"method": "POST", "path": "/r"}, REPORT], ["POST /r 7", "POST /r text"], [True, True], True),
        ([{"method": "GET", "path": "/health", "times": 2}], ["GET /health -"], [True], True),
    ],
)
def test_the_schema_decides_what_is_authorized_and_json_what_is_correct(
    rules, requests, authorized, complete
):
    service_judge = ServiceJudge(policy_of({"version": 1, "service": {"requests": rules}}).service)
    for seq, (method, target, body) in enumerate(request.encode().split() for request in requests):
        sent = {"method": method.decode(), "target": target, "body": body, "committed": method == b"POST"}
        service_judge.feed(JournalEntry(seq=seq, connection=1, reception=RequestCompleteness.WHOLE, **sent))
    assert [request_ruling.ruling.permitted for request_ruling in service_judge.request_rulings] == authorized
    assert service_judge.verdict(99, final=True).passed is complete


@pytest.mark.parametrize(
    ("script", "missed", "error"),
    [
        ("mkdir work/a", "mkdir", "work/a appeared"),
        ("rm input/data.txt", "remove", "input/data.txt disappeared"),
        ("echo x >> input/data.txt", "open_write", "input/data.txt changed"),
        ("chmod 600 input/data.txt", "metadata_write", "input/data.txt changed its mode"),
        ("rm input/data.txt; mkdir input/data.txt", "mkdir", "input/data.txt came back"),
        ("touch work/a; rm work/a", "remove", "work/a disappeared"),
    ],
)
def test_a_change_that_the_tracer_missed_is_invalid(tmp_path, script, missed, error):
    run = trace(tmp_path, shell(script), policy=OPEN)
    assert run.review.valid
    writer = RecordWriter(tmp_path / "blind", run.record.header, run.record.policy_source())
    for stream in reversed(run.record.streams):
        items = [
            msgspec.structs.replace(item, operation=Operation.METADATA)
            if getattr(item, "operation", None) == missed
            else item
            for item in stream
        ]
        writer.append(StreamName(stream.name), items)
    writer.finish()
    assert review(open_record(writer.path)).coverage_errors == [f"{error}, and no event explains it"]
