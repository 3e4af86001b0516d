import click


@click.command("watch")
@click.argument("run", required=False)
@click.option("--daemon", metavar="SOCKET", help="RUN is a run of this daemon.")
def command(run: str | None, daemon: str | None) -> None:
    """Follow a running command, and pause, advance, continue or kill it.

    RUN is a run's id or its record, and by default the newest run. Closing the viewer leaves it running.
    """
    from tracewake.tui._launch import watch

    if daemon is None:
        message = watch(run)
    else:
        from tracewake.tracer._daemon.client import DaemonClient

        with DaemonClient(daemon).watching(run or "latest") as copy:
            message = watch(str(copy)) and f"the run has not ended; its id is {copy.name}"
    if message:
        click.echo(f"tracewake: {message}", err=True)
