import click


@click.command("watch")
@click.argument("run", required=False)
def command(run: str | None) -> None:
    """Follow a running command, and pause, advance, continue or kill it.

    RUN is a run's id or its record, and by default the newest run. Closing the viewer leaves it running.
    """
    from tracewake.tui._launch import watch

    if parting := watch(run):
        click.echo(f"tracewake: {parting}", err=True)
