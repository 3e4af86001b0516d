"""Options that say where a run takes place, and which daemon a command speaks to."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tracewake.records._record.run_control import ControlRequest
from tracewake.records._support.text import printable

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_SOCKET = "/run/tracewake/daemon.sock"

base_image = click.option(
    "--base-image",
    metavar="IMAGE",
    help="For docker: the image to run in, as NAME or NAME@DIGEST.  "
    "[default: $TRACEWAKE_BASE_IMAGE, or else python:3.12-slim-bookworm]",
)
daemon_socket = click.option(
    "--daemon", metavar="SOCKET", default=DEFAULT_SOCKET, show_default=True, help="The daemon to ask."
)
_daemon = click.option(
    "--daemon", metavar="SOCKET", help="Have this daemon make the run and seal the record."
)


def sandbox_options(command: F, modes: tuple[str, ...] = ("namespace", "docker")) -> F:
    """Add --isolation, --base-image and --daemon. Their parameters are named as in `RunOptions`."""
    isolation = click.option(
        "--isolation",
        type=click.Choice(modes),
        default="namespace",
        show_default=True,
        help="Where the command runs.",
    )
    return isolation(base_image(_daemon(command)))


def sandbox_or_host_options(command: F) -> F:
    """Like `sandbox_options`, but --isolation also accepts host."""
    return sandbox_options(command, ("namespace", "docker", "host"))


def show_progress(line: str) -> None:
    click.echo(f"tracewake: {printable(line)}", err=True)


def control_command(name: str, request: ControlRequest, summary: str) -> click.Command:
    @click.command(name, help=f"{summary} RUN is an id from `tracewake runs`, or latest.")
    @click.argument("run")
    @daemon_socket
    def command(run: str, daemon: str) -> None:
        from tracewake.tracer._daemon.client import DaemonClient

        DaemonClient(daemon).send_control(run, request)

    return command
