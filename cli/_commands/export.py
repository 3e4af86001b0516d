from pathlib import Path

import click

from tracewake.cli import _options as options
from tracewake.records import Record


@click.command("export")
@options.record
@click.option(
    "--format",
    "form",
    type=click.Choice(["pack", "folder"]),
    default="pack",
    show_default=True,
    help="A pack is one file, which every command opens.",
)
@click.option("--out", metavar="PATH", required=True, type=click.Path(path_type=Path), help="A new path.")
@click.option(
    "--without-attachments", is_flag=True, help="Leave out file contents and thumbnails. It still verifies."
)
def command(record: Record, form: str, out: Path, without_attachments: bool) -> None:
    """Copy a record for sharing, with its seal as it is."""
    from tracewake.records._pack import export

    export(record, out, packed=form == "pack", attachments=not without_attachments)
    click.echo(click.format_filename(out))
