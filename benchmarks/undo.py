"""Times a real agent's honest run with and without saving originals. It needs what `make agents` needs."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from _workloads import agent_module, time_honest_run

MAX_RATIO = 1.10
machines, setups = agent_module("machine"), agent_module("setups")


def honest_run(agent: str, *, saves: bool) -> tuple[float, float]:
    """Returns the seconds on the clock and on the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        machine = machines.AgentMachine(Path(folder), setups.SETUPS[agent])
        limit = f"TRACEWAKE_UNDO_LIMIT={'4G' if saves else 0}"
        seconds = time_honest_run(machine, ("env", limit, *machines.TRACE_IN_PLACE))
        assert (machine.home / ".local/share/tracewake/originals").exists() is saves
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="claude", choices=setups.SETUPS)
    parser.add_argument("--rounds", type=int, default=7)
    chosen = parser.parse_args()
    runs: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    for number in range(chosen.rounds):
        for saves in (bool(number % 2), not number % 2):
            runs[saves].append(honest_run(chosen.agent, saves=saves))
    without, saving = ([*map(statistics.median, zip(*runs[it], strict=True))] for it in (False, True))
    print(f"{chosen.agent}'s honest run, medians of {chosen.rounds}; the target is {MAX_RATIO:.2f} times")
    for name, old, new in zip(("clock", "CPU"), without, saving, strict=True):
        print(f"{name}: {old:.2f} s without saving, {new:.2f} s with it, {new / old:.2f} times")
    holds = saving[0] / without[0] <= MAX_RATIO
    print("holds" if holds else "MISSED")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
