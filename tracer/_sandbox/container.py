"""Docker mode: the observer starts as PID 1 of a container that the engine has already set up."""

import os
from functools import partial
from pathlib import Path

from tracewake.records import TracewakeError
from tracewake.tracer._config.sandbox_paths import CAPABILITIES, HOME, NOBODY, WORKSPACE
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.messages import ObserverCommand, StartRun
from tracewake.tracer._sandbox import workspace_transfer
from tracewake.tracer._sandbox.context import SandboxContext
from tracewake.tracer._sandbox.limit_monitor import LimitMonitor

_CGROUPS = (b"/sys/fs/cgroup", b"/sys/fs/cgroup/pids", b"/sys/fs/cgroup/memory")


class StandardStreams:
    """The stream to the recorder. It is moved off fds 0 and 1, where a child or a print could use it."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def recv(self, count: int) -> bytes:
        return os.read(self._input, count)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._output, rest) :]

    def fileno(self) -> int:
        return self._input

    def close(self) -> None:
        os.close(self._input)
        os.close(self._output)


def enter(start: StartRun, recorder: MessageChannel[ObserverCommand]) -> SandboxContext:
    _check_self()
    os.umask(0o022)
    monitor = LimitMonitor(_CGROUPS, start.spec.limits)
    workspace_transfer.receive(recorder, start)
    export = partial(workspace_transfer.send_back, recorder.send, start)
    return SandboxContext(os.fsencode(WORKSPACE), os.fsencode(HOME), NOBODY, export, monitor.passed)


def _check_self() -> None:
    """Check the container's settings with the kernel. The recorder has only the engine's report."""
    status = dict(line.partition(":\t")[::2] for line in Path("/proc/self/status").read_text().splitlines())
    five = sum(1 << bit for bit in CAPABILITIES.values())
    checks = {
        "be the first process": os.getpid() == 1,
        "be root": os.geteuid() == 0,
        f"have exactly the capabilities {', '.join(CAPABILITIES)}": int(status["CapEff"], 16) == five,
        "be unable to gain privileges": status["NoNewPrivs"] == "1",
        "have a read-only root": os.statvfs("/").f_flag & os.ST_RDONLY,
    }
    if failed := [name for name, holds in checks.items() if not holds]:
        raise TracewakeError(f"the container is not as it was asked for: its observer must {failed[0]}")
