"""Checks a run's options, and works out from them the record's header and the observer's orders."""

import math
import os
import stat
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tracewake.policy import Policy, load_policy
from tracewake.policy._document import builtin_policy
from tracewake.policy._runtime import SYSTEM_FOLDERS
from tracewake.records import _home
from tracewake.records._model import Detail, Header, Isolation, Limits
from tracewake.tracer._protocol import Sandbox, Start
from tracewake.tracer._recorder.environment import describe_environment
from tracewake.tracer._recorder.errors import RunError
from tracewake.tracer._recorder.options import PathLike, RunOptions
from tracewake.tracer._sandbox import HOME, NOBODY, OBSERVER_FOLDER, SYSTEM_PATH, WORKSPACE

ISOLATIONS = ("namespace",)
_BASE_ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": HOME, "LANG": "C.UTF-8"}
_OWN_MOUNTS = ("/", "/dev", HOME, WORKSPACE)
_OWN_TREES = ("/proc", OBSERVER_FOLDER)


@dataclass(frozen=True)
class Plan:
    out: Path
    export: Path | None
    policy: Policy
    header: Header
    start: Start
    environment: dict[str, str]


def make_plan(options: RunOptions) -> Plan:
    """Raises TracewakeError, and changes nothing."""
    if sys.platform != "linux":
        raise RunError(f"tracing needs Linux, and this is {sys.platform}; records can still be reviewed here")
    if options.isolation not in ISOLATIONS:
        raise RunError(f"the isolation must be one of {', '.join(ISOLATIONS)}, not {options.isolation!r}")
    workspace = _workspace(options.workspace)
    mounts = {Path(os.path.abspath(path)): _mount(path) for path in options.mounts}
    toolchains = {Path(os.path.abspath(path)): _mount(path) for path in options.toolchains}
    for folder in mounts.values():
        toolchains |= _base_interpreter(folder)
    policy = options.policy or _default_policy(workspace, [str(path) for path in mounts.values()])
    run_id = _home.new_run_id()
    out = Path(options.out).absolute() if options.out is not None else _home.default_record_path(run_id)
    export = None if options.export is None else _export(options.export, out)
    header = Header(
        run_id=run_id,
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        title=options.title,
        workspace=WORKSPACE,
        home=HOME,
        detail=_detail(options.detail, policy),
        isolation=Isolation(
            mode=options.isolation,
            user_namespace=os.geteuid() != 0,
            mounts=tuple(map(str, mounts.values())),
            toolchains=tuple(map(str, dict.fromkeys(toolchains.values()))),
            variables=tuple(options.env),
        ),
        limits=_limits(options),
        environment=describe_environment(),
    )
    brought = mounts | toolchains
    sandbox = Sandbox(
        workspace=bytes(workspace),
        mounts=tuple({bytes(path) for path in brought.values()}),
        aliases=tuple((bytes(given), bytes(real)) for given, real in brought.items() if given != real),
        hidden=tuple(bytes(path) for path in _hidden(workspace, out, export)),
        export=None if export is None else bytes(export),
    )
    start = Start(
        sandbox=sandbox,
        policy=policy.source,
        toolchains=tuple(map(os.fsencode, header.isolation.toolchains)),
        detail=header.detail,
        limits=header.limits,
        hold_on_violation=options.hold_on_violation,
    )
    return Plan(out, export, policy, header, start, _BASE_ENVIRONMENT | dict(options.env))


def _workspace(path: PathLike) -> Path:
    try:
        os.scandir(path).close()
        workspace = Path(path).resolve(strict=True)
    except OSError as error:
        raise RunError(f"cannot read the workspace {path}: {error.strerror}") from error
    if workspace == Path("/"):
        raise RunError(
            "the workspace is copied into the sandbox, so it cannot be /; choose one with --workspace"
        )
    return workspace


def _default_policy(workspace: Path, mounts: list[str]) -> Policy:
    path = workspace / "policy.json"
    return load_policy(path) if os.path.lexists(path) else builtin_policy(mounts)


def _mount(path: PathLike) -> Path:
    try:
        real = Path(os.path.realpath(path, strict=True))
        found = real.stat()
    except OSError as error:
        raise RunError(f"cannot mount {path}: {error.strerror}") from error
    if str(real) in _OWN_MOUNTS or any(real.is_relative_to(tree) for tree in _OWN_TREES):
        raise RunError(f"cannot mount {path}: the sandbox has its own {real}; mount a folder inside it")
    if real.is_relative_to(_home.home().resolve()):
        raise RunError(
            f"cannot mount {path}: it is in Tracewake's own folder, which is closed to the candidate"
        )
    needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else 0)
    if os.geteuid() == 0 and found.st_uid != NOBODY and found.st_mode & needed != needed:
        raise RunError(
            f"cannot mount {path}: the candidate is UID {NOBODY} and could not read it; chmod o+rX it"
        )
    return real


def _base_interpreter(folder: Path) -> dict[Path, Path]:
    """A virtual environment is of no use without the Python that it links to, which may be in a home."""
    try:
        lines = (folder / "pyvenv.cfg").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return {}
    settings = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    prefixes = {Path(settings.get("home", "/")).parent, (folder / "bin/python").resolve().parent.parent}
    return {
        prefix: _mount(prefix)
        for prefix in prefixes
        # The file may be anyone's, and must not be able to bring in, and grant, just any folder.
        if prefix.is_absolute()
        and any(prefix.glob("lib/python3*/os.py"))
        and not any(prefix.resolve().is_relative_to(system) for system in SYSTEM_FOLDERS)
        and str(prefix) != "/"
    }


def _export(path: PathLike, out: Path) -> Path:
    export = Path(os.path.realpath(path))
    if export.is_relative_to(out.resolve()) or out.resolve().is_relative_to(export):
        raise RunError("--export and --out must be separate folders")
    try:
        if os.path.lexists(export) and any(export.iterdir()):
            raise RunError(f"{path} is not empty, and --export never overwrites anything")
    except OSError as error:
        raise RunError(f"cannot export to {path}: {error.strerror}") from error
    return export


def _hidden(workspace: Path, out: Path, export: Path | None) -> list[Path]:
    home = _home.home().resolve()
    if workspace == home:
        raise RunError(f"the workspace cannot be Tracewake's own folder, {home}")
    return [home, out.resolve(), *([export] if export else [])]


def _detail(chosen: str | None, policy: Policy) -> Detail:
    if chosen is None:
        return Detail.IO if Detail.IO.includes(policy.needs_detail) else policy.needs_detail
    if chosen not in list(Detail):
        raise RunError(f"the detail must be one of {', '.join(Detail)}, not {chosen!r}")
    return Detail(chosen)


def _limits(options: RunOptions) -> Limits:
    limits = {"timeout": options.timeout, "max_output": options.max_output, "max_record": options.max_record}
    for name, value in limits.items():
        if not (math.isfinite(value) and 0 < value < 2**63):
            raise RunError(f"{name} must be a positive number, not {value}")
    return Limits(
        seconds=options.timeout, output_bytes=int(options.max_output), record_bytes=int(options.max_record)
    )
