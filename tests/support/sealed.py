"""Small sealed records, and ways to look into them."""

from support import shell, write_files
from support.serving import screenshot
from tracewake.flight import Declared, Flight, Guard
from tracewake.records import open_record
from tracewake.records._chain.jsonl import read_entries
from tracewake.tracer import RunOptions

CLICK = {"action": {"type": "click", "target": "#next"}, "result": {"ok": True}}


def full_record(folder, **options):
    """It has a screenshot, a guard, a traced step, events and file contents."""
    trace = RunOptions(workspace=write_files(folder / "workspace", {"notes": "draft\n"}), **options)
    guards = [Guard("commands", type="run")]
    with Flight("Copy the notes", out=folder / "record", guards=guards, approver=bool, trace=trace) as flight:
        flight.step(observation={"text": "a page"}, screenshot=screenshot("red", (16, 16)), **CLICK)
        declares = Declared(read=("notes",), write=("copy",))
        flight.run(shell("sed s/draft/final/ notes > copy; echo done"), declares=declares)
    return flight.path


def steps_of(path):
    """The entries that belong to steps."""
    return [entry for entry in read_entries(open_record(path).store) if entry.step]


def kinds_of(path):
    return [f"{entry.step} {entry.kind}" for entry in steps_of(path)]


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
