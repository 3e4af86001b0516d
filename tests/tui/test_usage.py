"""The CPU and memory of a live run."""

import os
import subprocess
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

from support import TRACEWAKE, shell, wait_until
from support.screen import drive
from support.synthetic_run import SyntheticRun
from tracewake.records import Operation, open_record
from tracewake.records._format.model import ContainerInfo
from tracewake.tracer._recorder.control_server import ControlServer
from tracewake.tui._model.usage import UsageSampler
from tracewake.tui._screens.live import LiveScreen

BUSY = shell("(sleep 600 &); while :; do :; done")
"""A shell that only computes, and an idle orphan."""


@contextmanager
def running(folder, isolation):
    out, workspace = folder / "record", folder / "workspace"
    workspace.mkdir(parents=True)
    command = [
        *TRACEWAKE,
        "run",
        "--isolation",
        isolation,
        "--workspace",
        workspace,
        "--out",
        out,
        "--",
        *BUSY,
    ]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: (out / "events.tws").exists() and (out / "events.tws").stat().st_size)
            yield open_record(out)
        finally:
            run.terminate()


def pid_of(record, program):
    executions = (event for event in record.events if event.operation is Operation.EXECUTE)
    return next((it.pid for it in executions if os.path.basename(it.extra.argv[0]) == program), None)


@pytest.mark.parametrize("isolation", ["namespace", "host"])
def test_each_process_has_its_own_figures_under_its_recorded_pid(tmp_path, isolation):
    with running(tmp_path, isolation) as record, drive(LiveScreen(record), (140, 40)) as ui:
        usage = ui.app.screen.playhead.usage
        ui.wait(lambda: pid_of(record, b"sleep"))
        busy, idle = record.event(1).pid, pid_of(record, b"sleep")
        ui.wait(
            lambda: set(usage.by_pid) == {busy, idle} and usage.by_pid[busy].cpu > usage.by_pid[idle].cpu == 0
        )
        assert usage.by_pid[idle].resident_bytes > 0
        ui.press("h", "h", settle=False)
        ui.wait(lambda: any(f"{idle} sleep 600" in line and "CPU 0%" in line for line in ui.lines))
        assert "CPU" in ui.lines[-2]


@pytest.fixture
def live(tmp_path):
    run = SyntheticRun(tmp_path / "growing", {})
    run.start(b"python3")
    run.flush()
    return open_record(run.writer.path), run


@pytest.mark.parametrize(
    ("isolation", "reason"),
    [
        (
            {"container": ContainerInfo(image="", base="", base_digest="", engine="", configuration={})},
            "Docker",
        ),
        ({"client": 1000}, "daemon"),
        ({}, "another PID namespace"),
    ],
)
def test_there_are_no_figures_where_the_processes_cannot_be_identified(live, isolation, reason):
    record, _ = live
    record.header = replace(record.header, isolation=replace(record.header.isolation, **isolation))
    # From another PID namespace, the observer's pid names a process that is not the recorder's child.
    with closing(ControlServer(record.header.run_id, print, observer_pid=os.getpid())):
        sampler = UsageSampler(record)
        sampler.start()
        wait_until(lambda: sampler.done)
    assert reason in sampler.failure and not sampler.by_pid and not sampler.total


def test_the_screen_says_why_there_are_no_figures(live):
    with drive(LiveScreen(live[0]), (140, 40)) as ui:
        ui.wait("CPU and memory n/a")
        ui.press("h", "h")
        ui.wait("No CPU or memory figures: the run does not")
