import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tracewake.cli import _options as options
from tracewake.records._storage.stray_files import stray_warnings
from tracewake.records._support.data_dir import find_run
from tracewake.records._support.text import plural, printable

if TYPE_CHECKING:
    from tracewake.policy import Verification


@click.command("verify")
@click.argument("record")
@options.signers
@click.option("--file", "files", metavar="FILE", multiple=True, help="Prove a detached file or a screenshot.")
@options.as_json
def command(record: str, signers: tuple[str, ...], files: tuple[str, ...], as_json: bool) -> None:
    """Check a record's seal, and compute its verdict anew.

    RECORD is a record's folder or pack, a run's id, "latest", or a bundle from `export --format html`,
    whose pages are computed anew too. The exit status is 0 if it is intact, 1 if it is altered,
    unfinished or signed by another key, and 2 if it is unreadable.

    The folders of a cohort and of effects are checked by `cohort verify` and `effects verify`.
    """
    from tracewake.exchange._export.bundle.check import check_bundle, is_bundle
    from tracewake.policy import verify

    if is_bundle(path := find_run(record)):
        from tracewake.cli._bundles import kinds, report_bundle

        if files:
            raise click.UsageError("--file goes with a record; unzip the bundle and name one in evidence/")
        sys.exit(report_bundle(check_bundle(path, kinds(), signers), as_json))
    found = verify(path, signers=signers, files=files)
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else "\n".join(_lines(found)))
    for warning in found.signer_warnings:
        advice = "pass --signer FILE, or pin it once with: tracewake key --pin FILE"
        click.echo(f"tracewake: warning: {warning}; {advice}", err=True)
    for warning in stray_warnings(found.seal.strays):
        click.echo(f"tracewake: warning: {warning}", err=True)
    sys.exit(0 if found.ok else 1)


def _lines(found: "Verification") -> Iterator[str]:
    from tracewake.cli._report import check_heading, style
    from tracewake.policy._judging.verdict import Layer, VerdictState
    from tracewake.records._chain.describe import signed_by

    seal = found.seal
    yield from check_heading(found.summary, found.problems, ok=found.status == "intact")
    if found.status != "intact":
        return
    assert seal.signer and found.trust
    detached = f" ({seal.detached:,} detached)" if seal.detached else ""
    counts = f"{seal.entries:,} entries, {plural(seal.signed_events, 'event')}"
    yield f"  Sealed    {counts}, {plural(seal.attachments, 'attachment')}{detached}; outcome {seal.outcome}"
    yield f"  Signer    {signed_by(seal.signer, found.trust).removeprefix('signed by ')}"
    if found.review is None:
        yield f"  Verdict   {printable(found.lacking)}"
    else:
        why = "".join(f": {printable(error)}" for error in found.review.coverage_errors[:1])
        yield f"  Verdict   {found.review.layers[Layer.OVERALL].state}, computed anew{why}"
        for warning in found.review.warnings:
            yield f"  {style('warning:', VerdictState.INVALID)}  {printable(warning)}"
    for file in found.files:
        yield from (f"  Proven    {printable(file.path)} is {printable(place)}" for place in file.places[:10])
