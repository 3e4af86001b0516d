"""Options that say where a run takes place, and which daemon a command speaks to."""

from collections.abc import Callable
from functools import partial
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
_daemon_option = partial(click.option, "--daemon", metavar="SOCKET")
daemon_socket = _daemon_option(default=DEFAULT_SOCKET, show_default=True, help="The daemon to ask.")
run_on_daemon = _daemon_option(help="Have this daemon make the run and seal the record.")


def isolation(*other_modes: str, help: str = "Where the command runs.") -> Callable[[F], F]:
    modes = click.Choice(["namespace", "docker", *other_modes])
    return click.option("--isolation", type=modes, default="namespace", show_default=True, help=help)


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
