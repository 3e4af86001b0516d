"""What a step adds to its command, beside the same command run directly. The target is under 20 ms.

The daemon is measured when this runs as root, and a container when DOCKER_HOST is set.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.services import Daemon
from tracewake.tracer import Run, RunOptions

ROUNDS = 200
TARGET_MS = 20
CONTENT = b"x" * 4096


def median_ms(action: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def measure(mode: str, options: RunOptions) -> bool:
    file = Path(options.workspace, "file")
    with Run(options) as run:
        pairs = {
            "exec": (lambda: run.exec(["true"]), lambda: subprocess.run(["true"], capture_output=True)),
            "write_file": (lambda: run.write_file("file", CONTENT), lambda: file.write_bytes(CONTENT)),
            "read_file": (lambda: run.read_file("file"), file.read_bytes),
        }
        figures = {name: (median_ms(traced), median_ms(direct)) for name, (traced, direct) in pairs.items()}
    for name, (traced, direct) in figures.items():
        verdict = "holds" if traced - direct < TARGET_MS else "MISSED"
        print(f"{mode:<11}{name:<12}{traced:>8.2f}{direct:>9.2f}{traced - direct:>8.2f}  {verdict}")
    return run.close().accepted and all(traced - direct < TARGET_MS for traced, direct in figures.values())


def main() -> int:
    print(f"Medians of {ROUNDS} steps, in ms. A step should add under {TARGET_MS}.")
    print(f"{'':<23}{'step':>8}{'direct':>9}{'added':>8}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["TRACEWAKE_HOME"] = str(folder / "home")
        modes = {"namespace": RunOptions(workspace=folder)}
        if os.environ.get("DOCKER_HOST"):
            modes["docker"] = RunOptions(workspace=folder, isolation="docker")
        if os.geteuid() == 0:
            modes["daemon"] = RunOptions(workspace=folder, daemon=stack.enter_context(Daemon()).socket)
        held = [measure(mode, options) for mode, options in modes.items()]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
