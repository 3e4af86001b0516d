"""What Tracewake needs to know and Inspect does not publish. A new Inspect can break this file alone."""

import os
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from inspect_ai._control.eval_state import get_eval_state
from inspect_ai._eval.loader import create_file_tasks as create_file_tasks
from inspect_ai._eval.loader import load_file_tasks as load_file_tasks
from inspect_ai._eval.task.util import task_run_dir as task_run_dir
from inspect_ai._sentinel._scope import current_origin, solving
from inspect_ai._util.dotenv import init_dotenv as init_dotenv
from inspect_ai._util.path import chdir_python as chdir_python
from inspect_ai._util.registry import registry_unqualified_name as registry_unqualified_name
from inspect_ai.agent import sandbox_agent_bridge
from inspect_ai.event import Event
from inspect_ai.log import transcript
from inspect_ai.log._samples import ActiveSample, sample_active
from inspect_ai.scorer._score import _scorers
from inspect_ai.solver._chain import unroll
from inspect_ai.solver._task_state import sample_state
from inspect_ai.util._display import init_display_type as init_display_type
from inspect_ai.util._sandbox._cli import SANDBOX_CLI, SANDBOX_TOOLS_DIR
from inspect_ai.util._sandbox._framework_operation import in_framework_sandbox_operation
from inspect_ai.util._sandbox._privileged import SHELL_PATH, SYSTEM_PATH, pinned_shell_command
from inspect_ai.util._sandbox.service import REQUESTS_DIR, RESPONSES_DIR, SandboxService

from tracewake.records import TracewakeError
from tracewake.records._format.model import HarnessPhase
from tracewake.records._support.optional_deps import misfit

TOOL_PATHS = SANDBOX_TOOLS_DIR.encode(), b"/proc/self/oom_score_adj"
"""What the tools behind text_editor() and bash_session() use for themselves."""
_BRIDGE = sandbox_agent_bridge.__module__, sandbox_agent_bridge.__name__


@dataclass(frozen=True)
class RunningSample:
    """The running sample."""

    sample_id: str
    epoch: int
    log: str
    eval_id: str
    cleans_up: bool
    """If not, Inspect never calls `sample_cleanup`."""
    set_up_solvers: int
    """How many of the first solvers are the task's `setup`."""
    resumed: bool
    """From a checkpoint."""
    files: tuple[str, ...]
    """The names of the sample's files, each as PATH or SANDBOX:PATH."""
    is_over: Callable[[], bool]

    @property
    def key(self) -> str:
        """The same when the sample is retried."""
        return f"{self.eval_id} {self.epoch} {self.sample_id}"


def attempt() -> RunningSample | None:
    """Call it from `sample_init`."""
    if (active := sample_active()) is None:
        return None
    try:
        return _attempt_of(active)
    except (AttributeError, LookupError, TypeError) as error:
        raise TracewakeError(misfit("inspect_ai", "the tracewake sandbox", repr(error))) from error


def _attempt_of(active: ActiveSample) -> RunningSample:
    given = _arguments_of("_task_run_sample_attempt")
    setup = given["task"].setup
    log = active.log_location.removeprefix("file://")
    return RunningSample(
        sample_id=str(active.sample.id),
        epoch=active.epoch,
        log=log if "://" in log else os.path.abspath(log),
        eval_id=active.eval_id,
        cleans_up=given["sandbox_cleanup"],
        set_up_solvers=len(unroll(setup)) if setup else 0,
        resumed=given["resume_checkpoint"] is not None,
        files=tuple(active.sample.files or ()),
        is_over=lambda: active.completed is not None,
    )


def _arguments_of(caller: str) -> dict[str, Any]:
    """Inspect tells a sandbox nothing of the task, and keeps it nowhere but on the stack."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == caller:
            return dict(frame.f_locals)
    raise LookupError(f"the sandbox was not opened by {caller}")


def planned(eval_id: str) -> int | None:
    """How many samples the task is to run, counting each epoch."""
    state = get_eval_state(eval_id)
    return state.total if state else None


def duty(command: Sequence[str], path: str | None) -> HarnessPhase | None:
    """Whose call this is, by where in Inspect it comes from. Whatever is in doubt is the agent's."""
    active = sample_active()
    if active is None:
        return None
    if current_origin() == "scorer":
        return HarnessPhase.SCORING
    if not solving():
        if active.started is None:
            return HarnessPhase.SET_UP
        return HarnessPhase.SCORING if active.solve_has_ended else None
    # Inspect also marks as its own the calls that carry an agent's work to its tool server. Those name
    # the server's program, where its housekeeping runs a fixed script.
    is_script = list(command[:2]) == [SHELL_PATH, "-c"] and len(command) > 2
    housekeeping = is_script and (path == SYSTEM_PATH or command[2].startswith(pinned_shell_command("")[2]))
    return HarnessPhase.TOOLING if housekeeping and in_framework_sandbox_operation() else None


def service_paths(command: Sequence[str]) -> list[bytes]:
    """What the clients of a service need, if this call is a part of starting one. An address is a path too.

    They are read from the arguments of Inspect's own functions, so nothing that the agent sends adds any.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is SandboxService.start.__code__:
            service = frame.f_locals["self"]
            names = REQUESTS_DIR, RESPONSES_DIR, f"{service._name}.py", "__pycache__"
            return [os.fsencode(service._service_dir / name) for name in names]
        where = frame.f_globals.get("__name__"), frame.f_code.co_name
        if where == _BRIDGE and list(command[:1]) == [SANDBOX_CLI]:
            return [b"%b:%d" % (host, frame.f_locals["port"]) for host in (b"127.0.0.1", b"[::1]")]
    return []


def final_answers() -> list[str]:
    """What a scorer may take for the agent's answer. A solver can set it without any call of a model."""
    if (state := sample_state()) is None:
        return []
    said = (it.text for it in state.messages if it.role == "assistant" and not it.tool_calls)
    return [state.output.completion, *(choice.message.text for choice in state.output.choices), *said]


def is_solving() -> bool:
    """True in a solver's or tool's own call of `score()` too."""
    active = sample_active()
    return solving() or active is None or not active.solve_has_ended


def scorer_count() -> int:
    return len(_scorers.get([]))


def subscribe(listener: Callable[[Event], None]) -> Callable[[], None]:
    """It is told of each new event of the sample, and of each update. Gives the way to stop that."""
    return transcript()._subscribe(listener)


def announce_change(event: Event) -> None:
    transcript()._event_updated(event)
