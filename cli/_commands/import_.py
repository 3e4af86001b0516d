from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracewake.cli import _options as options
from tracewake.records._format.model import DetailLevel

if TYPE_CHECKING:
    from tracewake.policy import Policy


@click.command("import")
@click.argument("source", type=click.Path(path_type=Path))
@click.option("--out", metavar="RECORD", required=True, type=click.Path(path_type=Path), help="A new folder.")
@options.policy_option(
    help="[default: the evidence folder's or the workspace's policy.json, or else the built-in policy]"
)
@click.option(
    "--workspace",
    metavar="DIR",
    help="What relative patterns are under, as the program saw it.  [default: the folder that the log "
    "starts in, or else this one; for EvalArc, /workspace]",
)
@click.option("--cwd", metavar="DIR", help="Where the program started, for a log made without -y.")
@click.option("--home", metavar="DIR", help="What ~ stands for.  [default: HOME in a -v log, or else yours]")
@click.option(
    "--detail",
    type=click.Choice([detail.value for detail in DetailLevel]),
    help="As for run.  [default: io, or all if the policy needs it]",
)
@options.flag("--hash-only", help="Keep only the hashes of screenshots and final files.")
def command(
    source: Path,
    out: Path,
    policy: "Policy | None",
    detail: str | None,
    hash_only: bool,
    **folders: str | None,
) -> None:
    """Seal another tool's log as a record marked imported, or unpack a pack.

    SOURCE is a strace log (for -ff: its folder, its prefix or one of its files), an EvalArc evidence
    folder, a computer-use log or a pack. The best log is that of

        strace -f -yy -ttt -s 256 -o LOG COMMAND

    What a log does not show makes the evidence invalid. `tracewake review RECORD` gives the verdict.
    A computer-use log shows no system call, so its record is never accepted.
    """
    from tracewake.exchange._import.options import ImportOptions
    from tracewake.exchange._import.sources import import_source

    level = DetailLevel(detail) if detail else None
    import_source(source, out, ImportOptions(policy=policy, detail=level, hash_only=hash_only, **folders))
    click.echo(click.format_filename(out))
