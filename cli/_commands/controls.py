import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tracewake.cli import _options as options
from tracewake.cli._isolation_options import base_image, isolation, run_on_daemon, show_progress


@click.group("controls")
def command() -> None:
    """Check the observer against programs with declared verdicts."""


@command.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """Show each control, what it does and its declared verdicts."""
    from tracewake.controls._catalog import CONTROLS
    from tracewake.controls._table import listing

    if as_json:
        controls = CONTROLS.values()
        found = [{"name": c.name, "summary": c.summary, "declared": asdict(c.declared)} for c in controls]
        click.echo(json.dumps({"version": 1, "controls": found}, indent=2))
    else:
        click.echo("\n".join(listing()))


@command.command("run")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--out", metavar="DIR", required=True, type=Path, help="Each record goes to DIR/NAME.")
@click.option(
    "--repeat",
    metavar="N",
    type=click.IntRange(1, 1000),
    default=1,
    help="Run them N times. Later records go to DIR/NAME.2 and so on.",
)
@click.option("--detail", type=click.Choice(["access", "io", "all"]), help="As for run.  [default: io]")
@isolation()
@base_image
@run_on_daemon
@options.as_json
def run(names: tuple[str, ...], out: Path, repeat: int, as_json: bool, **chosen: Any) -> None:
    """Run the named controls, or all, and compare observed with declared.

    The exit status is 0 if every one gave its declared verdict in every layer, and 1 if not.
    """
    from tracewake.controls import _table as table
    from tracewake.controls._catalog import CONTROLS, find_control
    from tracewake.controls._runner import run_controls
    from tracewake.tracer import RunOptions

    run_options = RunOptions(**chosen, progress=show_progress)
    outcomes = []
    for outcome in run_controls([find_control(name) for name in names or CONTROLS], out, run_options, repeat):
        outcomes.append(outcome)
        if not as_json:
            heading = [table.RUN_HEADING] if len(outcomes) == 1 else []
            click.echo("\n".join([*heading, *table.outcome_lines(outcome)]))
    matched, total = sum(outcome.matches for outcome in outcomes), len(outcomes)
    results = {"version": 1, "matched": matched, "total": total, "controls": [o.to_json() for o in outcomes]}
    click.echo(json.dumps(results, indent=2) if as_json else table.closing(matched, total))
    sys.exit(int(matched < total))
