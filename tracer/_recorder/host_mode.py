"""What differs on the caller's side for `--isolation host`."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tracewake.policy import Policy
from tracewake.policy._activity.interpreters import SHELLS, program_of
from tracewake.tracer._config.isolation import NO_HOST_MODE_ON_DAEMON
from tracewake.tracer._config.options import RunOptions
from tracewake.tracer._config.sandbox_settings import SandboxSettings
from tracewake.tracer._errors import RunError

_AGENT_NAME = re.compile(r"(?<![\w.-])(claude|codex|gemini|opencode)(?:-code|-cli|-ai)?(?![\w./=-])")
_SHEBANG = re.compile(rf"#!.*\b{SHELLS}\b")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_MAX_SCRIPT = 1 << 16
_UNSUPPORTED_OPTIONS = {
    "as_root": "--as-root: the command runs as you, and would change your real system",
    "workdir": "--workdir: the command works in the workspace itself",
    "workspace_mode": "--workspace-mode: the command works in the workspace itself",
    "network": "--network: the command has your network already",
    "mounts": "--mount-ro: the command sees your files as they are",
    "export": "--export: the command changes the workspace itself",
    "max_disk": "--max-disk: the command writes to your own disk",
    "max_memory": "--max-memory: the command has your own limits",
    "max_processes": "--max-processes: the command has your own limits",
}


def check(options: RunOptions) -> None:
    if options.daemon is not None:
        raise RunError(NO_HOST_MODE_ON_DAEMON)
    for field, reason in _UNSUPPORTED_OPTIONS.items():
        if (value := getattr(options, field)) is not False and value not in (None, (), []):
            raise RunError(f"--isolation host takes no {reason}")


def home(options: RunOptions) -> Path:
    return Path(os.path.realpath(options.env.get("HOME") or os.path.expanduser("~")))


def agents(options: RunOptions, command: Sequence[str]) -> tuple[str, ...]:
    """Return the agents whose tool calls are recorded. One that a script only names is granted nothing."""
    return _presets(options, command) or tuple(dict.fromkeys(_AGENT_NAME.findall(_script(options, command))))


def _script(options: RunOptions, command: Sequence[str]) -> str:
    """Return the code, without comments, of the shell script that the command runs, if it runs one."""
    source = program_of(command)
    is_shell, text = re.fullmatch(SHELLS, source.interpreter), source.inline
    if command and not text:
        name = source.script if is_shell else command[0]
        path = Path(options.workspace or ".", name) if is_shell or "/" in name else shutil.which(name)
        if path and os.path.isfile(path):
            with suppress(OSError), open(path, errors="replace") as file:
                text = file.read(_MAX_SCRIPT)
    return _COMMENT.sub("", text) if is_shell or _SHEBANG.match(text) else ""


def _presets(options: RunOptions, command: Sequence[str]) -> tuple[str, ...]:
    """Return the presets of the agent that the command starts, and those that the user named."""
    from tracewake.policy._config.presets import presets_for

    named = [options.presets] if isinstance(options.presets, str) else options.presets
    return tuple(dict.fromkeys([*presets_for(command), *named]))


def choose_policy(
    own: Policy | None, options: RunOptions, command: Sequence[str], workspace: Path, hidden: Iterable[Path]
) -> Policy:
    if own is not None and options.presets:
        problem = "--preset adds to the default policy, and this run has a policy of its own"
        raise RunError(f"{problem}; see what to copy into it with --print-policy, or add --default-policy")
    if own is not None:
        return own
    from tracewake.policy._config.presets import agent_variables_in
    from tracewake.tracer._recorder.host_policy import HostPaths, host_policy

    presets = _presets(options, command)
    environment = {**os.environ, **options.env, **agent_variables_in(command)}
    return host_policy(HostPaths(workspace, home(options), environment), presets, hidden)


def callers_environment(sandbox: SandboxSettings) -> dict[bytes, bytes]:
    environment = dict(os.environb)
    # Drop the LC_CTYPE that Python sets for itself in the C locale (PEP 538).
    if environment.get(b"LC_CTYPE") == b"C.UTF-8" and not _was_inherited("LC_CTYPE"):
        del environment[b"LC_CTYPE"]
    if b"PWD" in environment and os.path.realpath(environment[b"PWD"]) != sandbox.workspace:
        environment[b"PWD"] = sandbox.workspace
    return environment


def _was_inherited(variable: str) -> bool:
    import psutil  # Most runs do not get here, and should not wait for the import.

    with suppress(psutil.Error, OSError):
        return variable in psutil.Process().environ()
    return True
