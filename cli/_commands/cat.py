import os
import sys

import click

from tracewake.cli import _options as options
from tracewake.records import Record


@click.command("cat")
@options.record
@click.argument("path")
@click.option(
    "--at",
    "seq",
    metavar="SEQ",
    type=click.IntRange(min=0),
    help="Just before this event.  [default: at the end of the run]",
)
def command(record: Record, path: str, seq: int | None) -> None:
    """Print a file as it was at some moment of a run, even if it is gone by the end.

    PATH is relative to the workspace, or absolute as the command saw it.
    """
    from tracewake.records._files.contents import content_at

    options.require_unaltered(record)
    content, caveat = content_at(record, os.fsencode(path), seq)
    if caveat:
        click.echo(f"tracewake: {caveat}", err=True)
    if sys.stdout.isatty():
        from tracewake.records._support.text import printable

        click.echo(printable(content, keep="\n\t"), nl=not content.endswith(b"\n"))
    else:
        sys.stdout.buffer.write(content)
