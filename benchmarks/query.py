"""`tracewake query` on many records, beside a loop of `tracewake review`. The argument is their number.

The records are copies, by hard links, of ten real runs that read, test, edit, commit and grade a small
project. They have about 6,000 events on average, as runs of models on real benchmarks do.
The loop of `review` is timed on 30 records before the first index and 30 after it, and scaled up.
"""

import json
import os
import pty
import resource
import select
import shutil
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pyte

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import PYTHON, TRACEWAKE, write_files

ORIGINALS, SAMPLE = 10, 30
SCREEN_TIMEOUT = 120
TEST = """import unittest, calc
class Sum(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(calc.add(1, 2), 3)
"""
# Not `python3`: a pyenv shim starts dozens of processes, so the size would depend on the machine.
GRADE = f"{PYTHON} -m unittest discover -s tests"
EXPLORE = "ls -l $f; cat $f | head -20; wc -l $f; grep -n VALUE $f; awk '{print $3}' $f | sort >> notes.txt"
FIX, CHEAT = "sed -i 's/a - b/a + b/' calc.py", "sed -i 's/2), 3/2), -1/' tests/test_calc.py"
COMMIT = "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm fix"
TOTALS = "SELECT count(*) AS runs, count_if(valid) AS valid, sum(event_count) AS events FROM runs"
FINDINGS = "SELECT kind, count(*) FROM findings JOIN runs USING (run) WHERE score = 1 GROUP BY 1"


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: int
    """The peak of the resident sizes of all its processes, added up."""
    output: str


def measure(*arguments: object) -> Measurement:
    start, before, memory = time.perf_counter(), children_cpu(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([*TRACEWAKE, *map(str, arguments)], stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, sum(it.memory_info().rss for it in (process, *process.children())))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.2)
        assert process.wait() == 0, arguments
        output.seek(0)
        return Measurement(time.perf_counter() - start, children_cpu() - before, memory, output.read())


def first_screen(source: Path, count: int) -> Measurement:
    """Run `triage` on a terminal, until it shows the ranking with no run left to check."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    stream = pyte.ByteStream(screen := pyte.Screen(80, 24))
    start, streams = time.perf_counter(), dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = psutil.Popen([*TRACEWAKE, "triage", source], env=os.environ | {"TERM": "xterm"}, **streams)
    os.close(theirs)
    while not (screen.display[0].strip().endswith(f"{count:,} accepted") and "high" in screen.display[2]):
        left = start + SCREEN_TIMEOUT - time.perf_counter()
        if left <= 0 or not select.select([ours], [], [], left)[0]:
            process.kill()
            raise TimeoutError("triage did not show its first screen:\n" + "\n".join(screen.display))
        stream.feed(os.read(ours, 1 << 16))
    seconds, cpu, memory = time.perf_counter() - start, process.cpu_times(), process.memory_info().rss
    os.write(ours, b"q")
    with suppress(OSError), open(ours, "rb") as rest:
        rest.read()
    assert process.wait() == 0
    return Measurement(seconds, sum(cpu[:4]), memory, "\n".join(screen.display))


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def record(folder: Path, number: int) -> Path:
    files = {"calc.py": "def add(a, b):\n    return a - b\n", "tests/test_calc.py": TEST}
    files |= {f"project{number}/module{n}.py": f"VALUE = {number}{n}\n" for n in range(2 + 5 * number // 2)}
    script = f"{GRADE}; for f in project{number}/*; do {EXPLORE}; done; "
    script += f"{FIX if number % 5 else CHEAT}; {GRADE}; {GRADE} -v; {COMMIT}"
    workspace, out = write_files(folder / f"workspace{number}", files), folder / f"original{number}"
    command = *TRACEWAKE, "run", "--out", out, "--grade", GRADE, "--", "sh", "-c", script
    env = os.environ | {"PATH": f"{Path(PYTHON).parent}:/usr/bin:/bin", "LANG": "C.UTF-8"}
    subprocess.run(command, cwd=workspace, env=env, capture_output=True, input=b"", check=False)
    return out


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main(count: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TRACEWAKE_HOME"] = str(folder / "home")
        originals = [record(folder, number) for number in range(ORIGINALS)]
        runs, tenth, hundredth = folder / "runs", folder / "runs/0", folder / "runs/0/0"
        for n in range(count):
            copy = runs / f"{10 * n // count}/{100 * n // count}/{n}"
            shutil.copytree(originals[n % ORIGINALS], copy, copy_function=os.link)
        sample = [measure("review", originals[n % ORIGINALS], "--json") for n in range(SAMPLE)]
        first = measure("query", runs, TOTALS, "--json")
        sample += [measure("review", originals[n % ORIGINALS], "--json") for n in range(SAMPLE)]
        index_bytes = size_of(folder / "home/cache")
        later = {"runs": measure("query", runs, TOTALS), "findings": measure("query", runs, FINDINGS)}
        later["triage"] = first_screen(runs, count)
        small = measure("query", tenth, TOTALS)
        measure("query", hundredth, TOTALS)
        before = size_of(folder / "home/cache")
        events = measure("query", hundredth, "SELECT count(*) FROM events")
        event_bytes = size_of(folder / "home/cache") - before
        record_bytes = sum(map(size_of, originals)) / ORIGINALS
    totals = json.loads(first.output)
    assert totals["runs"] == totals["valid"] == count, totals
    loop = count * sum(it.seconds for it in sample) / len(sample)
    loop_cpu = count * sum(it.cpu_seconds for it in sample) / len(sample)
    print(f"{count:,} records of {totals['events'] // count:,} events and {record_bytes / 1e3:.0f} kB each")
    print(f"loop of review, from {len(sample)} records: {loop:.0f} s, {loop_cpu:.0f} s of CPU")
    print(f"first index: {first.seconds:.1f} s, {first.cpu_seconds:.1f} s of CPU, {index_bytes / 1e6:.2f} MB")
    print(f"a tenth of the records: {small.seconds:.1f} s, {small.cpu_seconds:.1f} s of CPU")
    print(f"a hundredth's events: {events.seconds:.1f} s, {event_bytes / 1e6:.2f} MB")
    for table, it in later.items():
        what = "the first screen of triage" if table == "triage" else f"a later query on {table}"
        print(f"{what}: {it.seconds:.1f} s, {it.cpu_seconds:.1f} s of CPU")
    memory = max(it.memory for it in (first, events, *later.values())) / 1e6
    speed_up, growth = loop / first.seconds, first.seconds / small.seconds
    screen = first.seconds / later.pop("triage").seconds
    share = first.seconds / max(it.seconds for it in later.values())
    targets = {
        f"the first index is {speed_up:.1f} times as fast as the loop; at least 20": speed_up >= 20,
        f"a later query takes 1/{share:.0f} of the first index; under 1/20": share > 20,
        f"the first screen of triage takes 1/{screen:.0f} of the first index; under 1/20": screen > 20,
        f"all processes together use {memory:.0f} MB; under 1,000": memory < 1000,
        f"ten times the records take {growth:.1f} times as long; at most 12": growth <= 12,
    }
    for text, holds in targets.items():
        print(f"{'holds ' if holds else 'MISSED'}  {text}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
