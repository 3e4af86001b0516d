"""What a caller can choose about a run."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tracewake.policy import Policy
from tracewake.policy._matching.paths import PatternRoots
from tracewake.tracer._config.isolation import IsolationMode, isolation_mode
from tracewake.tracer._config.sandbox_paths import HOME, ROOT_HOME, WORKSPACE

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """A run's options. Each matches an option of `tracewake run` and, except `host_tools`, its default."""

    workspace: PathLike = "."
    workspace_mode: str | None = None
    """For `namespace`: `auto`, `copy` or `overlay`. By default $TRACEWAKE_WORKSPACE_MODE, or else `auto`."""
    policy: Policy | None = None
    """By default the workspace's policy.json, or else the built-in policy."""
    default_policy: bool = False
    """Use the built-in policy even if the workspace has a policy.json."""
    out: PathLike | None = None
    """Where to write the record. By default, a new directory under the user's data directory."""
    title: str = ""
    isolation: str = "namespace"
    """`namespace`, `docker`, or `host` for no sandbox."""
    presets: Sequence[str] = ()
    """For `host`: the coding agents whose own folders the default policy grants."""
    tool_calls: bool = True
    """For `host`: record the prompts and tool calls of the agent that is run, or that `presets` names."""
    base_image: str | None = None
    """For `docker`. By default $TRACEWAKE_BASE_IMAGE, or else a Python image; a daemon has its own."""
    as_root: bool = False
    """In a sandbox: run as UID 0, in a writable system that is thrown away afterwards."""
    workdir: PathLike | None = None
    """In a sandbox: the absolute path at which the workspace appears. By default `/workspace`."""
    network: bool = False
    """In a sandbox: let the command reach the network."""
    daemon: PathLike | None = None
    """The socket of a daemon that makes the run and the record. `out` is then a copy of its record."""
    detail: str | None = None
    """`access`, `io` or `all`. By default `io`, or `all` if the policy needs that."""
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[PathLike] = ()
    toolchains: Sequence[PathLike] = ()
    """Mounted like `mounts`, and granted as part of the runtime whatever the policy lists."""
    host_tools: bool = False
    """Mount the caller's toolchains, PATH and repository in a namespace sandbox. `tracewake run` does so by
    default. Here it is off, so that a program's runs do not depend on the shell that started it."""
    export: PathLike | None = None
    wait_all: bool = False
    hold_on_violation: bool = False
    enforce: bool = False
    """Fail each syscall that the policy forbids with EACCES. `progress` gets a line for each."""
    ask: bool = False
    """Like `enforce`, but a forbidden syscall first waits for an answer from `tracewake watch`."""
    ask_timeout: float | None = None
    """The seconds after which an unanswered call is denied. By default 60."""
    archive_source: bool = False
    hash_only: bool = False
    """Keeps all file content and output out of the record."""
    timeout: float | None = None
    max_output: int | None = None
    max_record: int | None = None
    max_processes: int | None = None
    max_memory: int | None = None
    max_disk: int | None = None
    """For each of the six limits None is the isolation's default. A daemon lowers each to its own."""
    progress: Callable[[str], None] = field(default=lambda line: None, repr=False)
    """Called with warnings, hints, and reasons for a slow start such as an image build or a busy daemon."""


def mode_of(options: RunOptions) -> IsolationMode:
    """Raises RunError for an unknown `isolation`."""
    return isolation_mode(options.isolation, on_daemon=options.daemon is not None)


def sandbox_roots(options: RunOptions) -> PatternRoots:
    """Return the paths of the workspace and the home in a sandbox."""
    workdir = WORKSPACE if options.workdir is None else os.fspath(options.workdir)
    return PatternRoots(workdir.rstrip("/") or workdir, ROOT_HOME if options.as_root else HOME)


def uses_host_tools(options: RunOptions) -> bool:
    """Whether the caller's toolchains are mounted, which only a local namespace sandbox can do."""
    return options.host_tools and mode_of(options).bind_mounts
