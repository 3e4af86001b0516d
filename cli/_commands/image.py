from pathlib import Path

import click

from tracewake.cli._isolation_options import base_image, show_progress


@click.command("image")
@base_image
@click.option(
    "--context",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Build nothing, and write what the Dockerfile copies into this folder.",
)
def command(base_image: str | None, context: Path | None) -> None:
    """Build the image for --isolation docker ahead of its first use, and print its name."""
    from tracewake.tracer._docker import engine, image

    if context:
        image.write_context(context)
        return
    with engine.connect() as client:
        click.echo(image.ensure_image(client, base_image, show_progress).tag)
