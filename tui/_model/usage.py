"""The CPU and memory of a live run's processes. The figures are only shown: they are not evidence."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tracewake.records import Record, TracewakeError
from tracewake.records._record.run_control import locate_observer
from tracewake.records._support.text import size
from tracewake.tui._model.worker import BackgroundWorker

if TYPE_CHECKING:
    from psutil import Process  # Imported on the sampler's thread, so the first screen does not wait.

_SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class ResourceUsage:
    cpu: float
    """Since the previous sample. 1 is one whole core."""
    resident_bytes: int

    def __str__(self) -> str:
        return f"CPU {self.cpu:.0%}  {size(self.resident_bytes)}"


class UsageSampler(BackgroundWorker):
    """Samples the processes that this run's observer traces. `failure` says why there are no figures.

    A pid in a record belongs to the run's PID namespace, and here it may name an unrelated process. So
    the sampler never looks a recorded pid up: it finds the observer's tracees, and translates their pids.
    """

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._record = record
        self.by_pid: dict[int, ResourceUsage] = {}
        """By the pid that the record uses."""
        self.total: ResourceUsage | None = None

    def _work(self) -> None:
        import psutil

        isolation = self._record.header.isolation
        if isolation.container:
            raise TracewakeError("the run's processes are in a Docker container")
        if isolation.client is not None:
            raise TracewakeError("the run's processes belong to the daemon")
        try:
            recorder_pid, observer_pid = locate_observer(self._record.header.run_id)
            observer = psutil.Process(observer_pid)
            if observer.ppid() != recorder_pid:
                raise TracewakeError("the run was started in another PID namespace")
            # In a sandbox, the tracer is the observer's only child: the first process of the new namespace.
            self._sample_until_stopped(observer if self._record.in_place else observer.children()[0])
        except (psutil.Error, OSError, IndexError) as error:
            raise TracewakeError("the run's observer has ended, or is hidden from this user") from error
        finally:
            self.by_pid, self.total = {}, None

    def _sample_until_stopped(self, tracer: "Process") -> None:
        import psutil

        previous_time = previous_cpu = 0.0
        previous: dict[Process, float] = {}
        while self._record.growing and tracer.is_running():
            now, by_pid, current = time.monotonic(), {}, {}
            # The time of a process that has ended moves to its parent's children_* times. Without those,
            # a build that consists of short commands would look idle.
            cpu = sum(tracer.cpu_times()[2:4])
            for pid, tracee in _tracees(tracer):
                with suppress(psutil.Error):
                    times, memory = tracee.cpu_times(), tracee.memory_info()
                    current[tracee] = times.user + times.system
                    cpu += current[tracee] + times.children_user + times.children_system
                    spent = current[tracee] - previous.get(tracee, 0)
                    by_pid[pid] = ResourceUsage(spent / (now - previous_time), memory.rss)
            if previous_time:
                resident = sum(usage.resident_bytes for usage in by_pid.values())
                self.total = ResourceUsage(max(cpu - previous_cpu, 0) / (now - previous_time), resident)
                self.by_pid = by_pid
                self.revision += 1
            previous_time, previous_cpu, previous = now, cpu, current
            if self._stopped.wait(_SAMPLE_SECONDS):
                return


def _tracees(tracer: "Process") -> Iterator[tuple[int, "Process"]]:
    """Each process that `tracer` traces, orphans included, with its pid in the tracer's PID namespace."""
    import psutil

    threads = {thread.id for thread in tracer.threads()}
    depth = len(_status(tracer.pid)[b"NStgid"].split()) - 1
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            status = _status(pid)
            if int(status[b"TracerPid"]) in threads:
                yield int(status[b"NStgid"].split()[depth]), psutil.Process(pid)


def _status(pid: int) -> dict[bytes, bytes]:
    """The fields of /proc/PID/status. psutil has neither a process's tracer nor its pids in namespaces."""
    return dict(line.partition(b":")[::2] for line in Path(f"/proc/{pid}/status").read_bytes().split(b"\n"))
