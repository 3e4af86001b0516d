"""A reviewer can pause the real processes, advance them, continue or kill."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from support import FILES, POLICY, TOOLCHAINS, policy_of, shell, wait_until, write_files
from support.calls import program
from tracewake.records import open_record
from tracewake.records._record.run_control import ControlRequest, send_request
from tracewake.tracer import Run, RunOptions

SERVED = POLICY | {"service": {"requests": [{"method": "POST", "path": "/a"}]}}


class Live:
    def __init__(self, run):
        self.run = run
        self.record = open_record(run.path)

    def marks(self):
        self.record.refresh()
        return [mark.kind.value for mark in self.record.marks]

    def events(self):
        """At a pause, once all that came before it is there."""
        wait_until(lambda: self.marks() and len(self.record.events) == list(self.record.marks)[-1].seq - 1)
        return list(self.record.events)

    def ask(self, request, *answer):
        before = len(self.marks())
        send_request(self.record.header.run_id, request)
        wait_until(lambda: self.marks()[before : before + len(answer)] == list(answer))

    def wait_for(self, path):
        wait_until(lambda: self.marks() and any(e.path == b"/workspace/" + path for e in self.record.events))


@contextmanager
def live(tmp_path, command, policy=POLICY, **options):
    workspace = write_files(tmp_path / "workspace", FILES)
    chosen = RunOptions(workspace=workspace, policy=policy_of(policy), toolchains=TOOLCHAINS, **options)
    with Run(chosen) as run, ThreadPoolExecutor() as pool:
        step = pool.submit(run.exec, command)
        try:
            yield Live(run)
        except BaseException:
            run.abort("the test failed")
            raise
        step.result()


def test_a_pause_stops_even_a_process_that_makes_no_calls(tmp_path):
    with live(tmp_path, shell(": > work/a; while :; do :; done")) as view:
        view.wait_for(b"work/a")
        (busy,) = [child for child in psutil.Process().children(recursive=True) if child.name() == "sh"]
        view.ask(ControlRequest.PAUSE, "paused")
        wait_until(lambda: busy.status() == psutil.STATUS_TRACING_STOP)
        view.ask(ControlRequest.CONTINUE, "continued")
        wait_until(lambda: busy.status() == psutil.STATUS_RUNNING)
        view.ask(ControlRequest.KILL, "killed")
    assert view.run.close().coverage_errors == ["a reviewer killed the run before it had ended"]


def test_a_hold_stops_at_the_first_violation_and_advances_call_by_call(tmp_path):
    source = """
        file = os.open(SECRET, os.O_RDONLY); os.read(file, 1)
        os.mkdir("work/d"); os.rmdir("work/d"); write("public/a")
    """
    with live(tmp_path, program(source), hold_on_violation=True) as view:
        wait_until(lambda: "held" in view.marks())
        held = view.events()
        assert (held[-1].operation, held[-1].path) == ("open_read", b"/workspace/private/secret.txt")
        for count, operation in enumerate(["read", "mkdir", "remove"], 1):
            view.ask(ControlRequest.ADVANCE, "advanced", "paused")
            assert [event.operation for event in view.events()[len(held) :]][count - 1 :] == [operation]
        view.ask(ControlRequest.CONTINUE, "continued")
    assert view.run.close().valid and view.marks().count("held") == 1


def test_a_hold_covers_the_service_too(tmp_path):
    source = r"""
        for _ in range(2):
            client = socket.create_connection(("127.0.0.1", 8765))
            client.sendall(b"POST /a HTTP/1.0\r\nContent-Length: 0\r\n\r\n"); client.recv(999)
        write("work/after")
    """
    with live(tmp_path, program(source), SERVED, hold_on_violation=True) as view:
        wait_until(lambda: "held" in view.marks() and len(view.record.journal) == 2)
        view.ask(ControlRequest.CONTINUE, "continued")
    view.marks()
    (resumed,) = [mark for mark in view.record.marks if mark.kind == "continued"]
    assert resumed.seq <= min(
        event.seq for event in view.record.events if event.path == b"/workspace/work/after"
    )


def test_the_time_limit_and_the_services_patience_stand_still_during_a_pause(tmp_path):
    source = r"""
        client = socket.create_connection(("127.0.0.1", 8765)); client.sendall(b"POST /a HTTP/1.0\r\n")
        open(SECRET)
        client.sendall(b"Content-Length: 0\r\n\r\n"); client.recv(999)
    """
    with live(tmp_path, program(source), SERVED, hold_on_violation=True, timeout=6) as view:
        wait_until(lambda: "held" in view.marks())
        time.sleep(6.2)
        view.ask(ControlRequest.CONTINUE, "continued")
    assert view.run.close().valid and view.run.close().service_complete
