"""Runs the candidate's program against the cases, in a sandbox and a record of its own."""

import os
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from tracewake.controls._runner import interpreter
from tracewake.evals._cohort.files import digest
from tracewake.evals._cohort.grader import driver
from tracewake.evals._cohort.grader.cases import GraderCase, program_files
from tracewake.evals._cohort.plan import CohortError, PlannedGrader
from tracewake.policy._config.loader import builtin_policy
from tracewake.records import Record
from tracewake.records._format.model import ContentStatus, FileState
from tracewake.records._support.text import printable, relative
from tracewake.tracer import Run, RunOptions

_SPARE_SECONDS = 120
"""Added to each case's timeout for the driver itself, since the machine may be busy."""


def grade(
    record: Record,
    grader: PlannedGrader,
    cases: tuple[GraderCase, ...],
    base_options: RunOptions,
    stop: threading.Event,
) -> None:
    """Runs each case as one step. `base_options` gives the record's path and the attempt's image and mounts.

    Its `export` directory holds the attempt's final workspace, for files that the record has redacted.
    """
    python, toolchains = interpreter(base_options.isolation)
    command = [python, "-I", "-S", "-c", Path(driver.__file__).read_text("utf-8")]
    waits = [len(case.requests) * grader.reply_seconds + _SPARE_SECONDS for case in cases]
    with tempfile.TemporaryDirectory(prefix="tracewake-grader-") as workspace:
        for name, file in program_files(record, grader).items():
            content = _final_content(record, file, Path(base_options.export or "", os.fsdecode(name)))
            path = Path(workspace, os.fsdecode(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if file.mode & 0o100 else 0o644)
        options = replace(
            base_options,
            workspace=workspace,
            workspace_mode="copy",  # The outcome compares the digests of all its files with the attempt's.
            export=None,
            policy=builtin_policy(os.fspath(mount) for mount in base_options.mounts),
            toolchains=(*base_options.toolchains, *toolchains),
            timeout=sum(waits),
        )
        with Run(options) as run:
            for case, seconds in zip(cases, waits, strict=True):
                if stop.is_set():
                    raise CohortError("grading was interrupted")
                run.exec(command, input=case.driver_input(grader), timeout=seconds)


def _final_content(record: Record, file: FileState, exported: Path) -> bytes:
    content = record.content(file)
    if file.keeping is ContentStatus.SECRET and exported.is_file() and exported.stat().st_size == file.size:
        content = exported.read_bytes()
    if not isinstance(content, bytes) or digest(content) != file.digest:
        why = (content if isinstance(content, ContentStatus) else file.keeping).explanation
        raise CohortError(f"the record lacks {printable(relative(file.path, record.workspace))}: {why}")
    return content
