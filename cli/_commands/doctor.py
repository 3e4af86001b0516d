import json
import os
import sys
from dataclasses import asdict

import click

from tracewake.cli._isolation_options import DEFAULT_SOCKET, base_image, show_progress
from tracewake.cli._options import as_json
from tracewake.records._support.text import printable


@click.command("doctor")
@base_image
@click.option(
    "--daemon", metavar="SOCKET", help=f"Try this daemon too.  [default: {DEFAULT_SOCKET}, if it exists]"
)
@as_json
def command(base_image: str | None, daemon: str | None, as_json: bool) -> None:
    """Make a trial run in each mode, and say how to cure those that fail.

    The exit status is 0 if at least one mode works, and 1 if none does.
    """
    from tracewake.tracer import RunOptions
    from tracewake.tracer._api.doctor import examine, speed_advice

    daemon = daemon or (DEFAULT_SOCKET if os.path.exists(DEFAULT_SOCKET) else None)
    findings = []
    for finding in examine(RunOptions(base_image=base_image, daemon=daemon, progress=show_progress)):
        findings.append(finding)
        if not as_json:
            mark = "✗" if finding.problem else "✓"
            click.echo(f"{mark} {finding.mode:<11}{printable(finding.problem or 'works')}")
            for cure in finding.cures:
                click.echo(f"{'':<13}→ {cure}")
    if advice := speed_advice():
        click.echo(f"{advice}.", err=True)
    if as_json:
        modes = [asdict(finding) | {"works": not finding.problem} for finding in findings]
        click.echo(json.dumps({"version": 1, "modes": modes}, indent=2))
    sys.exit(all(finding.problem for finding in findings))
