import sys

import click

from tracewake.records._support.text import printable


@click.command("key")
@click.option(
    "--pin", metavar="PUBLIC_KEY_FILE", help="Trust this signer from now on; - reads standard input."
)
@click.option("--unpin", metavar="FINGERPRINT", help="Stop trusting a signer. The first digits will do.")
@click.option("--list", "listing", is_flag=True, help="List the fingerprints of the pinned signers.")
@click.option("--daemon", metavar="SOCKET", help="Print the key of this daemon instead.")
def command(pin: str | None, unpin: str | None, listing: bool, daemon: str | None) -> None:
    """Print the public key that signs your records, or pin signers.

    Once any key is pinned, `tracewake verify` accepts only pinned signers. To pin your own:

    tracewake key | tracewake key --pin -
    """
    from tracewake.records._chain import keys
    from tracewake.records._chain.dsse import fingerprint

    if (pin is not None) + (unpin is not None) + listing + (daemon is not None) > 1:
        raise click.UsageError("give only one of the options")
    if pin is not None:
        if pin == "-":
            key = keys.parse_public_key(sys.stdin.buffer.read(keys.MAX_KEY_BYTES), "the input")
        else:
            key = keys.read_public_key(pin)
        keys.pin(key)
        click.echo(f"pinned {fingerprint(key)}")
    elif unpin is not None:
        click.echo(f"unpinned {keys.unpin(unpin)}")
    elif listing:
        for key in keys.pinned():
            click.echo(fingerprint(key))
    elif daemon is not None:
        from tracewake.tracer._daemon.client import DaemonClient

        click.echo(printable(DaemonClient(daemon).public_key(), keep="\n"), nl=False)
    else:
        click.echo(keys.own_public_pem(), nl=False)
