from pathlib import Path

import click


@click.command("import")
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--out", metavar="RECORD", required=True, type=click.Path(path_type=Path), help="A new folder.")
@click.option("--hash-only", is_flag=True, help="Keep only the hashes of screenshots, and no thumbnails.")
def command(source: Path, out: Path, hash_only: bool) -> None:
    """Seal a computer-use log as a record marked imported, or unpack a pack.

    Tracewake did not observe what a log tells, so such a record is never accepted.
    """
    from tracewake.flight._import import import_record

    import_record(source, out, hash_only=hash_only)
    click.echo(click.format_filename(out))
