"""Decides where a transcript is run again.

The user's options come first. A transcript can bring in a file of this machine only from the folder that the
user names with `--task`, and can never add a mount, a privilege or a network.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tracewake.evals._rerun.task_folder import TaskFolder
from tracewake.evals._rerun.transcript import SandboxOperation
from tracewake.tracer import RunOptions
from tracewake.tracer._api.concurrent_run import ConcurrentRun

if TYPE_CHECKING:
    from tracewake.tracer._api.task_container import TaskImage

_CHOOSES_SANDBOX = frozenset({"workspace", "isolation", "base_image"})


@dataclass
class RerunEnvironment:
    options: RunOptions
    given: frozenset[str] = frozenset()
    """The names of the `options` that the user set."""
    task: TaskFolder | None = None
    image: "TaskImage | None" = None
    """If set, the run is attached to a new container of it, and has no workspace of ours."""
    starts_empty: bool = False
    scratch: tuple[bytes, ...] = ()
    set_up: list[SandboxOperation] = field(default_factory=list)
    scoring: list[SandboxOperation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    """The prompts that come from the task or the harness, and not from the agent's own trajectory."""

    @property
    def is_users_sandbox(self) -> bool:
        """Whether the user chose a sandbox, which then stands in for the task's."""
        return self.image is not None or not _CHOOSES_SANDBOX.isdisjoint(self.given)

    def suggest(self, **options: Any) -> None:
        """Set the options that the user did not."""
        chosen = {name: it for name, it in options.items() if name not in self.given and it is not None}
        self.options = replace(self.options, **chosen)

    @contextmanager
    def open(self) -> Iterator[ConcurrentRun]:
        if self.image:
            from tracewake.tracer._api.task_container import run_in_container

            with run_in_container(self.image, self.options) as attached:
                yield attached
            return
        with tempfile.TemporaryDirectory(prefix="tracewake-") as empty:
            is_empty = self.starts_empty and "workspace" not in self.given
            options = replace(self.options, workspace=empty) if is_empty else self.options
            yield ConcurrentRun(options, () if options.as_root else self.scratch)
