"""Finds the model's command in the shell script that a coding agent builds around it."""

import re
import shlex
from hashlib import sha256

from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.records._support.text import encode

_SHELL_WORD = r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\])++"""
_CLAUDE = lazy_regex(
    # Claude Code restores a snapshot of the user's shell, and saves the working directory afterwards.
    r"(?:source|shopt|setopt|export|exec|\{) .*? "
    rf"eval (?P<command>{_SHELL_WORD})[^\n]{{0,40}} && pwd -P >.*",
    re.DOTALL,
)
_GEMINI = tuple(
    re.compile(pattern, re.DOTALL)
    for pattern in (
        # Gemini CLI lists the background jobs that the command left. The second is its older form.
        r"shopt -u promptvars[^\n]*\n\(\n *trap [^\n]* EXIT\n(?P<command>.*)\n\)\n__code=\$\?\nexit \$__code",
        r"shopt -u promptvars[^;]*; \{ (?P<command>.*?);? \}; __code=\$\?; pgrep .*",
    )
)
_WRAPPERS = {"claude": (_CLAUDE,), "gemini": _GEMINI, "qwen": _GEMINI}
"""By the agent's preset. Under any other agent, such a script would be the model's own."""
_OUTER_WRAPPERS: dict[str, tuple[str, ...]] = {
    "claude": ("{ unset -f command && ", "bwrap ", "/usr/bin/bwrap "),  # Its sandbox.
    "codex": ("__CODEX_SNAPSHOT_",),  # It is longer than the arguments that a record keeps.
}
"""How the wrappers begin that start another shell."""
_QUOTING = str.maketrans("", "", " \t\r\n'\"\\")
_ABSOLUTE_PATH = lazy_regex(rb"""(?<![^\s'";<>|=])/[^\s'";<>|=]+""")


def unwrap(agent: str, script: str) -> tuple[str, str] | None:
    """Return the model's command and the code around it, if the script is in this agent's own wrapper."""
    match = next(filter(None, (it.fullmatch(script) for it in _WRAPPERS.get(agent, ()))), None)
    if match is None:
        return None
    wrapper = f"{script[: match.start('command')]} {script[match.end('command') :]}"
    return _unquoted(match["command"]) if agent == "claude" else match["command"], wrapper


def _unquoted(word: str) -> str:
    """`shlex` takes a microsecond for each character, and most commands are in one pair of single quotes."""
    return word[1:-1] if word[0] == word[-1] == "'" and word.count("'") == 2 else "".join(shlex.split(word))


def starts_another_shell(agent: str, script: str) -> bool:
    """Whether this wrapper leaves the model's command to a later shell, whose arguments then hold it."""
    return script.startswith(_OUTER_WRAPPERS.get(agent, ()))


def unwrap_later(agent: str, outer: str, script: str) -> tuple[str, str] | None:
    """Like `unwrap`, for a shell below the wrapper `outer`."""
    if agent in _WRAPPERS:
        return unwrap(agent, script)
    return None if starts_another_shell(agent, script) else (script, outer)


def paths_in(script: str) -> frozenset[bytes]:
    return frozenset(_ABSOLUTE_PATH.findall(encode(script)))


def without_quoting(command: str) -> str:
    """Drop the characters that an agent may add or change as it passes a command on."""
    return command.translate(_QUOTING)


def command_digest(command: str) -> str:
    """What a call and a command are matched by. Under --hash-only a record has only this of a call."""
    return sha256(encode(without_quoting(command))).hexdigest()
