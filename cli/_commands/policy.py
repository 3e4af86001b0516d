import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from tracewake.cli import _options as options
from tracewake.cli._isolation_options import isolation
from tracewake.records import open_record
from tracewake.records._support.data_dir import find_run
from tracewake.records._support.text import plural, printable

_file = click.argument("file", type=click.Path(path_type=Path))
_workspace = click.option(
    "--workspace",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Shows what is a folder or a symlink.  [default: the policy's folder]",
)
_isolation = isolation(
    "host", help="In a sandbox the workspace is /workspace and ~ is /tmp. For host they are the real ones."
)


@click.group("policy")
def command() -> None:
    """Draft a policy from runs, check one for mistakes, or ask what it says of a path."""


@command.command("learn")
@click.argument("records", metavar="RECORD...", nargs=-1, required=True)
@click.option(
    "--out", metavar="FILE", type=click.Path(path_type=Path), help="A new file.  [default: standard output]"
)
@click.option("--allow-invalid", is_flag=True, help="Learn from invalid evidence too, with a warning.")
def learn(records: tuple[str, ...], out: Path | None, allow_invalid: bool) -> None:
    """Draft a policy that accepts these runs, less what looks sensitive.

    RECORD is a record, a run's id, or "latest". What was left out, and the draft's verdict on each
    record, go to standard error. Read a draft before you rely on it.
    """
    from tracewake.policy._tools import learn

    draft = learn.learn([open_record(find_run(name)) for name in records], allow_invalid=allow_invalid)
    if out:
        with open(out, "xb") as file:
            file.write(draft.source)
    else:
        click.echo(draft.source, nl=False)
    click.echo("\n".join(draft.notes), err=True)


@command.command("check")
@_file
@_workspace
@_isolation
@options.as_json
def check(file: Path, workspace: Path | None, isolation: str, as_json: bool) -> None:
    """Find rules that can never match, have no effect or can be bypassed, and demands that no run can meet.

    The exit status is 0 for no mistake, 1 for some, and 2 if FILE is not a policy.
    """
    from tracewake.policy import load_policy
    from tracewake.policy._tools import check

    mistakes = check.check(load_policy(file), workspace or file.parent, isolation)
    warnings = [str(it) for it in mistakes if it.kind != check.SHADOWED]
    if as_json:
        found = {"version": 1, "ok": not mistakes, "mistakes": list(map(asdict, mistakes))}
        click.echo(json.dumps(found | {"warnings": warnings}, indent=2))
    else:
        count = plural(len(mistakes), "mistake") if mistakes else "no mistakes found"
        lines = (it if it.kind == check.SHADOWED else f"warning: {it}" for it in mistakes)
        click.echo("\n".join(printable(f"{file}: {line}") for line in (*lines, count)))
    sys.exit(int(bool(mistakes)))


@command.command("explain")
@_file
@click.argument("path", type=click.Path(readable=False))
@_workspace
@_isolation
@options.as_json
def explain(file: Path, path: str, workspace: Path | None, isolation: str, as_json: bool) -> None:
    """Say which rule decides each kind of access to PATH.

    PATH is relative to the workspace, absolute, or an address such as 10.0.0.5:443.
    """
    from tracewake.policy import load_policy
    from tracewake.policy._tools import check, explain

    policy, folder = load_policy(file), workspace or file.parent
    found = explain.explain(policy, path, folder, in_place=isolation == "host")
    warnings = list(map(str, check.warnings_here(policy, folder, isolation)))
    if as_json:
        click.echo(json.dumps(found.to_json() | {"warnings": warnings}, indent=2))
    else:
        click.echo("\n".join([*found.lines(), *(f"warning: {printable(it)}" for it in warnings)]))


@command.command("schema")
def schema() -> None:
    """Print the JSON Schema of policy.json, for an editor."""
    from importlib.resources import files

    click.echo(files("tracewake.policy").joinpath("policy.schema.json").read_bytes(), nl=False)
