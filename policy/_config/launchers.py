"""Finds the program that a command line starts through launchers such as npx, uvx and env."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_NPM_OPTIONS = "-p --package -c --call -w --workspace --registry --cache --prefix --userconfig --loglevel"
_UV_OPTIONS = """--from -w --with --with-editable --with-requirements -p --python -c --constraints --overrides
    --index --default-index -i --index-url --extra-index-url -f --find-links --env-file --directory --project
    --package --extra --group --cache-dir --config-file --exclude-newer --prerelease --color"""
_LAUNCHERS = {
    tuple(launcher.split()): frozenset(options.split())
    for launchers, options in {
        "env": "-u --unset -C --chdir",
        "npx, npm exec, npm x, pnpx, pnpm dlx, pnpm exec, yarn dlx, bunx, bun x": _NPM_OPTIONS,
        "uvx, uv tool run, uv run": _UV_OPTIONS,
        "pipx run": "--spec --python --with -i --index-url --pip-args",
        "python": "-c -W -X",
    }.items()
    for launcher in launchers.split(",")
}
"""For each launcher command, the options that take the next argument as their value."""

_PYTHON_VERSION = re.compile(r"(?<=\Apython)[\d.]+\Z")
_PACKAGE_VERSION = re.compile(r"(?<=.)[@=<>~!\[].*", re.DOTALL)
"""The version suffix in `codex@latest` or `aider-chat[help]==0.86`, but not an npm scope's leading `@`."""
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class LaunchedProgram:
    names: frozenset[str]
    """The name of the program, package or module, and of the program's target if it is a symlink."""
    variables: Mapping[str, str]
    """The environment variables that an `env` launcher sets for the program."""


def launched_program(command: Sequence[str]) -> LaunchedProgram:
    argv, variables = list(command), {}
    while launcher := _launcher_of(argv):
        del argv[: len(launcher)]
        while argv:
            if argv[0].startswith("-"):
                del argv[: 2 if argv[0] in _LAUNCHERS[launcher] else 1]
            elif launcher == ("env",) and (assignment := _ASSIGNMENT.fullmatch(argv[0])):
                variables[assignment[1]] = assignment[2]
                del argv[0]
            else:
                break
    if not argv:
        return LaunchedProgram(frozenset(), variables)
    names = {_program_name(argv[0])}
    if path := shutil.which(argv[0]):
        names.add(os.path.basename(os.path.realpath(path)))
    return LaunchedProgram(frozenset(names), variables)


def _launcher_of(argv: Sequence[str]) -> tuple[str, ...] | None:
    start = (_PYTHON_VERSION.sub("", _program_name(argv[0])), *argv[1:3]) if argv else ()
    return next((launcher for launcher in _LAUNCHERS if start[: len(launcher)] == launcher), None)


def _program_name(argument: str) -> str:
    return _PACKAGE_VERSION.sub("", argument if argument.startswith("@") else os.path.basename(argument))
