"""Imports EvalArc's service journal, placing each request among the syscalls by its time of arrival."""

from collections import deque

from tracewake.exchange._import.evalarc.folder import JOURNAL, EvalArcRequest, EvalArcStep, EvidenceFolder
from tracewake.exchange._import.event_writer import NO_PROCESS, EventProcess, EventWriter
from tracewake.policy._matching.addresses import destination, parse_endpoint
from tracewake.records import Operation
from tracewake.records._format.events import Extra, LogPosition
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import JournalEntry, RequestCompleteness
from tracewake.records._support.text import encode, plural, printable

_PROBLEMS = {
    RequestCompleteness.WHOLE: "",
    RequestCompleteness.PARTIAL: "its body never arrived in full",
    RequestCompleteness.UNPARSED: "it gave nothing that parses as a request",
}


class JournalImporter:
    def __init__(self, evidence: EvidenceFolder, sink: EventWriter, port: int | None) -> None:
        self._lines = evidence.journal_lines
        self._sink = sink
        self._port = port
        self._due: deque[EvalArcRequest] = deque()
        self._client = NO_PROCESS
        self._unanswered = 0

    def start(self, step: EvalArcStep) -> None:
        self._due += step.receipt.service_events
        self._client, self._unanswered = NO_PROCESS, -len(self._due)

    def on_connect(self, address: bytes, actor: EventProcess) -> None:
        endpoint = parse_endpoint(destination(address))
        if endpoint and endpoint[0].is_loopback and endpoint[1] == self._port:
            self._client = EventProcess(actor.pid, actor.program)
            self._unanswered += 1

    def catch_up(self, micros: int) -> None:
        while self._due and (self._due[0].received_at_ns or 2**63) // 1000 <= micros:
            self._write_request(self._due.popleft())

    def finish(self, step: EvalArcStep) -> None:
        while self._due:
            self._write_request(self._due.popleft())
        if self._unanswered > 0:
            lacking = plural(self._unanswered, "connection")
            self._sink.gap(f"{step.log.name} shows {lacking} to the service that its journal lacks", None)

    def _write_request(self, request: EvalArcRequest) -> None:
        # EvalArc's service refuses any method but POST without reading the body, so that body is not partial.
        awaited = request.method == "POST" or request.committed
        reception, number = RequestCompleteness.WHOLE, request.sequence - 1
        if not request.parsed:
            reception = RequestCompleteness.UNPARSED
        elif awaited and not request.body_complete:
            reception = RequestCompleteness.PARTIAL
        entry = JournalEntry(
            seq=self._sink.next_seq,
            connection=request.sequence,
            reception=reception,
            method=printable(request.method) if request.parsed else "",
            target=encode(request.path) if request.parsed else b"",
            body=request.body,
            status=request.status,
            committed=request.committed,
            problem=_PROBLEMS[reception],
        )
        self._sink.add(StreamName.JOURNAL, entry)
        source = LogPosition(JOURNAL.encode(), self._lines[number] if number < len(self._lines) else 1)
        extra = Extra(status=entry.status, journal=number, reason=entry.problem or None)
        for operation in (Operation.SERVICE_REQUEST, Operation.SERVICE_WRITE)[: 1 + entry.committed]:
            what = entry.method, operation, entry.target or None, extra
            self._sink.event(self._client, source, *what, bytes=len(entry.body))
