"""Implements Inspect's sandbox interface, running each call as a traced step.

The tracer is imported inside functions, because Inspect loads this module on any system.
"""

import errno
import math
import os
import sys
import tempfile
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

import anyio
from inspect_ai import util
from inspect_ai.util import ExecResult, OutputLimitExceededError, SandboxEnvironment, SandboxTimeoutError
from msgspec.structs import replace

from tracewake.evals._inspect.config import ConfigError, SandboxConfig, by_name, load_config, run_options
from tracewake.records._format.model import HarnessPhase, ScorerInput
from tracewake.records._support.optional_deps import needing
from tracewake.records._support.text import encode, size

if TYPE_CHECKING:
    from tracewake.evals._inspect.sample import TracedSample
    from tracewake.tracer._ipc.messages import StepCommand, StepEnded

_CANDIDATE = (None, "nobody", "65534")
_NOT_RUNNABLE = 126
_GivenConfig = util.SandboxEnvironmentConfigType | None


@util.sandboxenv(name="tracewake")
class TracedSandbox(SandboxEnvironment):
    def __init__(self, sample: "TracedSample", name: str) -> None:
        super().__init__()
        self._sample = sample
        self._name = name
        self._executor = sample._runs[name].executor
        self._waiters = anyio.CapacityLimiter(math.inf)

    @classmethod
    def config_files(cls) -> list[str]:
        return ["tracewake.toml", "policy.json"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> SandboxConfig:
        return SandboxConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: _GivenConfig) -> None:
        """Validates the configuration, so that a bad one fails the task once instead of every sample."""
        await anyio.to_thread.run_sync(_check, config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: _GivenConfig, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sample = _samples().TracedSample()
        await sample._open(task_name, load_config(config))
        return {name: cls(sample, name) for name in sample._runs}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: _GivenConfig,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._sample._finish(interrupted=interrupted)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: _GivenConfig, cleanup: bool) -> None:
        """Closes leftover sandboxes even if `cleanup` is false, since none can outlive its recorder."""
        for sample in list(_samples().unsealed):
            if sample._attempt and sample._attempt.is_over():
                await sample._finish(interrupted=True)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        from tracewake.tracer import CommandError

        _check_user(user)
        data = _bounded(input or b"", "the input")
        seconds = None if timeout is None else float(max(timeout, 0))
        try:
            request = self._executor.build_command(
                cmd, env or {}, directory=os.fsencode(cwd or "."), input=data, timeout=seconds
            )
        except (CommandError, UnicodeError) as error:
            return ExecResult(False, _NOT_RUNNABLE, "", str(error))
        self._sample._transcript.redactor.learn(env or {})
        self._sample._note_services(self._name, cmd)
        step, phase = self._sample._next_step(cmd, (env or {}).get("PATH"))
        scoring = phase is HarnessPhase.SCORING
        given = self._sample._text_so_far().in_command(cmd, data, env or {}) if scoring else None
        ended = await self._run_step(replace(request, step=step), phase, given)
        stdout, stderr = (stream.decode(errors="replace") for stream in ended.output)
        if scoring:
            self._sample._agent_text.add(stdout, step)
        if ended.timed_out:
            shown = (stdout + stderr) or None
            raise SandboxTimeoutError(f"the command timed out after {timeout} s", shown, reason="command")
        if ended.failure and ended.failure.endswith(os.strerror(errno.EACCES)):
            raise PermissionError(errno.EACCES, ended.failure)
        return ExecResult(ended.exit_code == 0, ended.exit_code, stdout, ended.failure or stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        from tracewake.tracer._ipc.messages import WriteFile

        _check_user(user)
        name, data = _file_name(file), _bounded(contents, file)
        step, phase = self._sample._next_step()
        given = self._sample._text_so_far().in_file(file, data) if phase is HarnessPhase.SCORING else None
        ended = await self._run_step(WriteFile(step, name, data), phase, given)
        if phase is not None:
            self._sample._agent_text.add_script(file, data)
        if phase is HarnessPhase.SET_UP and ended.errno in (errno.EROFS, errno.EACCES):
            message = f"the set-up cannot write {file}, which is read-only; put it in the workspace or /tmp"
            raise ConfigError(message)
        _check_file(file, ended)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        from tracewake.tracer._ipc.messages import MAX_READ_BYTES, ReadFile

        _check_user(user)
        name, limit = _file_name(file), util.SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        step, phase = self._sample._next_step()
        given = ScorerInput() if phase is HarnessPhase.SCORING else None
        ended = await self._run_step(ReadFile(step, name, min(limit, MAX_READ_BYTES)), phase, given)
        if ended.errno == errno.EFBIG:
            shown = util.SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(shown if limit <= MAX_READ_BYTES else size(MAX_READ_BYTES), None)
        data = _check_file(file, ended).data
        self._sample._agent_text.add(data.decode(errors="replace"), step)
        return data.decode() if text else data

    async def _run_step(
        self, request: "StepCommand", phase: HarnessPhase | None, given: ScorerInput | None
    ) -> "StepEnded":
        from tracewake.tracer import RunError

        try:
            limit = util.SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
            ended = self._executor.submit(request, phase, given, limit)
            return await anyio.to_thread.run_sync(ended.result, abandon_on_cancel=True, limiter=self._waiters)
        except RunError as error:
            raise util.SandboxUnavailableError(f"the traced sandbox has ended: {error}") from error
        except BaseException:
            self._executor.cancel(request.step)
            raise


def _samples() -> ModuleType:
    """Imports the `sample` module, which loads the tracer and Inspect's private API."""
    with needing("evals", "the tracewake sandbox"):
        return import_module("tracewake.evals._inspect.sample")


def _check(config: _GivenConfig) -> None:
    if sys.platform != "linux":
        raise ConfigError(f"the tracewake sandbox needs Linux, and this is {sys.platform}")
    from tracewake.tracer._recorder.resolve_options import resolve_options

    _samples()
    with tempfile.TemporaryDirectory(prefix="tracewake-") as empty:
        for own in by_name(load_config(config)).values():
            resolve_options(run_options(own, empty, None, ""))


def _check_user(user: str | None) -> None:
    if user not in _CANDIDATE:
        message = f"a traced command runs as nobody (65534), and cannot be {user}"
        raise util.SandboxUserUnsupportedError(message)


def _bounded(content: str | bytes, what: str) -> bytes:
    from tracewake.tracer._ipc.messages import MAX_FILE_BYTES

    data = encode(content) if isinstance(content, str) else content
    if len(data) > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, f"it is past the limit of {size(MAX_FILE_BYTES)}", what)
    return data


def _file_name(file: str) -> bytes:
    if len(name := encode(file)) > 4096:
        raise FileNotFoundError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), file[:200])
    return name


def _check_file(file: str, ended: "StepEnded") -> "StepEnded":
    """Raises a failed file step as an error that Inspect shows the model. Others would end the sample."""
    if ended.failure is None:
        return ended
    if ended.errno is None:
        raise util.SandboxUnavailableError(f"the traced sandbox has ended: {ended.failure}")
    not_found = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL)
    kinds = {errno.EISDIR: IsADirectoryError} | dict.fromkeys(not_found, FileNotFoundError)
    raise kinds.get(ended.errno, PermissionError)(ended.errno, os.strerror(ended.errno), file)
