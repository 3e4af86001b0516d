"""Shell completion. It is chosen by each argument's name in --help, so a new command needs no entry."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from glob import escape, glob

import click
from click.shell_completion import CompletionItem

from tracewake.records._support.data_dir import home

_MAX_RUNS = 30
_FILES = ("FILE", "PATH", "SOCKET", "PUBLIC_KEY_FILE", "DIR", "RECORD")


def _runs(start: str) -> list[str]:
    found: list[str] = []
    with suppress(OSError):
        found = sorted((name for name in os.listdir(home() / "runs") if name.startswith(start)), reverse=True)
    return ["latest", *found[:_MAX_RUNS]]


def _controls(start: str) -> list[str]:
    from tracewake.controls._catalog import CONTROLS

    return list(CONTROLS)


_NAMES: dict[str, tuple[Callable[[str], list[str]], bool]] = {
    **dict.fromkeys(("RECORD", "RECORD_OR_FOLDER", "OTHER", "RUN"), (_runs, True)),
    "CONTROL | FILE": (_controls, True),
    "NAME": (_controls, False),
}
"""For each argument name: a function that lists its values, and whether it also takes a path."""


def add_completions(command: click.Command) -> None:
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        add_completions(inner)
    for parameter in command.params:
        label = (parameter.metavar or parameter.human_readable_name).strip("[].")
        is_argument = isinstance(parameter, click.Argument) and not isinstance(parameter.type, click.Choice)
        if is_argument and label in _NAMES:
            parameter.shell_complete = partial(_complete, *_NAMES[label])  # type: ignore[method-assign]
        elif is_argument or label in _FILES:
            parameter.shell_complete = partial(_complete, lambda _: (), True)  # type: ignore[method-assign]


def _complete(
    names: Callable[[str], Iterable[str]], takes_path: bool, ctx: click.Context, incomplete: str
) -> "list[CompletionItem]":
    found = [name for name in names(incomplete) if name.startswith(incomplete)]
    if takes_path and not found:
        return [CompletionItem(incomplete, type="file")]
    # A shell completes either our words or its own file names, so to offer both we list the files here.
    paths = sorted(glob(escape(incomplete) + "*")) if takes_path else []
    return [CompletionItem(word) for word in dict.fromkeys([*found, *paths]) if word.isprintable()]
