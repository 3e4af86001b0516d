import json
import os
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tracewake.cli._isolation_options import DEFAULT_SOCKET, base_image, show_progress
from tracewake.cli._options import as_json
from tracewake.records._support.text import printable

if TYPE_CHECKING:
    from tracewake.tracer._api.doctor import ModeDiagnosis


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
    from tracewake.tracer._api.doctor import examine, examine_c_modules

    daemon = daemon or (DEFAULT_SOCKET if os.path.exists(DEFAULT_SOCKET) else None)
    findings = []
    for finding in examine(RunOptions(base_image=base_image, daemon=daemon, progress=show_progress)):
        findings.append(finding)
        if not as_json:
            _show(finding, "✗")
    c_modules = examine_c_modules()
    if as_json:
        modes = [asdict(finding) | {"works": not finding.problem} for finding in findings]
        speed = {"works": not c_modules.problem, "problem": c_modules.problem, "cures": c_modules.cures}
        click.echo(json.dumps({"version": 1, "modes": modes, "c_modules": speed}, indent=2))
    elif c_modules.problem and sys.platform == "linux":
        _show(c_modules, "!")
    sys.exit(all(finding.problem for finding in findings))


def _show(finding: "ModeDiagnosis", problem_mark: str) -> None:
    mark = problem_mark if finding.problem else "✓"
    click.echo(f"{mark} {finding.mode:<11}{printable(finding.problem or 'works')}")
    for cure in finding.cures:
        click.echo(f"{'':<13}→ {cure}")
