from pathlib import Path

import click

from tracewake.cli._isolation_options import daemon_socket
from tracewake.records._support.text import printable


@click.command("fetch")
@click.argument("run", default="latest")
@daemon_socket
@click.option(
    "--out", metavar="RECORD", type=click.Path(path_type=Path), help="A new folder.  [default: the run's id]"
)
def command(run: str, daemon: str, out: Path | None) -> None:
    """Copy a run's sealed record from a daemon, and print where it is. This waits for the run's end."""
    from tracewake.tracer._daemon.client import DaemonClient

    client = DaemonClient(daemon)
    run_id = client.run_id(run)
    client.fetch(run_id, out or Path(run_id))
    click.echo(printable(str(out or run_id)))
