"""Finds the subcommand, and turns every failure into one message and an exit status."""

import os
import pkgutil
import sys
from importlib import import_module
from typing import NoReturn

import click

from tracewake.cli import _commands
from tracewake.records import TracewakeError
from tracewake.records._support.debug import debug_traceback
from tracewake.records._support.text import printable
from tracewake.records._version import __version__

UNUSABLE = 2
"""The exit status for invalid or unreadable evidence, and for a wrong call."""

_SECTIONS = {
    "Start here": "demo doctor teach controls",
    "Trace": "run undo watch policy image",
    "Read a record": "replay review diff events cat",
    "Share and check": "verify key export upload import",
    "Evaluate agents": "rerun triage query study effects cohort serve",
    "Use a daemon": "daemon runs pause resume stop fetch",
}
"""How --help lists the commands. Any that is not named here comes last."""


def _modules() -> dict[str, str]:
    """Each command's module, by name. A module named after a keyword, as `import_` is, drops its `_`."""
    found = pkgutil.iter_modules(_commands.__path__)
    return {module.name.rstrip("_"): f"{_commands.__name__}.{module.name}" for module in found}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (name := _modules().get(cmd_name)) is None:
            return None
        command: click.Command = import_module(name).command
        for child in getattr(command, "commands", {}).values():
            child.short_help = _first_sentence(child)
        if ctx.resilient_parsing:  # A shell is asking for completions.
            from tracewake.cli._completion import add_completions

            add_completions(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rest = {name: _first_sentence(import_module(module).command) for name, module in _modules().items()}
        width = max(map(len, rest))
        for title, names in (*_SECTIONS.items(), ("Other", "")):
            with formatter.section(title):
                formatter.write_dl([(it.ljust(width), rest.pop(it)) for it in names.split() or list(rest)])

    def invoke(self, ctx: click.Context) -> object:
        # click would exit with 1 on a closed pipe or Ctrl-C, and 1 here means that a run was rejected.
        try:
            try:
                return super().invoke(ctx)
            finally:
                if sys.stdout:
                    sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + 13)
        except KeyboardInterrupt:
            _fail("interrupted")
        except TracewakeError as error:
            _fail(str(error))
        except ModuleNotFoundError as missing:
            from tracewake.records._support.optional_deps import advice_on

            if advice := advice_on(missing, f"tracewake {ctx.invoked_subcommand}"):
                _fail(advice)
            raise
        except OSError as error:
            _fail(f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else str(error))


def _first_sentence(command: click.Command) -> str:
    """The whole first sentence of a command's help. By default click cuts it off at the line's end."""
    return command.get_short_help_str(limit=sys.maxsize)


def _fail(message: str) -> NoReturn:
    if error := sys.exception():
        debug_traceback(error)
    click.echo(f"tracewake: {printable(message)}", err=True)
    sys.exit(UNUSABLE)


@click.group("tracewake", cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def _tracewake() -> None:
    """See what a command really did: trace it, judge it against a policy, and replay it.

    Wherever a command takes a RECORD, give its path, its URL, the run's id or "latest".
    """
