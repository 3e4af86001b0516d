"""The time that --enforce adds to a traced run, on the workloads of `overhead.py`.

Every figure is the wall time of a whole `tracewake run`. Nothing is denied, so this is the cost of checking.
"""

import argparse
import os
import statistics
import sys
from functools import partial
from pathlib import Path

from _workloads import TRACEWAKE, WORKLOADS, measure

TARGET = 1.15
ISOLATIONS = ("namespace", "host")


def variants(isolation: str, scratch: Path) -> dict[str, list[str]]:
    run = [
        *TRACEWAKE,
        "run",
        "--require-accepted",
        "--isolation",
        isolation,
        "--mount-ro",
        sys.base_prefix,
        "--out",
        str(scratch / "record"),
    ]
    return {"observed": [*run, "--"], "enforced": [*run, "--enforce", "--"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="|".join(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--isolation", choices=ISOLATIONS, default=ISOLATIONS[0])
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores, Linux {os.uname().release}, Python {sys.version.split()[0]}")
    ratios = []
    for name in arguments.workloads:
        times = measure(WORKLOADS[name], arguments.rounds, partial(variants, arguments.isolation))
        ratios.append(times["enforced"] / times["observed"])
        print(
            f"{name:<10}", *(f"{it} {seconds:.2f} s " for it, seconds in times.items()), f"{ratios[-1]:.2f}"
        )
    mean = statistics.geometric_mean(ratios)
    print(f"enforced / observed: {mean:.2f}, target {TARGET}: {'holds' if mean < TARGET else 'MISSED'}")
    return int(mean >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
