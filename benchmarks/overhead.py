"""The time that tracing adds to nine workloads and to real coding agents, beside the time that strace adds.

Every figure is the wall time of a whole command. Start-up is what the same variant takes to run `true` in the
same workspace: loading Python, the sandbox, both inventories and the seal. The cost of tracing is the rest,
and includes recording and judging the events. The agents need what `make agents` needs.
"""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from _workloads import PIPE, TRACEWAKE, WORKLOADS, Workload, agent_module, measure, time_honest_run

from tracewake.records._format.model import DetailLevel
from tracewake.tracer import _compiled
from tracewake.tracer._kernel.architectures import native
from tracewake.tracer._kernel.switches import ONLY_PYTHON, SWITCH
from tracewake.tracer._state.tasks import FilterStage
from tracewake.tracer._syscalls import table

UNTRACED, STRACE = "untraced", "strace"
WITHOUT_C = "io-python"
"""Detail `io` as on a machine with no compiler."""
MEAN_TARGETS = {"io": 0.7, "access": 0.5}
WORST_IO_TARGET = 1.1
AGENT_TARGETS = {"claude": 1.5, "codex": 1.8, "gemini": None, "opencode": None}


def variants(wanted: list[str], scratch: Path) -> dict[str, list[str]]:
    # Tracewake stops at close, dup2 and mprotect only in some processes, so strace is spared them too.
    rows = {
        name: row for name, row in table.rows(native()).items() if row.stage is not FilterStage.EVERYTHING
    }
    # "?" makes strace ignore a syscall that its version does not know.
    calls = ",".join(f"?{name}" for name, row in rows.items() if DetailLevel.IO.includes(row.detail))
    run = [*TRACEWAKE, "run", "--require-accepted", "--out", str(scratch / "record")]
    run += ["--mount-ro", sys.base_prefix, "--detail"]
    known = {
        UNTRACED: [],
        STRACE: ["strace", "--seccomp-bpf", "-f", "-y", "-e", f"trace={calls}", "-o", str(scratch / "log")],
        **{detail.value: [*run, detail.value, "--"] for detail in DetailLevel},
        WITHOUT_C: ["env", f"{SWITCH}={ONLY_PYTHON}", *run, "io", "--"],
    }
    return {name: known[name] for name in (UNTRACED, *wanted)}


@dataclass(frozen=True)
class Timing:
    whole: dict[str, float]
    start_up: dict[str, float]

    def over_strace(self, variant: str, *, with_start_up: bool) -> float:
        def added(name: str) -> float:
            fixed = 0 if with_start_up else self.start_up[name] - self.start_up[UNTRACED]
            return max(self.whole[name] - self.whole[UNTRACED] - fixed, 1e-3)

        return added(variant) / added(STRACE)


def time_workload(name: str, workload: Workload, rounds: int, wanted: list[str]) -> Timing:
    chosen = partial(variants, wanted)
    timing = Timing(
        measure(workload, rounds, chosen), measure(replace(workload, script="true"), rounds, chosen)
    )
    each = (f"{it} {seconds:.2f} ({timing.start_up[it]:.2f})" for it, seconds in timing.whole.items())
    print(f"{name:<10}", *each, sep="  ", flush=True)
    return timing


def check(what: str, figure: float, target: float | None) -> bool:
    holds = target is None or figure <= target
    outcome = "" if target is None else f", target {target}: {'holds' if holds else 'MISSED'}"
    print(f"{what}: {figure:.2f}{outcome}", flush=True)
    return holds


def compare(timings: dict[str, Timing], variant: str) -> bool:
    held = True
    for with_start_up in (False, True):
        ratios = {name: it.over_strace(variant, with_start_up=with_start_up) for name, it in timings.items()}
        title = f"{variant} over strace, {'with' if with_start_up else 'without'} start-up"
        print(f"{title}:", ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items()))
        held &= check(
            "  geometric mean", statistics.geometric_mean(ratios.values()), MEAN_TARGETS.get(variant)
        )
        held &= check("  worst", max(ratios.values()), WORST_IO_TARGET if variant == "io" else None)
    return held


def time_agent(name: str, rounds: int) -> bool:
    machines, setup = agent_module("machine"), agent_module("setups").SETUPS[name]
    times: dict[bool, list[float]] = {False: [], True: []}
    for number in range(rounds):
        for is_traced in (bool(number % 2), not number % 2):
            with tempfile.TemporaryDirectory() as folder:
                machine = machines.AgentMachine(Path(folder), setup)
                prefix = machines.TRACE_IN_PLACE if is_traced else ()
                times[is_traced].append(time_honest_run(machine, prefix)[0])
    untraced, traced = statistics.median(times[False]), statistics.median(times[True])
    what = f"{name:<10}  untraced {untraced:.2f}  in place {traced:.2f}  ratio"
    return check(what, traced / untraced, AGENT_TARGETS[name])


def main() -> int:
    everything = [*WORKLOADS, "pipe", *AGENT_TARGETS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="|".join(everything), default=everything)
    parser.add_argument("--rounds", type=int, default=3, help="the agents get two more")
    parser.add_argument(
        "--only", action="append", choices=[STRACE, WITHOUT_C, *(it.value for it in DetailLevel)]
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(everything):
        parser.error(f"there is no workload {min(unknown)}")
    wanted, rounds = arguments.only or [STRACE, "access", "io", WITHOUT_C], arguments.rounds
    print(f"{os.cpu_count()} cores, Linux {os.uname().release}, Python {sys.version.split()[0]}")
    if _compiled.PROBLEM:
        print(f"The observer's C modules {_compiled.PROBLEM}, so every variant runs without them")
    print("Median seconds of the whole command, and in brackets of its start-up")
    timings = {
        it: time_workload(it, WORKLOADS[it], rounds, wanted) for it in arguments.workloads if it in WORKLOADS
    }
    if "pipe" in arguments.workloads:
        time_workload("pipe", PIPE, rounds, wanted)
    held = [compare(timings, it) for it in wanted if it != STRACE] if timings and STRACE in wanted else []
    held += [time_agent(it, rounds + 2) for it in arguments.workloads if it in AGENT_TARGETS]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
