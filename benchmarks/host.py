"""Times the start and end of a host-mode run in a large repository, beside one walk of its files."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_WALKS = 20
"""The target, in multiples of one walk, for the start and again for the end with its review."""
MAX_RECORD_SHARE = 0.02
FILE_BYTES = 2048
TRACEWAKE = [sys.executable, "-P", "-m", "tracewake.cli"]
WALK = ["find", ".", "-printf", "%s %T@\n"]


def make_repository(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / f"package-{number // 2000}/module-{number // 50}/file-{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(FILE_BYTES))


def walk(repository: Path) -> float:
    began = time.perf_counter()
    subprocess.run(WALK, cwd=repository, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def run(repository: Path, record: Path) -> tuple[float, float]:
    """Returns the seconds until the command's first output, and from then until the review is printed."""
    options = ["--isolation", "host", "--out", str(record), "--require-accepted"]
    command = [*TRACEWAKE, "run", *options, "--", "sh", "-c", "date >> note.txt; echo started"]
    began = time.perf_counter()
    with subprocess.Popen(
        command, cwd=repository, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout is not None and process.stdout.readline() == b"started\n"
        started = time.perf_counter()
        process.stdout.read()
    assert process.returncode == 0
    return started - began, time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TRACEWAKE_HOME"] = str(folder / "home")
        make_repository(repository := folder / "repository", chosen.files)
        rounds = [(walk(repository), *run(repository, folder / f"record-{n}")) for n in range(chosen.rounds)]
        stored = sum(path.stat().st_size for path in (folder / "record-0").rglob("*") if path.is_file())
    baseline, start, end = map(statistics.median, zip(*rounds, strict=True))
    share = stored / (chosen.files * FILE_BYTES)
    print(f"{chosen.files:,} files, medians of {chosen.rounds}; find looks at them in {baseline:.2f} s")
    results = {
        f"start: {start:.2f} s, {start / baseline:.1f} walks": start / baseline <= MAX_WALKS,
        f"end and review: {end:.2f} s, {end / baseline:.1f} walks": end / baseline <= MAX_WALKS,
        f"record: {stored / 1e6:.1f} MB, {share:.1%} of the repository": share <= MAX_RECORD_SHARE,
    }
    for figure, holds in results.items():
        print(f"{figure}: {'holds' if holds else 'MISSED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
