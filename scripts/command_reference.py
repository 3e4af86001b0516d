"""Writes docs/reference/commands.md from the `--help` of every command."""

from collections.abc import Iterator
from pathlib import Path

import click

from tracewake.cli._main import _tracewake

INTRODUCTION = """# Commands

This page shows the `--help` of every command. `make docs` generates it, so do not edit it by hand.
"""
WIDTH = 100


def contexts(command: click.Command, name: str, parent: click.Context | None) -> Iterator[click.Context]:
    """Yield the command's context, then those of its subcommands. A fixed width keeps the page stable."""
    context = click.Context(command, parent, name, terminal_width=WIDTH, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for child_name in sorted(command.list_commands(context)):
            if (child := command.get_command(context, child_name)) and not child.hidden:
                yield from contexts(child, child_name, context)


def page() -> str:
    sections = (
        f"## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
        for context in contexts(_tracewake, "tracewake", None)
    )
    return "\n".join((INTRODUCTION, *sections))


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference/commands.md").write_text(page(), encoding="utf-8")
