import json

import click
import msgspec

from tracewake.cli._isolation_options import daemon_socket
from tracewake.cli._options import as_json
from tracewake.records._support.text import printable


@click.command("runs")
@daemon_socket
@as_json
def command(daemon: str, as_json: bool) -> None:
    """List your runs on a daemon, the newest first. A reviewer sees everyone's."""
    from tracewake.tracer._daemon.client import DaemonClient

    runs = list(DaemonClient(daemon).runs())
    if as_json:
        click.echo(json.dumps([msgspec.structs.asdict(run) for run in runs], indent=2))
        return
    click.echo(f"{'RUN':<26}{'UID':<8}{'STATE':<10}{'ISOLATION':<11}COMMAND")
    for run in runs:
        row = f"{run.run_id:<26}{run.uid:<8}{run.state:<10}{run.isolation:<11}{run.title:.60}"
        click.echo(printable(row))
