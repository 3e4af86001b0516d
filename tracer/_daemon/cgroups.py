"""One cgroup for each namespace run. All candidates share a UID, so an rlimit cannot limit a single run.

The cgroups are made below the daemon's own if possible, so that its limits hold for its runs too.
"""

import errno
import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tracewake.records import TracewakeError
from tracewake.records._format.model import RunLimits
from tracewake.tracer._kernel import libc

_CONTROLLERS = ("memory", "pids")
_EMPTYING_SECONDS = 30


def find_parents(process: Path = Path("/proc/self")) -> tuple[Path, ...]:
    """Return the parents for runs' cgroups: one with cgroup v2, and one for each controller with v1."""
    try:
        own = _own_cgroups(process)
        if all(name in own for name in _CONTROLLERS):
            parents = tuple(dict.fromkeys(own[name] for name in _CONTROLLERS))
        else:
            parents = (_delegating(own.get("", Path("/sys/fs/cgroup"))),)
        for parent in parents:
            (probe := parent / f"tracewake-probe-{os.getpid()}").mkdir(exist_ok=True)
            probe.rmdir()
    except OSError as error:
        problem = f"cannot use cgroups to limit processes and memory ({error.filename}: {error.strerror})"
        advice = "Under systemd, set Delegate=yes; to do without these two limits, add --without-cgroups"
        raise TracewakeError(f"{problem}. {advice}") from error
    return parents


def create(folders: Iterable[Path], limits: RunLimits) -> None:
    for folder in folders:
        folder.mkdir()
    memory = {"memory.max": limits.memory_bytes, "memory.limit_in_bytes": limits.memory_bytes}
    for settings in ({"pids.max": limits.processes}, memory):
        if not _set(folders, settings):
            raise FileNotFoundError(errno.ENOENT, f"the run's cgroup has no {' or '.join(settings)}")
    # The swap files exist only if the kernel has swap accounting on.
    _set(folders, {"memory.swap.max": 0, "memory.memsw.limit_in_bytes": limits.memory_bytes})


def remove(folder: Path) -> None:
    """Remove a run's cgroup, after killing its members, which can only be the observer and the candidate."""
    deadline = time.monotonic() + _EMPTYING_SECONDS
    while True:
        try:
            folder.rmdir()
        except FileNotFoundError:
            return
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
            _kill_members(folder / "cgroup.procs")
            time.sleep(0.02)


def _kill_members(members: Path) -> None:
    for pid in members.read_text().split():
        with suppress(ProcessLookupError), open(libc.pidfd_open(int(pid)), "rb", buffering=0) as handle:
            if pid in members.read_text().split():  # Check again: the pid may have been reused.
                libc.pidfd_send_signal(handle.fileno(), signal.SIGKILL)


def _set(folders: Iterable[Path], settings: dict[str, int | None]) -> bool:
    files = ((folder / name, value) for folder in folders for name, value in settings.items())
    found = [(path, value) for path, value in files if path.exists()]
    for path, value in found:
        path.write_text(str(value))
    return bool(found)


def _own_cgroups(process: Path) -> dict[str, Path]:
    """Return this process's cgroup directories by controller. The cgroup v2 directory has an empty key."""
    paths: dict[str, Path] = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    own = {}
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, system = line.partition(" - ")
        root, place = mount.split()[3:5]
        kind, *_, options = system.split()
        for name in {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, []):
            if name in paths and paths[name].is_relative_to(root):
                own[name] = Path(place, paths[name].relative_to(root))
    return own


def _delegating(own: Path) -> Path:
    """Find or make a v2 cgroup that delegates the controllers. Such a cgroup cannot hold processes itself."""
    if (own / "cgroup.procs").read_text().split() == [str(os.getpid())] and not _delegates(own):
        (own / "daemon").mkdir(exist_ok=True)
        (own / "daemon/cgroup.procs").write_text(str(os.getpid()))
        (own / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in _CONTROLLERS))
        return own
    # A daemon started from a shell shares its cgroup, so use the nearest ancestor that delegates.
    for folder in (own, *own.parents):
        if (folder / "cgroup.subtree_control").exists() and _delegates(folder):
            return folder
    raise OSError(errno.EOPNOTSUPP, "no cgroup hands out the memory and pids controllers", str(own))


def _delegates(folder: Path) -> bool:
    return set(_CONTROLLERS) <= set((folder / "cgroup.subtree_control").read_text().split())
