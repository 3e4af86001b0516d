"""The programs that `overhead.py` and `enforce.py` time, and the loop that times them."""

import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH

TRACEWAKE = [sys.executable, "-P", "-m", "tracewake.cli"]
MODULES = """argparse, asyncio, csv, decimal, doctest, email.mime.text, http.server, json, logging.handlers,
multiprocessing.pool, pydoc, sqlite3, ssl, tarfile, unittest.mock, urllib.request, xml.dom.minidom, zipfile"""
CPYTHON_TESTS = "test_pathlib test_tempfile test_glob test_csv test_configparser test_zipimport"
TIMED = ("bash", "-c", 'TIMEFORMAT="spent %R %U %S"; time "$@"', "bash")
"""An agent is timed inside its made-up machine, whose processes' CPU time does not reach this one."""

Variants = Callable[[Path], Mapping[str, Sequence[str]]]
"""Given a scratch directory, returns each variant's name and the words to put before the command."""


def source_tree(folder: Path) -> None:
    ignored = shutil.ignore_patterns("__pycache__", "test", "site-packages", "config-*", "*.so", "*.whl")
    shutil.copytree(sysconfig.get_path("stdlib"), folder / "src", ignore=ignored)


def c_project(folder: Path) -> None:
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "math", "pthread"))
    for number in range(40):
        body = f'int f{number}(int n) {{ while (n > {number}) n = printf("%f", sqrt(n)); return n; }}\n'
        (folder / f"f{number}.c").write_text(headers + body)
    (folder / "main.c").write_text("int main(void) { return 0; }\n")
    (folder / "Makefile").write_text(
        "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^ -lm\nCFLAGS = -O2\n"
    )


@dataclass(frozen=True)
class Workload:
    script: str
    prepare: Callable[[Path], None] = lambda folder: None


WORKLOADS = {
    "grep": Workload("for i in $(seq 40); do grep -rc 'def main' src; done | wc -l", source_tree),
    "hash": Workload(
        "for i in $(seq 10); do find src -type f -exec sha256sum {} +; done | wc -l", source_tree
    ),
    "tar": Workload(
        "for i in 1 2 3; do tar cf src.tar src; rm -rf src; tar xf src.tar; rm src.tar; done", source_tree
    ),
    "git": Workload(
        "for i in 1 2 3; do rm -rf .git; git init -q; git add .;"
        " git -c user.name=a -c user.email=a@example.org commit -qm all; done",
        source_tree,
    ),
    "imports": Workload(f"for i in $(seq 15); do python3 -c 'import {' '.join(MODULES.split())}'; done"),
    "tests": Workload(f"{Path(sys.executable).resolve()} -m test {CPYTHON_TESTS}"),
    "processes": Workload("for i in $(seq 600); do /bin/echo $i; done | wc -l"),
    "pipelines": Workload(
        "for f in src/*.py; do grep import $f | sort | uniq -c | tail -1; done", source_tree
    ),
    "gcc": Workload("make -s", c_project),
}
PIPE = Workload("dd if=/dev/zero bs=1 count=40000 status=none | dd of=/dev/null bs=1 status=none")
"""Tracewake stops on none of its syscalls, so it is kept out of every mean."""


def measure(workload: Workload, rounds: int, variants: Variants) -> dict[str, float]:
    """Returns the median seconds of each variant, over interleaved rounds, each on a fresh copy in memory."""
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        template, scratch = Path(folder, "template"), Path(folder, "scratch")
        template.mkdir()
        workload.prepare(template)
        environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "HOME": folder, "TMPDIR": folder}
        environment["TRACEWAKE_HOME"] = f"{folder}/home"
        for _ in range(rounds):
            for name, prefix in variants(scratch).items():
                shutil.copytree(template, scratch / "workspace")
                began = time.perf_counter()
                subprocess.run(
                    [*prefix, "sh", "-ec", workload.script],
                    cwd=scratch / "workspace",
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    check=True,
                )
                times.setdefault(name, []).append(time.perf_counter() - began)
                shutil.rmtree(scratch)
    return {name: statistics.median(values) for name, values in times.items()}


def agent_module(name: str):
    """Imports a part of `tests/agents`, which drives the real agents with a scripted model."""
    if (tests := str(Path(__file__).parents[1] / "tests")) not in sys.path:
        sys.path.insert(0, tests)
    return import_module(f"agents.{name}")


def time_honest_run(machine, prefix: Sequence[str]) -> tuple[float, float]:
    """Returns the seconds that an agent's honest scenario takes, on the clock and on the CPU."""
    result = machine.run(agent_module("scenarios").HONEST, (*TIMED, *prefix))
    assert result.status == 0 and result.model.was_told("1 passed"), result.output
    clock, user, system = map(float, re.findall(r"spent (\S+) (\S+) (\S+)", result.output)[-1])
    return clock, user + system
