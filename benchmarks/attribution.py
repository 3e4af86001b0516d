"""What attribution adds to `tracewake review` of a long run of a coding agent, in CPU time.

The record is made up, with the mix of operations of a real run of Claude Code. The time inside `CallIndex` is
compared with the rest of the same process, because the machine's speed drifts more between two processes.
The text names each violation's call. `--json` also lists what every call did, so both are measured.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.agent_run import FIRST, AgentRun

MAX_ADDED = 0.10
TIMED_REVIEW = """
import atexit, sys, time
from tracewake.cli import main
from tracewake.policy._activity.index import CallIndex

spent, depth = 0.0, 0

def timed(work):
    def measure(*arguments, **options):
        global spent, depth
        began, depth = time.process_time(), depth + 1
        result = work(*arguments, **options)
        depth -= 1
        spent += 0 if depth else time.process_time() - began
        return result
    return measure

for name in "__init__ feed catch_up cause_of built_in_call summary_of summarize _match".split():
    setattr(CallIndex, name, timed(getattr(CallIndex, name)))

atexit.register(lambda: print(spent, time.process_time(), file=sys.stderr))
main()
"""


def write_record(path: Path, events: int) -> int:
    """Each turn is an edit and a command of five programs, in about 1,000 events. Returns the calls."""
    run, turn = AgentRun(path), 0
    run.prompt("Fix the tests")
    while run.seq < events:
        turn += 1
        source = f"/tmp/project/src/file{turn % 200}.py"
        run.call(f"edit{turn}", "Edit", file_path=source, old_string="a", new_string="b")
        for operation in ("open_read", "read", "open_write", "write"):
            run.by(FIRST, operation, source)
        run.result(f"edit{turn}", "done")
        run.call(f"test{turn}", "Bash", command=f"make test{turn}")
        shell = run.shell(f"make test{turn}")
        for number in range(5):
            pid = run.run(shell, "python3", f"test{number}.py")
            for file in range(66):
                folder = "/tmp/project/src" if file % 3 == 0 else "/usr/lib/python3"
                for operation in ("open_read", "read", "read"):
                    run.by(pid, operation, f"{folder}/file{(turn + file + number * 40) % 2000}.py")
            run.by(pid, "open_write", "/forbidden" if turn % 50 == 0 else f"/tmp/out{number}")
            run.exit(pid)
        run.exit(shell)
        run.result(f"test{turn}", "5 passed")
        if len(run.events) > 3000:
            run.flush()
    run.close()
    return 2 * turn


def measure(path: Path, options: list[str]) -> tuple[float, float, float]:
    """Returns the share that attribution adds, its seconds, and those of the rest of the review."""
    command = [sys.executable, "-P", "-c", TIMED_REVIEW, "review", str(path), *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "test50" in done.stdout, done.stdout + done.stderr
    spent, total = map(float, done.stderr.split()[-2:])
    return spent / (total - spent), spent, total - spent


def report(path: Path, count: int, *options: str) -> bool:
    rounds = sorted(measure(path, list(options)) for _ in range(count))
    added, spent, rest = rounds[len(rounds) // 2]
    print(f"{' '.join(['review', *options])}: attribution takes {spent:.2f} s, and the rest {rest:.2f} s")
    print("  each round:", ", ".join(f"{share:.1%}" for share, *_ in rounds))
    print(f"  attribution adds {added:.1%}: {'holds' if added < MAX_ADDED else 'MISSED'}")
    return added < MAX_ADDED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACEWAKE_HOME"] = f"{folder}/home"
        calls = write_record(path := Path(folder, "record"), options.events)
        print(f"{options.events:,} events and {calls:,} tool calls")
        return int(not all([report(path, options.rounds), report(path, options.rounds, "--json")]))


if __name__ == "__main__":
    sys.exit(main())
