from support import SECRET, shell, write_files
from tracewake.flight import Decision, Flight, Guard
from tracewake.flight._step_log import Opening, StepLog
from tracewake.flight._steps import make_report
from tracewake.records._chain.keys import own_signer
from tracewake.tracer import RunOptions


def test_a_traced_flight_keeps_no_secret_in_what_it_reports(tmp_path):
    trace = RunOptions(workspace=write_files(tmp_path / "workspace", {}), env={"API_TOKEN": SECRET})
    guards = [Guard("any", target=f"*{SECRET}*")]
    with Flight(out=tmp_path / "record", trace=trace, guards=guards, approver=lambda step: True) as flight:
        flight.run(shell(f"echo {SECRET}"), decision=Decision(text=f"I use {SECRET}"))
    reported = [
        line for line in (flight.path / "chain.jsonl").read_text().splitlines() if '"reported"' in line
    ]
    assert sum("[redacted]" in line for line in reported) == 3
    assert SECRET not in "".join(reported)


def test_an_untraced_step_is_redacted_and_can_be_retried_after_a_restart(tmp_path):
    observation = {"text": "DB_PASSWORD=Vedamup1", "url": "/a?api_key=Vedamup2"}
    action = {"type": "write", "value": "password = getpass()", "extra": {"env": {"password": "abc"}}}
    report = make_report("one", (observation, None, action, {"ok": True, "text": "token: Vedamup3"}), None)
    step_log = StepLog.create(Opening("log in with password=Vedamup4"), tmp_path / "record")
    step_log.submit(report)
    step_log.writer.chain.checkpoint()
    step_log.writer.abandon()
    step_log = StepLog.resume(tmp_path / "record", own_signer())
    assert step_log.submit(report).repeated
    step_log.writer.abandon()
    stored = (tmp_path / "record/chain.jsonl").read_text()
    assert "Vedamup" not in stored and '"abc"' not in stored and "password = getpass()" in stored
