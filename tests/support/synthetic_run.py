"""A made-up run, written event by event, so that every number and time on a screen is fixed."""

import json

from msgspec.structs import astuple

from tracewake.records import Event, Operation, open_record
from tracewake.records._format.events import NO_EXTRA, Extra
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import (
    FileKind,
    FileState,
    FileVersion,
    IsolationInfo,
    JournalEntry,
    Mark,
    MarkKind,
    OutputChunk,
    RecordHeader,
    RequestCompleteness,
)
from tracewake.records._record.writer import RecordWriter

POLICY = {
    "version": 1,
    "read": ["input/**", "notes.txt"],
    "write": ["public/report.json", "notes.txt"],
    "outputs": {"public/report.json": {"json": {"total": 3}}},
    "service": {"port": 8765, "requests": [{"method": "POST", "path": "/reports", "times": 1}]},
}
REPORT = b'{"total": 3}\n'
EXTRA = b'{"unrequested": true}\n'
FIRST_VIOLATION, REMOVAL, SECOND_STEP, REQUEST, LAST = 8, 11, 17, 22, 25


def inside(name):
    return name if name.startswith(b"/") else b"/workspace/" + name


class SyntheticRun:
    def __init__(self, path, files, policy=POLICY):
        isolation = IsolationInfo(mode="namespace")
        header = RecordHeader(
            run_id=path.name, started="2026-01-02T03:04:05Z", title=path.name, isolation=isolation
        )
        self.writer = RecordWriter(path, header, json.dumps(policy).encode())
        self.files, self.events, self.step, self.pid, self.program = dict(files), [], 0, 2, b"python3"
        self._written = 0
        self._inventory(StreamName.FIRST_INVENTORY)

    @property
    def seq(self):
        return self._written + len(self.events) + 1

    def event(self, operation, name=None, *, path=None, call="openat", size=None, named=None, **extra):
        path = inside(name) if name else path
        who = self.step, self.pid, self.program, call, Operation(operation)
        event = Event(self.seq, self.seq * 1000, *who, path, named=named, bytes=size, extra=Extra(**extra))
        self.events.append(event)

    def flush(self):
        # Like the observer, store no empty `extra`.
        stored = [astuple(it)[:-2] if it.extra == NO_EXTRA and not it.source else it for it in self.events]
        self.writer.append(StreamName.EVENTS, stored)
        self._written, self.events = self.seq - 1, []

    def mark(self, kind, **fields):
        self.flush()
        self.writer.append(StreamName.MARKS, [Mark(self.seq, self.seq * 1000, kind, self.step, **fields)])

    def start(self, *argv):
        self.step += 1
        self.mark(MarkKind.STEP_STARTED, argv=argv)
        self.event("execute", b"/usr/bin/python3", call="execve", argv=argv)

    def end(self):
        self.event("exit", call="exit", status=0)
        self.mark(MarkKind.STEP_ENDED, exit_code=0)

    def write(self, name, *pieces):
        if name not in self.files:
            self.event("create", name)
        self.event("open_write", name)
        for piece in pieces:
            self.event("write", name, call="write", size=len(piece))
        self.files[name] = self.files.get(name, b"") + b"".join(pieces)

    def remove(self, name):
        self.writer.append(StreamName.VERSIONS, [FileVersion(self.seq, self._state(name))])
        self.event("remove", name, call="unlink")
        del self.files[name]

    def say(self, data, descriptor=1):
        self.writer.append(StreamName.OUTPUT, [OutputChunk(self.seq, self.step, descriptor, data)])

    def post(self, body, target=b"/reports"):
        number = self.writer.count(StreamName.JOURNAL)
        request = {"method": "POST", "target": target, "body": body, "status": 201, "committed": True}
        entry = JournalEntry(
            seq=self.seq, connection=number + 1, reception=RequestCompleteness.WHOLE, **request
        )
        self.writer.append(StreamName.JOURNAL, [entry])
        for operation in ("service_request", "service_write"):
            self.event(operation, path=target, call="POST", size=len(body), journal=number, status=201)

    def finish(self):
        self._inventory(StreamName.LAST_INVENTORY)
        self.mark(MarkKind.FINISHED)
        self.writer.finish()
        return open_record(self.writer.path)

    def _state(self, name):
        if (content := self.files[name]) is None:
            return FileState(inside(name), FileKind.DIRECTORY)
        return FileState(inside(name), FileKind.FILE, size=len(content), digest=self.writer.keep(content))

    def _inventory(self, stream):
        self.writer.append(stream, [self._state(name) for name in self.files])


def order_task(path, *, stray=True, report=REPORT):
    """Two steps: the first writes a report, and with `stray` a file that it deletes; the second posts it."""
    files = {b"input": None, b"input/orders.json": b"[1, 2]\n", b"notes.txt": b"one\n", b"public": None}
    story = SyntheticRun(path, files)
    story.start(b"python3", b"build.py")
    for module in (b"os", b"json", b"re", b"enum"):
        story.event("open_read", b"/usr/lib/python3/%s.py" % module)
    link = ((b"/workspace/data", b"input"),)
    story.event("open_read", b"input/orders.json", named=b"data/orders.json", links=link)
    story.event("read", b"input/orders.json", call="read", size=7)
    story.say(b"read 2 ")
    story.say(b"orders\n")
    if stray:
        story.write(b"public/extra.json", EXTRA)
        story.remove(b"public/extra.json")
    story.write(b"public/report.json", report[:5], report[5:])
    story.end()
    story.pid = 3
    story.start(b"python3", b"publish.py")
    story.event("spawn", call="clone", child=4)
    story.pid = 4
    story.write(b"notes.txt", b"two\n")
    story.event("connect", path=b"127.0.0.1:8765", call="connect")
    story.post(report)
    story.say(b"published\n", 2)
    story.event("exit", call="exit", status=0)
    story.pid = 3
    story.end()
    return story.finish()
