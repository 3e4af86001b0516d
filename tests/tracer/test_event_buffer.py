"""The observer stores events in few chunks, and without empty fields."""

from support import shell, trace
from tracewake.records._format.events import NO_EXTRA


def test_a_line_of_output_does_not_end_a_chunk(tmp_path):
    """Only a step's start and end, and a delay of 50 ms, do. So the bound holds on a slow machine too."""
    record = trace(tmp_path, shell("for n in $(seq 60); do echo $n; sleep 0.003; done")).record
    seconds = list(record.events)[-1].time
    assert len(record.output) == 60
    assert len(record.events.chunks) <= 5 + seconds / 0.05


def test_no_event_is_stored_with_an_empty_extra(tmp_path):
    run = trace(tmp_path, shell("echo 1 > a; mkdir b; mv a b; rm b/a"))
    assert run.events("create") and run.events("rename") and run.events("remove")
    assert [it for it in run.record.events if it.extra == NO_EXTRA and it.extra is not NO_EXTRA] == []
