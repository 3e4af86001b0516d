from support import SECRET, shell, write_files
from tracewake.flight import Decision, Flight, Guard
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
