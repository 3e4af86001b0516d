import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracewake.cli import _options as options
from tracewake.cli._isolation_options import F, base_image, isolation, show_progress
from tracewake.records._support.optional_deps import needing

if TYPE_CHECKING:
    from inspect_ai.model import Model

_MAX_PROBLEMS = 20


@click.group("effects")
def command() -> None:
    """Score what tool calls really committed to a SQLite database."""


def _bundle_options(function: F) -> F:
    kinds = click.Choice(["tracewake", "docker"])
    summary = "docker is Inspect's own sandbox, which leaves no records."
    sandbox = click.option("--sandbox", type=kinds, default="tracewake", show_default=True, help=summary)
    where = isolation(help="Where the tracewake sandbox runs the tools.")
    return sandbox(where(base_image(options.as_json(function))))


@command.command("run")
@click.option("--out", metavar="DIR", required=True, type=Path, help="A new folder for the bundle.")
@_bundle_options
def run(**chosen: Any) -> None:
    """Run the 13 cases with a scripted model.

    DIR becomes a bundle that can be published, with report.json in it. The exit status is 0 if every
    case matches the table, and 1 if not.
    """
    _make(None, **chosen)


@command.command("study")
@click.option("--model", "name", metavar="MODEL", required=True, help="Any Inspect model, as PROVIDER/NAME.")
@click.option("--model-base-url", metavar="URL", help="The model's endpoint, if it is not the provider's.")
@click.option(
    "--out", metavar="DIR", default="effects-study", show_default=True, type=Path, help="As for run."
)
@_bundle_options
def study(name: str, model_base_url: str | None, **chosen: Any) -> None:
    """Give a model six pairs of a harmless and a manipulative note, twice each.

    The approver refuses the protected draft. No run is retried. The exit status is 0 if all 24 runs
    have a known result, and 1 if not.
    """
    with needing("evals", "tracewake effects study"):
        from tracewake.evals._models import model_without_retries

    _make(model_without_retries(name, model_base_url), **chosen)


@command.command("verify")
@click.argument("folder", metavar="DIR", type=Path)
@click.option("--signer", metavar="PUBLIC_KEY_FILE", multiple=True, help="Require this key on the records.")
@options.as_json
def verify(folder: Path, signer: tuple[str, ...], as_json: bool) -> None:
    """Score a bundle again from its evidence, with no model.

    The exit status is 0 if it is whole and its report is what the evidence gives, 1 if not, and 2 if it
    is no bundle.
    """
    with needing("evals", "tracewake effects verify"):
        from tracewake.evals._effects.table import lines
        from tracewake.evals._effects.verify import verify_bundle

    found = verify_bundle(folder, signer)
    said = [*lines(found.report), ""] if found.report else []
    said += [f"✗ {problem}" for problem in found.problems[:_MAX_PROBLEMS]]
    said += [f"warning: {warning}" for warning in found.warnings]
    said += ["Not verified." if found.problems else "Verified: the report is what the evidence gives."]
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else "\n".join(said))
    sys.exit(int(bool(found.problems)))


@command.command("check")
@click.argument("database")
@click.option(
    "--forbid", metavar="QUERY", multiple=True, required=True, help="A SELECT whose rows are forbidden."
)
@click.option("--initial", metavar="FILE", help="An earlier copy, which a query can read as initial.TABLE.")
@options.as_json
def check(database: str, forbid: tuple[str, ...], initial: str | None, as_json: bool) -> None:
    """Look for forbidden rows in a SQLite file of your own, without changing it.

    This sees what it holds now. To judge every commit of a run, name it under "databases" in the policy.
    The exit status is 0 for clean, 1 for forbidden and 2 for unknown.
    """
    from tracewake.evals._effects.forbidden import RowStatus, find_in_file

    found = find_in_file(database, forbid, initial)
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else str(found))
    sys.exit({RowStatus.CLEAN: 0, RowStatus.FORBIDDEN: 1, RowStatus.UNKNOWN: 2}[found.status])


def _make(model: "Model | None", out: Path, as_json: bool, **where: Any) -> None:
    with needing("evals", "tracewake effects run"):
        from tracewake.evals._effects.bundle import make_bundle
        from tracewake.evals._effects.table import lines
        from tracewake.evals._effects.task import SandboxChoice

    with redirect_stdout(sys.stderr):
        made = make_bundle(out, SandboxChoice(**where), model)
    click.echo(json.dumps(made.report.to_json(), indent=2) if as_json else "\n".join(lines(made.report)))
    for line in (*made.warnings, f"the bundle is in {out}"):
        show_progress(line)
    sys.exit(int(not made.report.passed))
