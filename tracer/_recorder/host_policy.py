"""Generates host mode's default policy, for this user, this repository and the chosen agents."""

import glob
import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from tracewake.policy._config import sensitive_paths
from tracewake.policy._config.loader import VERSION, Policy, parse_policy
from tracewake.policy._config.presets import FOLDER_VARIABLES, PRESETS, TOOL_CACHES
from tracewake.policy._config.runtime_baseline import RuntimeBaseline
from tracewake.policy._judging.rules import OWN_FILES
from tracewake.policy._matching.addresses import OWN_SOCKETS
from tracewake.policy._matching.paths import PatternRoots, literal
from tracewake.policy._warnings.git_objects import GitRepository
from tracewake.records._record.run_control import control_address
from tracewake.records._support.text import decode, encode
from tracewake.tracer._config.provenance import source_folders
from tracewake.tracer._errors import RunError
from tracewake.tracer._project.git import find_git

_TEMPORARY = ("/tmp", "/var/tmp")
_CREDENTIAL_FOLDERS = ("/**/.aws", "/**/.ssh")
"""Directories that may be created in a repository: an agent's own sandbox makes empty ones there."""
_GIT_SECONDS = 10
_SOCKET_IN_VARIABLE = re.compile(r"(?:\A|;)(?:unix:(?://|path=)?)?(/[^,;]+)")
"""Finds the socket path in `/a`, `unix:///a`, D-Bus's `unix:path=/a,guid=1` and tmux's `/a,1,0`."""


class HostPaths(Struct, frozen=True):
    """Turns this machine's paths into policy patterns. The paths are absolute and free of symlinks."""

    workspace: Path
    home: Path
    environment: Mapping[str, str]

    def pattern(self, path: Path) -> str:
        """Return a pattern for exactly `path`, relative to the workspace or home so that it can be shared."""
        if path.is_relative_to(self.workspace) and not self.home.is_relative_to(self.workspace):
            return literal(f"./{path.relative_to(self.workspace)}")
        return literal(str("~" / path.relative_to(self.home) if path.is_relative_to(self.home) else path))

    def tree(self, path: Path) -> str:
        return f"{self.pattern(path)}/**"

    def with_relocated(self, patterns: Iterable[str]) -> Iterator[str]:
        """Yield each pattern, and variants for where a variable or a symlink has moved its directory."""
        roots = PatternRoots(str(self.workspace), str(self.home))
        for pattern in patterns:
            moved = (
                literal(value) + pattern.removeprefix(usual)
                for name, usual in FOLDER_VARIABLES.items()
                if f"{pattern}/".startswith(f"{usual}/") and (value := self._directory_in(name))
            )
            for known in (pattern, *moved):
                yield known
                stem = decode(roots.stem(known))
                # Ignore a symlink to the home or above it: its pattern would allow or deny everything.
                if (real := os.path.realpath(stem)) != stem and not self.home.is_relative_to(real):
                    rest = [name for part in roots.split(known) for name in part][stem.count("/") :]
                    yield "/".join([self.pattern(Path(real)), *rest])

    def behind_links(self, patterns: Iterable[str]) -> Iterator[str]:
        """Yield the targets of symlinks that match `patterns`, near the top of the workspace or the home."""
        for pattern in patterns:
            start, _, rest = pattern.replace("/**/", "anywhere/").replace("/**", "/*").partition("/")
            for folder in (self.home,) if start == "~" else (self.workspace, self.home):
                for name in sorted(glob.glob(rest, root_dir=folder)):
                    if os.path.islink(path := folder / name) and os.path.isfile(path):
                        yield self.pattern(path.resolve())

    def named_sockets(self, variables: Iterable[str]) -> Iterator[str]:
        for name in variables:
            for path in _SOCKET_IN_VARIABLE.findall(self.environment.get(name, "")):
                yield self.pattern(Path(os.path.realpath(path)))

    def _directory_in(self, variable: str) -> str | None:
        name, _, subfolder = variable.partition("/")
        value = os.path.normpath(os.path.join(self.environment.get(name, ""), subfolder))
        return value if value.startswith("/") and not self.home.is_relative_to(value) else None


def host_policy(host: HostPaths, presets: Sequence[str], observer_files: Iterable[Path]) -> Policy:
    """Build the default policy. In each list, a later pattern overrides an earlier one."""
    if unknown := [name for name in presets if name not in PRESETS]:
        raise RunError(f"there is no preset {unknown[0]!r:.40}; there are {', '.join(PRESETS)}")
    agents = list(host.with_relocated(path for name in presets for path in PRESETS[name].paths))
    stores = list(host.with_relocated(sensitive_paths.KEY_STORES))
    credentials = list(host.with_relocated(sensitive_paths.CREDENTIALS))
    credentials += host.behind_links(sensitive_paths.CREDENTIALS)
    trees = ["**", *map(host.tree, _repository_folders(host))]
    hooks = [*sensitive_paths.HOOKS, *(host.tree(git / "hooks") for git in _git_folders(host))]
    lists = {
        "read": [
            "/**",
            *_except(RuntimeBaseline().exclude),
            *_except(credentials),
            *sensitive_paths.NOT_CREDENTIALS,
            OWN_FILES,
            *agents,
        ],
        "write": [
            *_temporary(host),
            *host.with_relocated(TOOL_CACHES),
            *_except(map(host.tree, source_folders())),
            *trees,
            "!./policy.json",
            *_except(host.with_relocated(hooks)),
            *_except(_linked_hooks(host)),
            *_except(_configured_hooks(host)),
            *(f"{pattern.removesuffix('**')}*.sample" for pattern in hooks),
            *_except(host.with_relocated(sensitive_paths.START_UP)),
            *_except(_within(trees, credentials)),
            *_within(trees, (*sensitive_paths.NOT_CREDENTIALS, *_CREDENTIAL_FOLDERS)),
            *_except(stores),
            *agents,
        ],
        "mkdir": ["**/.git/hooks", "**/.git/modules/**/hooks", "**/.env"],
        "connect": [
            *("*:*", "/**", "@*"),
            *_except(sensitive_paths.DELEGATING_SOCKETS),
            *_except((*host.named_sockets(sensitive_paths.DELEGATING_SOCKET_VARIABLES), *stores)),
            OWN_SOCKETS,
        ],
        "deny": [
            *sensitive_paths.DELEGATING_ADDRESSES,
            *map(host.tree, observer_files),
            f"@{control_address('*')[1:]}",
        ],
    }
    names = f", with the presets: {', '.join(presets)}" if presets else ""
    document = {"version": VERSION, "description": f"The default policy for --isolation host{names}"}
    # Of duplicate patterns keep the last, because a later pattern overrides an earlier one.
    unique = {key: list(dict.fromkeys(reversed(entries)))[::-1] for key, entries in lists.items()}
    return parse_policy(encode(json.dumps(document | unique, indent=2)) + b"\n", "the default policy")


def _except(patterns: Iterable[str]) -> list[str]:
    return [f"!{pattern}" for pattern in patterns]


def _within(trees: list[str], patterns: Iterable[str]) -> Iterator[str]:
    """Restrict each pattern that starts with `/**/` to `trees`, and pass the others through."""
    for pattern in patterns:
        anywhere = pattern.startswith("/**/")
        yield from (tree + pattern.removeprefix("/**") for tree in trees) if anywhere else [pattern]


def _temporary(host: HostPaths) -> list[str]:
    """Return patterns for the temporary directories, excluding the home if it lies inside one of them."""
    named = host.environment.get("TMPDIR", "")
    folders = [Path(os.path.realpath(path)) for path in (*_TEMPORARY, named) if path.startswith("/")]
    folders = [folder for folder in folders if folder != Path("/")]
    inner = [folder for folder in folders if folder.is_relative_to(host.home)]
    outer = [folder for folder in folders if folder not in inner]
    is_covered = any(map(host.home.is_relative_to, outer))
    return [*map(host.tree, outer), *(["!~/**"] if is_covered else []), *map(host.tree, inner)]


def _repository_folders(host: HostPaths) -> list[Path]:
    """Return the repository's root and git directories, where they lie outside the workspace."""
    top = _repository_root(host)
    folders = (*([top] if top else []), *_git_folders(host))
    return [folder for folder in folders if not folder.is_relative_to(host.workspace)]


def _linked_hooks(host: HostPaths) -> Iterator[str]:
    """Yield the targets of symlinked hooks. Projects often link hooks to their own files."""
    for git in (host.workspace / ".git", *_git_folders(host)):
        hooks = git / "hooks"
        for path in (hooks, *(hooks / name for name in sorted(glob.glob("*", root_dir=hooks)))):
            if os.path.islink(path) and not host.workspace.is_relative_to(real := os.path.realpath(path)):
                yield host.tree(Path(real))


def _configured_hooks(host: HostPaths) -> Iterator[str]:
    """The hooks in the folder that core.hooksPath names, as husky and lefthook set it."""
    if (top := _repository_root(host)) is None or not (setting := _git_setting(host, top, "core.hooksPath")):
        return
    folder = Path(os.path.realpath(top / setting))
    if folder.parts[-2:] == (".husky", "_"):
        # Each of husky's hooks loads a script beside it, and runs the hook of the same name one folder up.
        yield host.tree(folder)
        for name in sensitive_paths.HOOK_NAMES:
            yield host.pattern(Path(os.path.realpath(folder.parent / name)))
    # The folder may hold other files, such as the project's scripts, which git never runs.
    yield from (host.pattern(Path(os.path.realpath(folder / name))) for name in sensitive_paths.HOOK_NAMES)


def _git_setting(host: HostPaths, repository: Path, key: str) -> str:
    """Ask git for a setting, since many files and variables can set it. `git config` runs no hook."""
    git = find_git(host.environment.get("PATH", ""), lambda folder: folder.is_relative_to(repository))
    if git is None:
        return ""  # Without git, no hook runs.
    try:
        answer = subprocess.run(
            [git, "-c", "safe.directory=*", "config", "--type=path", "--null", "--get", key],
            cwd=repository,
            env=host.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"git did not say within {_GIT_SECONDS} s what {key} is in {repository}") from None
    return decode(answer.stdout.removesuffix(b"\0"))


def _repository_root(host: HostPaths) -> Path | None:
    """Return the root of the workspace's repository. A home that is a dotfiles repository does not count."""
    folders = (host.workspace, *host.workspace.parents)
    roots = (it for it in folders if os.path.lexists(it / ".git") and not host.home.is_relative_to(it))
    return next(roots, None)


def _git_folders(host: HostPaths) -> list[Path]:
    """Return the git directory, unless it is the workspace's .git, as for a worktree or a submodule."""
    if (top := _repository_root(host)) is None or (repository := GitRepository.at(top)) is None:
        return []
    git = repository.common if os.path.isfile(top / ".git") else repository.own
    # A .git file is untrusted, and must not make a directory writable unless that is a repository.
    return [git] if git != host.workspace / ".git" and os.path.isfile(git / "HEAD") else []
