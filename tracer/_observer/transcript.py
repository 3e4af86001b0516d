"""The candidate's output: shown to the caller as it is, and recorded without its secrets."""

from collections.abc import Callable

from tracewake.records._layout import StreamName
from tracewake.records._model import Output
from tracewake.records._secrets import REDACTED, Secrets
from tracewake.tracer._protocol import Printed
from tracewake.tracer._reporter import Reporter


class Transcript:
    def __init__(
        self, send: Callable[[Printed], None], reporter: Reporter, secrets: Secrets, *, hash_only: bool
    ) -> None:
        self._send = send
        self._reporter = reporter
        self._secrets = secrets
        self._hash_only = hash_only
        self._waiting: dict[tuple[int, int], bytes] = {}
        """For each step and descriptor, what may turn out to be the start of a secret."""

    def take(self, step: int, descriptor: int, data: bytes) -> None:
        if not self._hash_only:
            text = self._waiting.pop((step, descriptor), b"") + data
            length = self._secrets.safe_length(text)
            self._record(step, descriptor, text[:length])
            if length < len(text):
                self._waiting[step, descriptor] = text[length:]
        self._send(Printed(Output(self._reporter.next_seq, step, descriptor, data)))

    def settle(self, step: int | None = None) -> None:
        """Record what is still waiting of a step that has ended, or of all."""
        for source in [source for source in self._waiting if step in (None, source[0])]:
            self._record(*source, self._waiting.pop(source))

    def _record(self, step: int, descriptor: int, text: bytes) -> None:
        if text:
            data = REDACTED if self._secrets.overflowed else self._secrets.in_text(text)
            self._reporter.add(StreamName.OUTPUT, Output(self._reporter.next_seq, step, descriptor, data))
