"""Seals a trial's record, reports its verdict in the trial's result, and uploads both."""

import asyncio
import json
import logging
import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harbor.trial.trial import Trial

from tracewake.evals._harbor.options import TracingOptions
from tracewake.evals._harbor.trial import current_result
from tracewake.policy import Review
from tracewake.policy._judging.finding import FindingSeverity
from tracewake.records import TracewakeError, open_record
from tracewake.records._record.pack import export
from tracewake.records._record.upload import PACK_SUFFIX, upload_file
from tracewake.records._support.text import printable, size
from tracewake.tracer import RunError
from tracewake.tracer._api.attached_run import AttachedRun
from tracewake.tracer._api.trajectory import add_instructions, add_trajectory

_LAYERS = ("valid", "artifact_accepted", "service_complete", "behavior_accepted", "accepted")
_REWARDS = ("tracewake_valid", "tracewake_accepted", "tracewake_high_findings")
_MAX_TRAJECTORY_BYTES = 256 << 20


class TrialRecord:
    def __init__(self, trial: Trial, options: TracingOptions, logger: logging.Logger) -> None:
        self._trial, self._options, self._logger = trial, options, logger
        # A retry reuses the trial's name, and must not collide with the uploaded record of the first try.
        self.folder: Path = trial.paths.trial_dir.absolute() / "tracewake" / trial.id.hex[:8]
        """Where the record is while the trial runs."""
        self.variables: dict[str, str] = {}
        """The variables that commands were given. Their secrets are redacted from the trajectory."""
        self._pack = self.folder.with_suffix(PACK_SUFFIX)
        self._score: dict[str, Any] = {}

    def seal(self, run: AttachedRun) -> None:
        """A failure here makes the evidence invalid, and leaves the task's reward as it is."""
        review = None
        try:
            try:
                self._add_trajectories(run)
            finally:
                review = run.close()
            # Harbor rewrites each text file of a trial that holds the value of a secret, even one such as
            # "test". That would break the seal of a folder, and spares a pack.
            export(open_record(self.folder), self._pack)
            shutil.rmtree(self.folder)
        except (TracewakeError, OSError) as error:
            self._warn(f"cannot finish the record {self.folder}: {error}")
        path = self._pack if self._pack.exists() else self.folder
        self._score = _score_of(review) | {"tracewake_record": f"{path.parent.name}/{path.name}"}
        if context := current_result(self._trial).agent_result:
            context.metadata = (context.metadata or {}) | self._score

    async def publish(self, event: object) -> None:
        """The hook for the trial's end, when Harbor has written the result and removed its secrets."""
        verified = self._trial.result.verifier_result
        if self._options.rewards and self._score and verified and verified.rewards:
            verified.rewards = verified.rewards | {name: int(self._score[name]) for name in _REWARDS}
            # Dumping the result again would bring the secrets back.
            stored = json.loads(self._trial.paths.result_path.read_bytes())
            stored["verifier_result"]["rewards"] = verified.rewards
            self._trial.paths.result_path.write_text(json.dumps(stored, indent=4))
        if self._options.upload:
            await asyncio.to_thread(self._upload, self._options.upload.rstrip("/"))

    def _upload(self, url: str) -> None:
        """The layout is that of `tracewake upload JOB URL/NAME`, which therefore finishes the work."""
        job, result = self.folder.parents[2], self._trial.paths.result_path.absolute()
        try:
            for file in filter(Path.exists, (self._pack, result)):
                upload_file(file, f"{url}/{job.name}/{file.relative_to(job)}", replace=file == result)
        except (TracewakeError, OSError) as error:
            again = shlex.join(["tracewake", "upload", str(job), f"{url}/{job.name}"])
            self._warn(f"{error}. The record is kept; to try again: {again}")

    def _add_trajectories(self, run: AttachedRun) -> None:
        if not run.is_recording:
            return
        writer, hash_only = run.executor.writer, self._options.hash_only
        for path in self._trajectory_files():
            try:
                add_trajectory(
                    writer, _read_agents_file(path), hash_only=hash_only, environment=self.variables
                )
            except (RunError, OSError) as error:
                self._warn(f"the record lacks the tool calls of {path}: {error}")
        # Findings need to know what the task asked for, and the agent can write its own trajectory.
        task, result = self._trial.task, self._trial.result
        texts = [task.step_instruction(it.step_name) for it in result.step_results or ()] or [
            task.instruction
        ]
        add_instructions(
            writer, texts, result.agent_info.name, hash_only=hash_only, environment=self.variables
        )

    def _trajectory_files(self) -> Iterator[Path]:
        paths, steps = self._trial.paths, self._trial.result.step_results or ()
        folders = [*(paths.step_agent_dir(it.step_name) for it in steps), paths.agent_dir]
        folders = [it for it in folders if os.path.lexists(it / "trajectory.json")]
        # A resumed agent's last trajectory repeats the earlier ones.
        for folder in folders[-1:] if self._trial.config.agent.resume_trajectory else folders:
            yield folder / "trajectory.json"
            yield from sorted(folder.glob("trajectory.cont-*.json"), key=lambda it: (len(it.name), it.name))

    def _warn(self, message: str) -> None:
        self._logger.warning("Tracewake: %s", printable(message))


def _score_of(review: Review | None) -> dict[str, Any]:
    """The same flat keys as in the metadata of an Inspect sample."""
    score: dict[str, Any] = {name: getattr(review, name) if review else False for name in _LAYERS}
    found = [it.severity for it in review.findings] if review else []
    score |= {f"{severity}_findings": found.count(severity) for severity in FindingSeverity}
    return {f"tracewake_{name}": value for name, value in score.items()}


def _read_agents_file(path: Path) -> bytes:
    """The container can write to this folder, so the name may be a FIFO, or a symlink to the signing key."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_TRAJECTORY_BYTES:
            raise RunError(f"it is not a plain file of at most {size(_MAX_TRAJECTORY_BYTES)}")
        return file.read(found.st_size)
