"""Finds the program that a command line starts through launchers such as npx, uvx and env."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence

from msgspec import Struct

from tracewake.records._support.lazy_regex import lazy_regex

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

_PYTHON_VERSION = lazy_regex(r"(?<=\Apython)[\d.]+\Z")
_PACKAGE_VERSION = lazy_regex(r"(?<=.)[@=<>~!\[].*", re.DOTALL)
"""The version suffix in `codex@latest` or `aider-chat[help]==0.86`, but not an npm scope's leading `@`."""
_INSTALLED_SUFFIX = lazy_regex(r"(\.exe|\.[cm]?js|(?<=/claude)/versions/[^/]+)\Z")
"""What an installer adds to a program's name, as in `claude.exe`, `codex.js` or `claude/versions/2.1.0`."""
_ASSIGNMENT = lazy_regex(r"(\w+)=(.*)", re.DOTALL)


class LaunchedProgram(Struct, frozen=True):
    names: frozenset[str]
    """The name of the program, package or module, and of the program's target if it is a symlink."""
    variables: Mapping[str, str]
    """The environment variables that an `env` launcher sets for the program."""
    command: tuple[str, ...] = ()
    position: int = 0
    """The index in `command` of the program's own first argument."""
    needs_separator: bool = False
    """npm takes every option for itself until `--`, and the command has none."""
    assignments_end: int | None = None
    """The index in `command` after the last `env` launcher's options and assignments."""
    clears_environment: bool = False

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.command[self.position :]

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        return {**({} if self.clears_environment else inherited), **self.variables}

    def with_additions(self, arguments: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        """Return the command with `arguments` added, and with those `variables` that `env` would undo."""
        argv = list(self.command)
        if arguments:
            position = len(argv) if self.needs_separator else self.position
            argv[position:position] = ["--", *arguments] if self.needs_separator else arguments
        undone = [name for name in variables if self.clears_environment or name in self.variables]
        if (end := self.assignments_end) is not None:
            argv[end:end] = [f"{name}={variables[name]}" for name in undone]
        return argv


def launched_program(command: Sequence[str]) -> LaunchedProgram:
    argv, variables = list(command), {}
    assignments_end, clears, is_npm = None, False, False
    while launcher := _launcher_of(argv):
        is_npm = launcher[0] == "npm"
        del argv[: len(launcher)]
        while argv:
            if argv[0].startswith("-"):
                clears |= launcher == ("env",) and argv[0] in ("-", "-i", "--ignore-environment")
                is_npm &= argv[0] != "--"
                del argv[: 2 if argv[0] in _LAUNCHERS[launcher] else 1]
            elif launcher == ("env",) and (assignment := _ASSIGNMENT.fullmatch(argv[0])):
                variables[assignment[1]] = assignment[2]
                del argv[0]
            else:
                break
        if launcher == ("env",):
            assignments_end = len(command) - len(argv)
    if not argv:
        return LaunchedProgram(frozenset(), variables, tuple(command), len(command))
    names = {_program_name(argv[0])}
    if path := shutil.which(argv[0]):
        names.add(os.path.basename(_INSTALLED_SUFFIX.sub("", os.path.realpath(path))))
    position = len(command) - len(argv) + 1
    if is_npm and "--" in argv:
        position, is_npm = position + argv.index("--"), False
    return LaunchedProgram(
        frozenset(names), variables, tuple(command), position, is_npm, assignments_end, clears
    )


def _launcher_of(argv: Sequence[str]) -> tuple[str, ...] | None:
    start = (_PYTHON_VERSION.sub("", _program_name(argv[0])), *argv[1:3]) if argv else ()
    return next((launcher for launcher in _LAUNCHERS if start[: len(launcher)] == launcher), None)


def _program_name(argument: str) -> str:
    return _PACKAGE_VERSION.sub("", argument if argument.startswith("@") else os.path.basename(argument))
