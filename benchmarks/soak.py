"""Many runs through one daemon, 8 at a time, while clients and workers are killed and nonsense is sent.

It needs root. The clients are ordinary users. With DOCKER_HOST set, every twentieth run is in a container.
For a shorter soak: make bench-soak BENCH_ARGS=100
"""

import os
import random
import re
import signal
import socket
import struct
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.services import ALICE, BOB, GROUP, Daemon, is_gone, need_engine
from tracewake.policy import review
from tracewake.records import TracewakeError, open_record
from tracewake.records._chain.verify_entries import check_seal
from tracewake.tracer import Run, RunOptions
from tracewake.tracer._daemon.cgroups import find_parents
from tracewake.tracer._kernel import libc

AT_A_TIME = 8
SCENARIOS = {"left alone": 64, "client killed": 14, "worker killed": 14, "sends nonsense": 8}
MAX_GROWTH = 1.05
MAX_SECONDS = 180
"""A client that takes longer than this is counted as hung."""
PR_SET_CHILD_SUBREAPER = 36
rng = random.Random(5)


@dataclass
class Client:
    number: int
    scenario: str
    started: float
    kill_at: float
    """When to kill the client or its worker, if its scenario asks for that."""


def malformed_message() -> bytes:
    junk = rng.randbytes(rng.randrange(1, 300))
    return rng.choice([junk, struct.pack("<I", len(junk)) + junk, struct.pack("<I", 2**32 - 1) + junk])


def drive(daemon: Daemon, number: int, user: int, junk: bytes | None = None) -> None:
    """Runs one client, which leaves marker files in its home to show how far it got."""
    home = daemon.home(user)
    os.environ["TRACEWAKE_HOME"] = str(home / "home")
    isolation = "docker" if os.environ.get("DOCKER_HOST") and number % 20 == 0 else "namespace"
    run = Run(
        RunOptions(workspace=home / "workspace", daemon=daemon.socket, isolation=isolation, title=str(number))
    )
    run.write_file("in", str(number))
    run.exec(["sh", "-c", "cp in out; sleep 0.2; (sleep 0.1; cp in late) &"])
    if junk:
        run._executor.session._connection.channel.wire.sendall(struct.pack("<I", len(junk)) + junk)
    assert run.read_file("out") == str(number).encode()
    (home / f"{number}.closing").touch()
    if run.close().accepted:
        (home / f"{number}.accepted").symlink_to(run.path)


def start_client(daemon: Daemon, number: int, scenario: str) -> int:
    user, junk = rng.choice([ALICE, BOB]), malformed_message()
    if pid := os.fork():
        return pid
    try:
        os.setgroups([GROUP])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        drive(daemon, number, user, junk if scenario == "sends nonsense" else None)
    except TracewakeError as error:
        if scenario == "left alone":
            print(f"run {number}: {error}", flush=True)
    finally:
        os._exit(0)


def kill_worker(daemon: Daemon, client: int) -> bool:
    found = re.findall(rf"\(pid {client}\), by worker (\d+)", daemon.log)
    for worker in psutil.Process(daemon.process.pid).children():
        if found and worker.pid == int(found[-1]):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
                return True
    return False


def soak(daemon: Daemon, runs: int) -> tuple[dict[int, str], Counter[str], list[tuple[int, int]]]:
    """Returns each run's scenario, the faults injected, and the daemon's memory and fds after each run."""
    scenarios, done, usage, running, typical = {}, Counter(), [], {}, 2.0
    server = psutil.Process(daemon.process.pid)
    while len(scenarios) < runs or running:
        now = time.monotonic()
        if len(scenarios) < runs and len(running) < AT_A_TIME:
            number = len(scenarios) + 1
            scenarios[number] = scenario = rng.choices(list(SCENARIOS), SCENARIOS.values())[0]
            pid = start_client(daemon, number, scenario)
            running[pid] = Client(number, scenario, now, now + rng.random() * typical)
            with socket.socket(socket.AF_UNIX) as bad_client, suppress(ConnectionError):
                bad_client.connect(str(daemon.socket))
                bad_client.sendall(malformed_message())
                done["malformed greetings"] += 1
        for pid, client in list(running.items()):
            if os.waitpid(pid, os.WNOHANG)[0]:
                del running[pid]
                usage.append((server.memory_info().rss, server.num_fds()))
                if client.scenario == "left alone":
                    typical += (now - client.started - typical) / 8
            elif now > client.started + MAX_SECONDS or (
                now > client.kill_at and client.scenario == "client killed"
            ):
                os.kill(pid, signal.SIGKILL)
                done["clients killed" if client.scenario == "client killed" else "hung"] += 1
                client.kill_at = client.started = float("inf")
            elif now > client.kill_at and client.scenario == "worker killed" and kill_worker(daemon, pid):
                done["workers killed"] += 1
                client.kill_at = float("inf")
        time.sleep(0.01)
    return scenarios, done, usage


def audit(daemon: Daemon, scenarios: dict[int, str]) -> tuple[dict[str, int], Counter[str]]:
    """Returns counts of the problems found, which must all be zero, and of the verdicts."""
    paths = [path for path in daemon.state.glob("runs/*/*") if path.is_dir()]
    records = {int(record.header.title): record for record in map(open_record, paths)}
    accepted = {number for number, record in records.items() if review(record).accepted}
    closing = {int(path.stem) for path in daemon.folder.glob("*/*.closing")}
    finished = {int(path.stem): path for path in daemon.folder.glob("*/*.accepted")}
    seals = [check_seal(record.store) for record in records.values()]
    run_ids = set(re.findall(r"run (\S+): for uid", daemon.log))
    containers = need_engine().api.containers(all=True) if os.environ.get("DOCKER_HOST") else []
    faults = {
        "finished records lost": sum(
            number not in accepted
            or (copy / "seal.json").read_bytes() != (records[number].path / "seal.json").read_bytes()
            for number, copy in finished.items()
        ),
        "undisturbed runs that failed": sum(
            scenario == "left alone" and n not in finished for n, scenario in scenarios.items()
        ),
        "interrupted runs accepted": sum(
            n not in closing or scenarios.get(n) == "sends nonsense" for n in accepted
        ),
        "records left open or damaged": sum(bool(seal.faults) or seal.outcome is None for seal in seals),
        "processes left": sum(
            process.pid != daemon.process.pid and not is_gone(process)
            for process in psutil.Process().children(recursive=True)
        ),
        "cgroups left": sum((at / f"tracewake-{name}").exists() for at in find_parents() for name in run_ids),
        "containers left": sum(found["Labels"].get("tracewake.run") in run_ids for found in containers),
    }
    return faults, Counter(
        "accepted" if number in accepted else "invalid" for number in scenarios if number in records
    )


def main(runs: int) -> int:
    if os.geteuid() != 0:
        sys.exit("the soak starts a daemon, so it needs root")
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1)  # Leaked processes then stay our descendants, and are found.
    with Daemon("--max-runs", AT_A_TIME) as daemon:
        drive(daemon, 0, 0)  # As root: builds the image, and does imports that a client could not.
        daemon.home(ALICE), daemon.home(BOB)
        started = time.monotonic()
        scenarios, done, usage = soak(daemon, runs)
        daemon.wait_idle()
        seconds = time.monotonic() - started
        psutil.wait_procs(daemon.descendants(), 10)
        faults, verdicts = audit(daemon, scenarios)
        faults["runs that hung"] = done["hung"]
        descriptors = psutil.Process(daemon.process.pid).num_fds()
        faults["descriptors leaked"] = max(0, descriptors - min(count for _, count in usage))
    early, late = usage[len(usage) // 10][0], usage[-1][0]
    print(f"{runs:,} runs, {AT_A_TIME} at a time, in {seconds:.0f} s")
    print("  " + ", ".join(f"{count:,} {what}" for what, count in (done + verdicts).items()))
    for what, count in faults.items():
        print(f"{what:<32}{count:>6}  target 0  {'MISSED' if count else 'holds'}")
    flat = late / early <= MAX_GROWTH
    print(
        f"the daemon's memory: {early / 2**20:.1f} MiB after a tenth, {late / 2**20:.1f} MiB at the end, "
        f"{late / early:.3f}x  target {MAX_GROWTH}x  {'holds' if flat else 'MISSED'}"
    )
    return int(any(faults.values()) or not flat)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
