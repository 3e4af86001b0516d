"""`tracewake doctor`: makes a real run in each isolation mode, and suggests a fix for each that fails."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tracewake.policy._config.loader import parse_policy
from tracewake.records import TracewakeError
from tracewake.tracer import _compiled
from tracewake.tracer._api.run import Run
from tracewake.tracer._config.isolation import MODES
from tracewake.tracer._config.options import RunOptions, mode_of
from tracewake.tracer._config.sandbox_paths import WORKSPACE
from tracewake.tracer._errors import RunError

_POLICY = b'{"version": 1, "write": ["probe"]}'
_CAP_SYS_ADMIN = 21


@dataclass(frozen=True)
class ModeDiagnosis:
    mode: str
    problem: str | None = None
    cures: tuple[str, ...] = ()


def examine(options: RunOptions) -> Iterator[ModeDiagnosis]:
    """Try each isolation mode, and also the daemon if `options` names one."""
    for name, mode in MODES.items():
        base = options.base_image if mode.is_container else None
        problem = _try(replace(options, isolation=name, base_image=base, daemon=None))
        # Docker's errors carry their own advice, and this process's restrictions do not bind a container.
        yield ModeDiagnosis(name, problem, tuple(kernel_cures()) if problem and not mode.is_container else ())
    if options.daemon is not None:
        yield ModeDiagnosis("daemon", _try(replace(options, base_image=None)))


def examine_c_modules() -> ModeDiagnosis:
    """Every mode works without the observer's C modules, but more slowly."""
    if _compiled.PROBLEM is None:
        return ModeDiagnosis("C modules")
    cures = (
        "Install a C compiler and Python's headers. On Debian: sudo apt install gcc libc6-dev python3-dev",
        "Then reinstall Tracewake with the installer's cache off, as in pip install --no-cache-dir "
        "--force-reinstall",
    )
    return ModeDiagnosis("C modules", f"they {_compiled.PROBLEM}, so tracing is slower", cures)


def kernel_cures(proc: Path = Path("/proc"), uid: int | None = None) -> Iterator[str]:
    """Yield a fix for each kernel setting or process restriction that can block a namespace run."""
    is_root = (os.geteuid() if uid is None else uid) == 0
    status = dict(line.partition(":\t")[::2] for line in _read(proc / "self/status").splitlines())
    if (scope := _read(proc / "sys/kernel/yama/ptrace_scope")) == "3":
        yield "Yama forbids ptrace until a reboot. First put kernel.yama.ptrace_scope=1 in /etc/sysctl.d"
    elif scope == "2" and not is_root:
        yield "Yama keeps ptrace for administrators: sudo sysctl kernel.yama.ptrace_scope=1"
    if not is_root and _read(proc / "sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        yield (
            "AppArmor limits user namespaces. Give this Python a profile with the rule `userns,`, "
            "use --daemon, or lift the limit: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )
    if not is_root and _read(proc / "sys/kernel/unprivileged_userns_clone") == "0":
        yield "User namespaces are for root only: sudo sysctl kernel.unprivileged_userns_clone=1"
    for kind in ("mnt", "pid", "net", "ipc", "uts", *(() if is_root else ("user",))):
        if _read(proc / f"sys/user/max_{kind}_namespaces") == "0":
            yield f"No {kind} namespace may be made: sudo sysctl user.max_{kind}_namespaces=15000"
    if status.get("Seccomp") == "2":
        yield (
            "A seccomp profile, as of an outer container, filters this process's calls. Start that container "
            "with --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined, or mount a daemon's socket into it"
        )
    if is_root and not int(status.get("CapEff", "0"), 16) >> _CAP_SYS_ADMIN & 1:
        yield "Root lacks CAP_SYS_ADMIN here. Start the container with --cap-add SYS_ADMIN, or drop root"
    if status.get("TracerPid", "0") != "0":
        yield f"Process {status['TracerPid']} traces this one, and a process has one tracer. Run without it"


def _try(options: RunOptions) -> str | None:
    """Return why a trial run failed, or None if it started a program and caught one forbidden read."""
    try:
        with _scratch_home() as folder:
            (workspace := folder / "workspace").mkdir()
            policy = parse_policy(_POLICY, "the doctor's policy")
            with Run(replace(options, workspace=workspace, policy=policy, title="tracewake doctor")) as run:
                run.exec(["true"])
                run.write_file("probe", "made up")
                run.read_file("probe")
            review = run.close()
            if not review.valid:
                raise RunError(f"the evidence of a trial run is invalid: {review.coverage_errors[0]}")
            seen_at = workspace.resolve() if mode_of(options).is_host else WORKSPACE
            if {violation.path for violation in review.violations} != {f"{seen_at}/probe"}:
                raise RunError("a trial run's one forbidden read was not what the observer reported")
    except TracewakeError as error:
        return str(error)
    return None


@contextmanager
def _scratch_home() -> Iterator[Path]:
    """Use a temporary data directory, so that a trial run does not become the user's latest run."""
    before = os.environ.get("TRACEWAKE_HOME", "")
    with tempfile.TemporaryDirectory(prefix="tracewake-doctor-") as folder:
        os.environ["TRACEWAKE_HOME"] = f"{folder}/home"
        try:
            yield Path(folder)
        finally:
            os.environ["TRACEWAKE_HOME"] = before


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
