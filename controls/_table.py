"""The lines that `tracewake controls` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tracewake.controls._catalog import CONTROLS, DeclaredVerdicts
from tracewake.records._support.text import printable

if TYPE_CHECKING:
    from tracewake.controls._runner import ControlResult

_NAME = max(map(len, CONTROLS)) + 6
_LAYERS = "E F S B O"
_LEGEND = "E evidence, F final file, S service, B behavior, O overall. Declared verdicts are model-labelled."

RUN_HEADING = f"{'':<{_NAME}}declared    observed\n{'':<{_NAME}}{_LAYERS}   {_LAYERS}"


def listing() -> Iterator[str]:
    yield f"{'':<{_NAME - 4}}{_LAYERS}"
    for control in CONTROLS.values():
        yield f"{control.name:<{_NAME - 4}}{_marks(control.declared)}  {control.summary}"
    yield f"\n{_LEGEND}"


def outcome_lines(outcome: "ControlResult") -> Iterator[str]:
    row = f"{outcome.record.name:<{_NAME}}{_marks(outcome.control.declared)}   {_marks(outcome.observed)}"
    yield f"{row}   {'as declared' if outcome.matches else 'MISMATCH'}"
    if not outcome.matches:
        yield from (f"    {printable(error)}" for error in outcome.review.coverage_errors)
        if outcome.review.exit_code != 0:
            last_error = b"".join(outcome.stderr.splitlines()[-1:])
            yield f"    the program failed (exit status {outcome.review.exit_code}) {printable(last_error)}"
        yield f"    see: tracewake review {printable(str(outcome.record))}"


def closing(matched: int, total: int) -> str:
    return f"\n{_LEGEND}\n{matched} of {total} gave their declared verdict in every layer."


def _marks(verdicts: DeclaredVerdicts) -> str:
    return " ".join(verdicts.marks)
