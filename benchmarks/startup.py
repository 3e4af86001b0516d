"""Times `tracewake run -- true` in a large workspace, beside the commit that copied and hashed all of it."""

import argparse
import base64
import compileall
import json
import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tracewake.tracer._kernel import libc

BASELINE = "8b3ed9f"
MAX_RATIO = 0.1
REPOSITORY = Path(__file__).parents[1]
TRACEWAKE = [sys.executable, "-P", "-m", "tracewake.cli"]
SAMPLE_SECONDS = 0.02


def unpack_baseline(folder: Path) -> None:
    """With `folder` on PYTHONPATH, the baseline's packages are found before the installed ones."""
    (package := folder / "tracewake").mkdir(parents=True)
    archive = subprocess.run(["git", "archive", BASELINE], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "--exclude=tests"], cwd=package, input=archive.stdout, check=True)
    compileall.compile_dir(package, quiet=2)


def make_workspace(folder: Path, count: int, total: int, spread: float) -> None:
    """Write text files whose sizes are log-normal, and equal if `spread` is 0."""
    folder.mkdir()
    chance = random.Random(0)
    weights = [chance.lognormvariate(0, spread) for _ in range(count)]
    scale = total / (sum(weights) or 1)
    for number, weight in enumerate(weights):
        path = folder / f"package-{number // 2000}/module-{number // 20}/file-{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        size = round(weight * scale)
        path.write_bytes(base64.encodebytes(chance.randbytes(size * 3 // 4 + 1))[:size])
    os.sync()


def used_memory() -> int:
    """The bytes that the kernel cannot free by dropping a cache: all processes' own memory, and tmpfs."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields[name].split()[0]) << 10 for name in ("AnonPages", "Shmem"))


def run(workspace: Path, folder: Path, baseline: Path | None) -> tuple[float, int]:
    """Return the seconds that the whole command takes, and the peak of the memory that it adds."""
    # Each run has a new data folder, so that nothing from an earlier run can help it.
    scratch = Path(tempfile.mkdtemp(dir=folder))
    environment = os.environ | {"TRACEWAKE_HOME": str(scratch / "home")}
    environment |= {"PYTHONPATH": str(baseline)} if baseline else {}
    command = [*TRACEWAKE, "run", "--out", str(scratch / "record"), "--require-accepted", "--", "true"]
    before = peak = used_memory()
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=workspace, env=environment, stdin=quiet, stdout=quiet) as process:
        ended = libc.pidfd_open(process.pid)
        while not select.select([ended], [], [], SAMPLE_SECONDS)[0]:
            peak = max(peak, used_memory())
        os.close(ended)
    seconds = time.perf_counter() - began
    assert process.returncode == 0
    sources = json.loads((scratch / "record/record.json").read_text())["environment"]["observer_source"]
    top = baseline / "tracewake" if baseline else REPOSITORY
    assert all((top / name).exists() for name in sources), "another version made the record"
    return seconds, peak - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--bytes", type=int, default=10**9)
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()
    cases = {"empty": (0, 0.0), "equal sizes": (chosen.files, 0.0), "mixed sizes": (chosen.files, 1.6)}
    print(f"{chosen.bytes / 1e9:g} GB in {chosen.files:,} files, medians of {chosen.rounds}")
    print(f"{'workspace':<12} {BASELINE:>18} {'now':>18}  ratio of the times")
    holds = True
    # Nothing is deleted until the end, since ext4 can be slow to make files just after many were deleted.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        unpack_baseline(baseline := folder / "baseline")
        for package in ("cli", "policy", "records", "tracer"):
            compileall.compile_dir(REPOSITORY / package, quiet=2)
        for title, (count, spread) in cases.items():
            make_workspace(workspace := folder / title, count, chosen.bytes, spread)
            rounds = [
                (*run(workspace, folder, baseline), *run(workspace, folder, None))
                for _ in range(chosen.rounds)
            ]
            old, old_memory, new, new_memory = map(statistics.median, zip(*rounds, strict=True))
            holds &= (is_met := not count or new / old <= MAX_RATIO)
            verdict = "" if not count else f", at most {MAX_RATIO}: {'holds' if is_met else 'MISSED'}"
            figures = f"{old:7.2f} s {old_memory / 1e6:5.0f} MB {new:7.2f} s {new_memory / 1e6:5.0f} MB"
            print(f"{title:<12} {figures}  {new / old:.3f}{verdict}", flush=True)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
