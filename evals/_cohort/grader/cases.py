"""Parses the grader's requests and expected answers, and selects the candidate's files to run."""

from dataclasses import dataclass
from typing import Any

import msgspec

from tracewake.evals._cohort.plan import CohortError, PlannedGrader
from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.policy._parsing.config_file import ConfigValue, naming
from tracewake.records import Record
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._support.text import relative

MAX_CASES = 1000


@dataclass(frozen=True)
class GraderCase:
    name: str
    requests: tuple[str, ...]
    expected: tuple[dict[str, Any], ...]

    def driver_input(self, grader: PlannedGrader) -> bytes:
        """Returns the driver's standard input for this case. It leaves out the expected answers."""
        case = {"command": grader.command, "requests": self.requests, "seconds": grader.reply_seconds}
        return msgspec.json.encode(case)


def parse_cases(source: bytes, grader: PlannedGrader) -> tuple[GraderCase, ...]:
    with naming(grader.cases, CohortError):
        document = ConfigValue.of(source, "file of cases")
        document.require_version(1)
        listed = document.fields(("version", "description", "cases"), ("version", "cases"))["cases"]
        cases = tuple(_case(item, grader) for item in listed.items())
        if not 0 < len(cases) <= MAX_CASES:
            raise listed.error(f"must hold from 1 to {MAX_CASES:,} cases")
        return cases


def _case(value: ConfigValue, grader: PlannedGrader) -> GraderCase:
    fields = value.fields(("name", "exchanges"), ("name", "exchanges"))
    checked = [field for check in grader.checks.values() for field in check.fields]
    encoder = msgspec.json.Encoder(decimal_format="number")
    requests, expected = [], []
    for item in fields["exchanges"].items():
        exchange = item.fields(("request", "expected"), ("request", "expected"))
        requests.append(encoder.encode(exchange["request"].value).decode())
        for field, answer in exchange["expected"].entries().items():
            if field not in checked:
                raise answer.error("is in none of the grader's checks, so it would count for nothing")
        expected.append(exchange["expected"].value)
    if not requests:
        raise fields["exchanges"].error("is empty")
    for name, check in grader.checks.items():
        if check.fields and not any(field in answer for answer in expected for field in check.fields):
            raise value.error(f'expects no field of the check "{name}", which then could not fail')
    return GraderCase(fields["name"].text(), tuple(requests), tuple(expected))


def program_files(record: Record, grader: PlannedGrader, *, at_start: bool = False) -> dict[bytes, FileState]:
    """Returns the program's files by workspace-relative name. Skips symlinks, which could point anywhere."""
    patterns = PathPatterns(grader.files, PatternRoots(record.header.workspace, record.header.home))
    inventory = record.first_inventory if at_start else record.last_inventory
    matching = (file for file in inventory if file.kind is FileKind.FILE and patterns.match(file.path))
    found = {relative(file.path, record.workspace): file for file in matching}
    return {name: file for name, file in found.items() if not {b"", b".."} & set(name.split(b"/"))}
