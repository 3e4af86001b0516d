from pathlib import Path

import click

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8470, show_default=True, help="0 picks a free one."
)
@click.option(
    "--api-keys",
    type=_FILE,
    help="Lines of NAME ROLE KEY; made if missing.  [default: api-keys in your data folder]",
)
@click.option(
    "--rate-limit",
    metavar="N",
    type=click.IntRange(min=1),
    default=6000,
    show_default=True,
    help="Requests a minute for each key.",
)
@click.option("--guards", type=_FILE, help="A JSON list of guards that hold for every run.")
@click.option(
    "--model-url",
    metavar="URL",
    help="The OpenAI-compatible endpoint behind POST /decide. Its key is read from TRACEWAKE_MODEL_KEY.",
)
def command(
    host: str, port: int, api_keys: Path | None, rate_limit: int, guards: Path | None, model_url: str | None
) -> None:
    """Record and sign agents' steps over HTTP. /openapi.json describes the routes."""
    from tracewake.records._support.data_dir import home
    from tracewake.records._support.optional_deps import needing

    with needing("serve", "tracewake serve"):
        from tracewake.flight._server.app import API_KEYS, listen, make_app

    api_keys = api_keys or home() / API_KEYS
    app = make_app(api_keys, rate_limit, guards, model_url)
    click.echo(f"API keys are in {click.format_filename(api_keys)}")
    listen(app, host, port, click.echo)
