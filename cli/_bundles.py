"""What the commands that make and verify bundles share."""

import json
from collections import Counter
from collections.abc import Iterator

import click

from tracewake.cli._report import check_heading
from tracewake.exchange._export.bundle.result import BundleCheck
from tracewake.exchange._export.source import LayerStatus
from tracewake.exchange._export.study import FolderKind
from tracewake.records._chain.describe import signed_by
from tracewake.records._support.text import plural, printable


def kinds() -> list[FolderKind]:
    """The kinds of folder that hold more than records, and get their own pages in a bundle."""
    from tracewake.evals._cohort.bundle import COHORT

    return [COHORT]


def counted(tally: Counter[LayerStatus]) -> str:
    counts = ", ".join(f"{tally[status]:,} {status}" for status in LayerStatus if tally[status])
    return f"{plural(tally.total(), 'case')}: {counts}"


def report_bundle(found: BundleCheck, as_json: bool) -> int:
    """Print the result of verifying a bundle, and return the exit status."""
    click.echo(json.dumps(found.to_json(), indent=2) if as_json else "\n".join(_lines(found)))
    for warning in found.warnings:
        click.echo(f"tracewake: warning: {printable(warning)}", err=True)
    return 0 if found.ok else 1


def _lines(found: BundleCheck) -> Iterator[str]:
    yield from check_heading(found.summary, found.problems, ok=found.ok)
    if not found.ok:
        return
    yield f"  Verdicts  {counted(found.tally)}; computed anew, with every page"
    if found.label:
        yield f"  Label     {printable(found.label)}"
    yield f"  Bundle    {signed_by(found.exporter, found.trust[found.exporter])}"
    yield from (f"  Evidence  {signed_by(key, found.trust[key])}" for key in found.sealers)
