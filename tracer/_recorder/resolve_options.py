"""Validates `RunOptions`, and resolves the paths and the policy that they name on the caller's side."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from tracewake.policy import Policy, PolicyError, load_policy
from tracewake.policy._config.loader import builtin_policy
from tracewake.policy._config.runtime_baseline import SYSTEM_FOLDERS
from tracewake.records._format.model import MAX_LINKS, MAX_WARNINGS, DetailLevel, EnforcementMode, RunLimits
from tracewake.records._support import data_dir
from tracewake.records._support.redaction import SecretRedactor
from tracewake.records._support.text import encode
from tracewake.tracer._config.attach_settings import AttachSettings
from tracewake.tracer._config.isolation import ATTACHED, IsolationMode
from tracewake.tracer._config.options import PathLike, RunOptions, mode_of, sandbox_roots, uses_host_tools
from tracewake.tracer._config.sandbox_paths import HOME, NOBODY, OBSERVER_FOLDER, ROOT_HOME
from tracewake.tracer._config.sandbox_settings import OriginalsSettings, SandboxSettings, WorkspaceMode
from tracewake.tracer._config.spec import (
    ASK_SECONDS,
    LIMIT_OPTIONS,
    RunSpec,
    check_workdir,
    checked_limits,
    is_system_path,
)
from tracewake.tracer._errors import RunError
from tracewake.tracer._ipc.tree_transfer import TreeMessage, TreeTransferError, pack
from tracewake.tracer._project.discovery import NO_NEEDS, ProjectNeeds, discover
from tracewake.tracer._project.toolchains import base_interpreters
from tracewake.tracer._project.workspace_paths import WorkspacePaths
from tracewake.tracer._recorder import host_mode

_MAX_SEARCHED_FOLDERS = 100
_OWN_MOUNTS = ("/", "/dev", HOME)
_OWN_TREES = ("/proc", OBSERVER_FOLDER)


class ResolvedOptions(Struct, frozen=True):
    workspace: Path
    out: Path | None
    export: Path | None
    hidden: tuple[Path, ...]
    policy: Policy
    spec: RunSpec
    sandbox: SandboxSettings
    originals: tuple[Path, ...] = ()
    """Every path to the workspace's original files. They are left out when a mount is copied."""

    def tree_messages(self) -> Iterator[TreeMessage]:
        """Yield the workspace and the mounts, read with the caller's rights, if the mode copies files."""
        if not self.sandbox.mode.copies_files:
            return
        mounts = ((top, self.originals) for top in self.sandbox.copies)
        for top, originals in ((bytes(self.workspace), ()), *mounts):
            left_out = [path.stat() for path in (*self.hidden, *originals) if os.path.exists(path)]
            try:
                yield from pack(top, partial(_is_among, left_out))
            except TreeTransferError as error:
                raise RunError(f"cannot copy {os.fsdecode(top)} into the sandbox: {error}") from error


def _is_among(files: list[os.stat_result], found: os.stat_result) -> bool:
    return any(os.path.samestat(found, file) for file in files)


def resolve_options(options: RunOptions, command: Sequence[str] = ()) -> ResolvedOptions:
    """Resolve the options without changing anything. `command` is the first step's, if that is known."""
    if sys.platform != "linux":
        raise RunError(f"tracing needs Linux, and this is {sys.platform}; records can still be reviewed here")
    mode = mode_of(options)
    if mode.is_host:
        host_mode.check(options)
    elif options.presets:
        raise RunError("--preset needs --isolation host: a sandbox has no home of yours to grant")
    elif not mode.copies_files and (options.max_processes is not None or options.max_memory is not None):
        raise RunError("limits on processes and memory need --isolation docker or --daemon")
    roots = sandbox_roots(options)
    check_workdir(workdir := os.fsencode(roots.workspace))
    workspace = _workspace(options.workspace)
    mounts = {Path(os.path.abspath(path)): _mount(path) for path in options.mounts}
    toolchains = {Path(os.path.abspath(path)): _mount(path) for path in options.toolchains}
    for given, real in (mounts | toolchains).items():
        if Path(roots.workspace).is_relative_to(real):
            problem = f"cannot mount {given}: the sandbox has its own {roots.workspace}"
            raise RunError(f"{problem}; mount a folder inside it, or choose another --workdir")
    if options.as_root and mode.bind_mounts and os.geteuid() != 0:
        _warn_without_subordinate_ids(options)
    for folder in (*mounts.values(), *toolchains.values()):
        toolchains |= _base_interpreter(folder)
    policy = _own_policy(options, workspace)
    requested, paths = mounts | toolchains, WorkspacePaths(workspace, policy, roots)
    has_tools = uses_host_tools(options)
    diverted = set() if mode.is_host else paths.diverted(requested.values(), prefers_copy=has_tools)
    mounts = {given: real for given, real in mounts.items() if real not in diverted}
    toolchains = {given: real for given, real in toolchains.items() if real not in diverted}
    kept = [*mounts.values(), *toolchains.values()]
    needs = _project_needs(options, paths, kept, policy)
    covered = tuple(filter(is_system_path, map(bytes, paths.targets))) if mode.copies_files and policy else ()
    mounted, granted = _mount_paths(mounts, mode), _mount_paths(toolchains, mode)
    to_mount = tuple({*mounted, *granted})
    mounted, granted = (*mounted, *needs.history), (*granted, *needs.toolchains)
    out = None if options.out is None else _out(options.out)
    export = None if options.export is None else _export(options.export, out)
    hidden = _hidden(workspace, out, export)
    workspace_mode = _workspace_mode(options, paths)
    is_default = policy is None
    if mode.is_host:
        policy = host_mode.choose_policy(policy, options, command, workspace, hidden)
    else:
        policy = policy or _builtin_policy(options, map(os.fsdecode, mounted))
    links, warnings = ((), ()) if is_default else _check_policy(policy, options, workspace, mounted, granted)
    if mode.is_host:
        links = (*paths.other_names(), *links)[:MAX_LINKS]
    secrets = _known_secrets(options, command)
    spec = RunSpec(
        title=secrets.in_command([encode(options.title)])[0],
        isolation=options.isolation,
        base_image=options.base_image,
        as_root=bool(options.as_root),
        workdir=workdir,
        network=bool(options.network),
        repository_subfolder=_repository_subfolder(workspace),
        policy=policy.source,
        default_policy=is_default,
        links=tuple((encode(link), encode(target)) for link, target in links),
        warnings=tuple((encode(key), encode(problem)) for key, problem in warnings),
        detail=_detail(options.detail, policy),
        limits=_limits(options, mode.default_limits),
        hold_on_violation=options.hold_on_violation,
        enforcement=_enforcement(options),
        ask_seconds=_ask_seconds(options),
        mounts=mounted,
        toolchains=granted,
        variables=tuple(dict.fromkeys([*map(os.fsencode, options.env), *needs.view.environment])),
        covered=covered,
        exports=export is not None,
        archive_source=options.archive_source,
        hash_only=options.hash_only,
        agents=host_mode.agents(options, command) if mode.is_host and options.tool_calls else (),
        secrets=tuple(secrets.values),
    ).checked()
    aliases = [(bytes(given), bytes(real)) for given, real in requested.items() if given != real]
    if mode.copies_files:
        sandbox = spec.copying_sandbox()
    else:
        sandbox = SandboxSettings(
            mode=mode,
            workspace=bytes(workspace),
            workspace_mode=workspace_mode,
            workdir=workdir,
            home=bytes(host_mode.home(options)) if mode.is_host else roots.home.encode(),
            mounts=to_mount,
            aliases=(*paths.links(diverted, kept, with_top=has_tools), *aliases),
            workspace_paths=paths.replacements(kept),
            project=needs.view,
            hidden=tuple(map(bytes, hidden)),
            originals=_originals(options, command, workspace) if mode.is_host else None,
            export=None if export is None else bytes(export),
            may_hold_repository=_may_hold_repository(workspace, spec, command),
        )
    return ResolvedOptions(workspace, out, export, hidden, policy, spec, sandbox, tuple(paths.targets))


def resolve_attached(
    options: RunOptions, workdir: bytes, environment: dict[bytes, bytes], attach: AttachSettings
) -> ResolvedOptions:
    """Resolve the options for a running container, which has its own `workdir` and `environment`."""
    policy = options.policy or builtin_policy(as_root=True, network=True)
    secrets = _known_secrets(options, ())
    secrets.learn_environment(environment)
    spec = RunSpec(
        title=secrets.in_command([encode(options.title)])[0],
        isolation=ATTACHED.name,
        as_root=True,
        workdir=workdir,
        network=attach.has_network,
        policy=policy.source,
        default_policy=options.policy is None,
        detail=_detail(options.detail, policy),
        limits=checked_limits(_limits(options, ATTACHED.default_limits)),
        enforcement=_enforcement(options),
        ask_seconds=_ask_seconds(options),
        variables=tuple(map(os.fsencode, options.env)),
        hash_only=options.hash_only,
        secrets=tuple(secrets.values),
    )
    home = environment.get(b"HOME", b"")
    home = os.path.normpath(home) if home.startswith(b"/") else encode(ROOT_HOME)
    sandbox = SandboxSettings(mode=ATTACHED, workspace=workdir, workdir=workdir, home=home, attach=attach)
    out = None if options.out is None else _out(options.out)
    return ResolvedOptions(Path(os.fsdecode(workdir)), out, None, (), policy, spec, sandbox)


def _workspace_mode(options: RunOptions, paths: WorkspacePaths) -> WorkspaceMode:
    chosen = options.workspace_mode or os.environ.get("TRACEWAKE_WORKSPACE_MODE") or WorkspaceMode.AUTO
    if chosen not in list(WorkspaceMode):
        raise RunError(f"the workspace mode must be one of {', '.join(WorkspaceMode)}, not {chosen!r:.40}")
    if not mode_of(options).bind_mounts:
        obstacle = "a container or a daemon is sent a copy"
    elif paths.in_sandbox(data_dir.home().resolve()):
        # An overlay hides a folder only by its path, and would show the key if the user moved that folder.
        obstacle = "Tracewake's own folder is inside it"
    else:
        # An export reads every file anyway, and must not have edits that the user made during the run.
        is_exported = chosen == WorkspaceMode.AUTO and options.export is not None
        return WorkspaceMode.COPY if is_exported else WorkspaceMode(chosen)
    if options.workspace_mode == WorkspaceMode.OVERLAY:
        raise RunError(f"the workspace cannot be an overlay: {obstacle}; use --workspace-mode copy")
    return WorkspaceMode.COPY


def _enforcement(options: RunOptions) -> EnforcementMode:
    if options.ask:
        return EnforcementMode.ASK
    return EnforcementMode.ENFORCE if options.enforce else EnforcementMode.OBSERVE


def _ask_seconds(options: RunOptions) -> float:
    if options.ask_timeout is not None and not options.ask:
        raise RunError("--ask-timeout needs --ask")
    return ASK_SECONDS if options.ask_timeout is None else float(options.ask_timeout)


def _originals(options: RunOptions, command: Sequence[str], workspace: Path) -> OriginalsSettings | None:
    from tracewake.policy._config.presets import agent_variables_in
    from tracewake.tracer._recorder.host_policy import HostPaths
    from tracewake.tracer._recorder.originals import originals_settings

    environment = {**os.environ, **options.env, **agent_variables_in(command)}
    host = HostPaths(workspace, host_mode.home(options), environment)
    return originals_settings(host, host_mode.agents(options, command))


def _repository_subfolder(workspace: Path) -> bytes:
    top = next((it for it in (workspace, *workspace.parents) if os.path.lexists(it / ".git")), workspace)
    return b"" if top == workspace else bytes(workspace.relative_to(top))


def _may_hold_repository(workspace: Path, spec: RunSpec, command: Sequence[str]) -> bool:
    """False only for one command, in a workspace that is small enough to search and has no git repository."""
    if not command or spec.mounts or spec.repository_subfolder:
        return True  # With no command, a harness's set-up may still make one.
    return any(
        count >= _MAX_SEARCHED_FOLDERS or ".git" in (*folders, *files) or "objects" in folders
        for count, (_, folders, files) in enumerate(os.walk(workspace))
    )


def _warn_without_subordinate_ids(options: RunOptions) -> None:
    from tracewake.tracer._sandbox.root_user import subordinate_ids

    if subordinate_ids() is None:
        options.progress(
            "warning: root is the sandbox's only user, so chown to another user, su and the like will fail; "
            "they need newuidmap (Debian's uidmap), and 65,536 IDs for you in /etc/subuid and /etc/subgid"
        )


def _builtin_policy(options: RunOptions, mounts: Iterable[str]) -> Policy:
    return builtin_policy(mounts, as_root=options.as_root, network=options.network)


def _project_needs(
    options: RunOptions, paths: WorkspacePaths, mounts: list[Path], own_policy: Policy | None
) -> ProjectNeeds:
    if not uses_host_tools(options):
        return NO_NEEDS
    return discover(paths, {**os.environ, **options.env}, mounts, history=own_policy is None)


def default_policy(options: RunOptions, command: Sequence[str]) -> Policy:
    """Return the policy that would judge the run if the workspace had no policy.json."""
    if options.policy is not None:
        raise RunError("--print-policy prints the default policy, so leave out --policy")
    if not mode_of(options).is_host:
        paths = WorkspacePaths(_workspace(options.workspace), None, sandbox_roots(options))
        mounts = list(map(_mount, options.mounts))
        history = _project_needs(options, paths, mounts, None).history
        return _builtin_policy(options, [*map(str, mounts), *map(os.fsdecode, history)])
    workspace = _workspace(options.workspace)
    policy = host_mode.choose_policy(None, options, command, workspace, _hidden(workspace, None, None))
    _check_policy(policy, options, workspace, (), ())  # Warn now as runs under the saved policy would.
    return policy


def _known_secrets(options: RunOptions, command: Sequence[str]) -> SecretRedactor:
    secrets = SecretRedactor()
    if mode_of(options).is_host:
        secrets.learn_environment(os.environb)
    secrets.learn_environment({os.fsencode(name): os.fsencode(value) for name, value in options.env.items()})
    secrets.in_command(list(map(os.fsencode, command)))
    return secrets


def _limits(options: RunOptions, defaults: RunLimits) -> RunLimits:
    chosen = {field: getattr(options, option) for field, (option, _) in LIMIT_OPTIONS.items()}
    return structs.replace(defaults, **{name: value for name, value in chosen.items() if value is not None})


def _check_policy(
    policy: Policy, options: RunOptions, workspace: Path, mounts: Sequence[bytes], toolchains: Sequence[bytes]
) -> tuple[tuple[tuple[str, str], ...], tuple[tuple[str, str], ...]]:
    """Check the policy against the disk. Returns the symlinks that its rules follow, and the warnings."""
    # Imported here, so that a run under a default policy does not wait for these modules.
    from tracewake.policy._warnings.file_trees import DiskTree
    from tracewake.policy._warnings.rule_warnings import RuleSurvey

    tree = DiskTree(
        workspace,
        options.isolation,
        home=host_mode.home(options) if mode_of(options).is_host else None,
        sandbox=sandbox_roots(options),
        mounts=map(os.fsdecode, mounts),
        mount_names=map(os.path.abspath, options.mounts),
        toolchains=map(os.fsdecode, toolchains),
    )
    survey = RuleSurvey(policy, tree)
    warnings = survey.warnings()[:MAX_WARNINGS]
    for warning in warnings:
        options.progress(f"warning: {warning}")
    return survey.links, tuple((warning.key, warning.problem) for warning in warnings)


def _mount_paths(requested: dict[Path, Path], mode: IsolationMode) -> tuple[bytes, ...]:
    """Return the paths to mount or copy. `requested` maps each path as it was given to its real path."""
    if mode.copies_files:
        return _copy_paths(requested, mode)
    for given, real in requested.items() if mode.bind_mounts else ():
        found = real.stat()
        needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else 0)
        if os.geteuid() == 0 and found.st_uid != NOBODY and found.st_mode & needed != needed:
            problem = f"cannot mount {given}: the candidate is UID {NOBODY} and could not read it"
            raise RunError(f"{problem}; chmod o+rX it")
    return tuple(dict.fromkeys(map(bytes, requested.values())))


def _copy_paths(requested: dict[Path, Path], mode: IsolationMode) -> tuple[bytes, ...]:
    """Return the directories to copy. One that was named through a symlink is copied under both names."""
    paths = dict.fromkeys([*requested, *requested.values()])
    # A namespace sandbox mounts the system directories anyway.
    there = () if mode.is_container else SYSTEM_FOLDERS
    copied = [path for path in paths if not any(map(path.is_relative_to, there))]
    for path in copied:
        if not path.is_dir():
            raise RunError(f"cannot mount {path}: a container or a daemon is sent copies of folders only")
    return tuple(map(bytes, copied))


def _out(path: PathLike) -> Path:
    if os.path.lexists(path):
        raise RunError(f"{Path(path).absolute()} already exists, and a record is never overwritten")
    return Path(path).absolute()


def _workspace(path: PathLike) -> Path:
    try:
        os.scandir(path).close()
        workspace = Path(path).resolve(strict=True)
    except OSError as error:
        raise RunError(f"cannot read the workspace {path}: {error.strerror}") from error
    if workspace == Path("/"):
        message = "the workspace is copied or listed whole, so it cannot be /; choose one with --workspace"
        raise RunError(message)
    return workspace


def _own_policy(options: RunOptions, workspace: Path) -> Policy | None:
    if options.policy and options.default_policy:
        raise RunError("choose one of --policy and --default-policy")
    path = workspace / "policy.json"
    if options.policy or options.default_policy or not os.path.lexists(path):
        return options.policy
    try:
        return load_policy(path)
    except PolicyError as error:
        # Do not fall back to the default policy: a typo would then get the run judged by laxer rules.
        advice = "if that file is not meant for Tracewake, add --default-policy"
        raise PolicyError(f"{error}; {advice}") from error


def _mount(path: PathLike) -> Path:
    try:
        real = Path(os.path.realpath(path, strict=True))
    except OSError as error:
        raise RunError(f"cannot mount {path}: {error.strerror}") from error
    if str(real) in _OWN_MOUNTS or any(real.is_relative_to(tree) for tree in _OWN_TREES):
        raise RunError(f"cannot mount {path}: the sandbox has its own {real}; mount a folder inside it")
    if real.is_relative_to(data_dir.home().resolve()):
        message = f"cannot mount {path}: it is in Tracewake's own folder, which is closed to the candidate"
        raise RunError(message)
    return real


def _base_interpreter(folder: Path) -> dict[Path, Path]:
    """Return the base Python of a virtual environment, which cannot run unless that is mounted too."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return {
        prefix: _mount(prefix)
        for prefix in base_interpreters(folder)
        # A Python that was installed into the home, or into ~/.local, must not bring in all that is there.
        if not is_system_path(bytes(real := prefix.resolve())) and not (home / ".local").is_relative_to(real)
    }


def _export(path: PathLike, out: Path | None) -> Path:
    export, record = Path(os.path.realpath(path)), (out or data_dir.default_record_path("-")).resolve()
    if export.is_relative_to(record) or record.is_relative_to(export):
        raise RunError("--export and --out must be separate folders")
    try:
        if os.path.lexists(export) and any(export.iterdir()):
            raise RunError(f"{path} is not empty, and --export never overwrites anything")
    except OSError as error:
        raise RunError(f"cannot export to {path}: {error.strerror}") from error
    return export


def _hidden(workspace: Path, out: Path | None, export: Path | None) -> tuple[Path, ...]:
    home = data_dir.home().resolve()
    if workspace == home:
        raise RunError(f"the workspace cannot be Tracewake's own folder, {home}")
    return tuple(path.resolve() for path in (home, out, export) if path)


def _detail(chosen: str | None, policy: Policy) -> DetailLevel:
    if chosen is None:
        return DetailLevel.IO if DetailLevel.IO.includes(policy.needs_detail) else policy.needs_detail
    if chosen not in list(DetailLevel):
        raise RunError(f"the detail must be one of {', '.join(DetailLevel)}, not {chosen!r}")
    return DetailLevel(chosen)
