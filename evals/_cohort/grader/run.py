"""Runs the candidate's program against the cases, in a sandbox and a record of its own."""

import os
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from tracewake.controls._runner import interpreter
from tracewake.evals._cohort.grader import driver
from tracewake.evals._cohort.grader.cases import Case, program_files
from tracewake.evals._cohort.plan import CohortError, Grader
from tracewake.policy._document import builtin_policy
from tracewake.records import Record
from tracewake.records._text import printable
from tracewake.tracer import Run, RunOptions

_SPARE_SECONDS = 120
"""For the driver itself, on a machine that may be busy."""


def grade(
    record: Record, grader: Grader, cases: tuple[Case, ...], like: RunOptions, stop: threading.Event
) -> None:
    """`like` gives the record's place, and the image and mounts that the candidate wrote its program for."""
    python, toolchains = interpreter(like.isolation)
    command = [python, "-I", "-S", "-c", Path(driver.__file__).read_text("utf-8")]
    waits = [len(case.requests) * grader.reply_seconds + _SPARE_SECONDS for case in cases]
    with tempfile.TemporaryDirectory(prefix="tracewake-grader-") as workspace:
        for name, file in program_files(record, grader).items():
            if not isinstance(content := record.content(file), bytes):
                raise CohortError(f"the record lacks {printable(name)}: {content.explanation}")
            path = Path(workspace, os.fsdecode(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if file.mode & 0o100 else 0o644)
        options = replace(
            like,
            workspace=workspace,
            policy=builtin_policy(os.fspath(mount) for mount in like.mounts),
            toolchains=(*like.toolchains, *toolchains),
            timeout=sum(waits),
        )
        with Run(options) as run:
            for case, seconds in zip(cases, waits, strict=True):
                if stop.is_set():
                    raise CohortError("grading was interrupted")
                run.exec(command, input=case.order(grader), timeout=seconds)
