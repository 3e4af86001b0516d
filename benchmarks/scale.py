"""How memory, record size and the cost of judging grow with events, files, processes and rules."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from tracewake.policy._config.loader import parse_policy
from tracewake.records import open_record
from tracewake.tracer import Run, RunOptions

MAX_MEGABYTES = 150
MAX_BYTES_PER_EVENT = 25
MIN_EVENTS_PER_SECOND = 200_000
MAX_GROWTH = 12
"""Ten times the work may cost this many times as much."""

# Each iteration makes 2 opens, and 48 reads and 48 writes of varying length, among 1,000 files.
EVENTS = """
import os, sys
for number in range(1000):
    with open(f"file-{number}.txt", "w") as file:
        file.write("x" * 4096)
for turn in range(int(sys.argv[1]) // 98):
    source = os.open(f"file-{turn * 7 % 1000}.txt", os.O_RDONLY)
    sink = os.open("out", os.O_WRONLY | os.O_CREAT)
    for piece in range(48):
        os.sendfile(sink, source, None, 1 + (turn + piece) % 80)
    os.close(source); os.close(sink)
"""
REVIEW = """
import sys, time
from tracewake.policy import review
from tracewake.records import open_record
began = time.perf_counter()
assert review(open_record(sys.argv[1])).accepted
print(time.perf_counter() - began, open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def check(what: str, figure: str, holds: bool) -> bool:
    print(f"{what}: {figure}: {'holds' if holds else 'MISSED'}")
    return holds


def many_events(folder: Path, wanted: int) -> list[bool]:
    (folder / "workspace").mkdir()
    options = RunOptions(workspace=folder / "workspace", out=folder / "record")
    # The recorder also judges the events as they come, as it does in `tracewake run`.
    with Run(options) as run, run._reviewing_early(()) as early_review:
        early_review.start()
        observer = psutil.Process().children(recursive=True)[-1].pid
        run.exec(["python3", "-c", EVENTS, str(wanted)])
        peaks = peak_megabytes(observer), peak_megabytes(os.getpid())
    count = len(open_record(run.path).events)
    each = sum(path.stat().st_size for path in run.path.rglob("*") if path.is_file()) / count
    seconds, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", REVIEW, run.path]).split())
    return [
        check(
            f"peak memory through {count:,} events",
            f"observer {peaks[0]:.0f} MB, recorder {peaks[1]:.0f} MB",
            sum(peaks) < MAX_MEGABYTES,
        ),
        check("the whole record", f"{each:.1f} bytes an event", each < MAX_BYTES_PER_EVENT),
        check(
            "review",
            f"{count / seconds:,.0f} events a second in {kilobytes * 1024 / 1e6:.0f} MB",
            count / seconds >= MIN_EVENTS_PER_SECOND and kilobytes * 1024 / 1e6 < MAX_MEGABYTES,
        ),
    ]


def timed(script: str, rules: int = 0) -> float:
    """Returns the seconds to run the step and close the run, which includes judging it."""
    patterns = [f"d{n}/**" if n % 2 else f"**/*.x{n}" for n in range(rules)]
    policy = {"version": 1, "read": [*patterns, "**"], "write": [*patterns, "**"]}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        run = Run(RunOptions(workspace=folder, policy=parse_policy(json.dumps(policy).encode(), "policy")))
        began = time.perf_counter()
        run.exec(["sh", "-c", script])
        assert run.close().accepted
        return time.perf_counter() - began


def files(count: int) -> str:
    return f"for i in $(seq {count}); do echo $i > f$i; done; cat f* > /dev/null"


GROWTH: dict[str, Callable[[int], float]] = {
    "files": lambda times: timed(files(2000 * times)),
    "processes": lambda times: timed(f"for i in $(seq {100 * times}); do sleep 0.2 & done; wait"),
    "rules": lambda times: timed(files(2000), rules=200 * times),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ["TRACEWAKE_HOME"] = f"{folder}/home"
        results = many_events(Path(folder), parser.parse_args().events)
        for name, measure in GROWTH.items():
            rounds = [(measure(1), measure(10)) for _ in range(3)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            figure = f"{large / small:.1f} times the time ({small:.2f} s, {large:.2f} s)"
            results.append(check(f"ten times the {name}", figure, large / small <= MAX_GROWTH))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
