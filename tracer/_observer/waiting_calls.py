"""Under --ask: keeps a forbidden syscall at its entry until a person answers, and remembers what was allowed.

After the answer the syscall is decoded and checked again, since its file may have changed in the meantime.
An answer covers only the accesses that the question named.
"""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from tracewake.records import Event, Operation
from tracewake.records._record.questions import Answer, AnswerKind, Question
from tracewake.tracer._ipc.messages import QuestionWithdrawn
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.tasks import Tracee
from tracewake.tracer._syscalls.enforcer import Approvals, Enforcer, ForbiddenCallError
from tracewake.tracer._syscalls.syscall import Syscall

MAX_QUESTIONS = 10_000
MAX_WAITING = 64
"""Past either limit, a forbidden syscall is blocked without a question."""
_MAX_EVENTS = 20
_GIVE_DESCRIPTORS = frozenset({Operation.OPEN_READ, Operation.OPEN_WRITE, Operation.CONNECT})


class _AskedCall(Struct, frozen=True):
    number: int
    call: Syscall
    error: ForbiddenCallError

    @property
    def approvals(self) -> Approvals:
        return dict.fromkeys(self.error.accesses, self.number)

    def covers(self, call: Syscall, error: ForbiddenCallError) -> bool:
        is_same_call = (call.name, call.arguments) == (self.call.name, self.call.arguments)
        return is_same_call and error.accesses <= self.error.accesses


class WaitingCalls:
    def __init__(
        self, enforcer: Enforcer, event_buffer: EventBuffer, release: Callable[[Tracee], None]
    ) -> None:
        """`release` has a waiting tracee's entry stop handled again."""
        self._enforcer = enforcer
        self._event_buffer = event_buffer
        self._release = release
        self._asked = 0
        self._waiting: dict[int, _AskedCall] = {}
        self._allowed_once: dict[Tracee, _AskedCall] = {}
        self._denied: dict[Tracee, _AskedCall] = {}
        self._for_run: Approvals = {}
        self._for_descriptors: Approvals = {}
        """Allowing an open once also allows the use of the fd that it gives."""
        enforcer.find_approvals, enforcer.ask = self._find_approvals, self._ask
        event_buffer.listen(self._on_event)

    def answer(self, answer: Answer) -> None:
        if (asked := self._waiting.pop(answer.number, None)) is None:
            return
        if not answer.kind.allows:
            self._denied[asked.call.task] = asked
        elif answer.kind is AnswerKind.ONCE:
            self._allowed_once[asked.call.task] = asked
            if asked.error.by_descriptor or asked.error.events[0].operation in _GIVE_DESCRIPTORS:
                self._for_descriptors |= asked.approvals
        else:
            self._for_run |= asked.approvals
        self._resume(asked)
        for other in [it for it in self._waiting.values() if self._for_run.keys() >= it.error.accesses]:
            self._withdraw(other)
            self._resume(other)

    def _find_approvals(self, call: Syscall, error: ForbiddenCallError) -> Approvals | None:
        if (once := self._allowed_once.get(call.task)) and once.covers(call, error):
            return once.approvals
        granted = self._for_descriptors | self._for_run if error.by_descriptor else self._for_run
        return {it: granted[it] for it in error.accesses} if granted.keys() >= error.accesses else None

    def _ask(self, call: Syscall, error: ForbiddenCallError) -> bool:
        denied = self._denied.pop(call.task, None)
        if (
            (denied and denied.covers(call, error))
            or self._asked >= MAX_QUESTIONS
            or len(self._waiting) >= MAX_WAITING
        ):
            return False
        self._asked += 1
        asked = self._waiting[self._asked] = _AskedCall(self._asked, call, error)
        call.task.finish = partial(self._on_death, asked)
        shown = tuple(error.events[:_MAX_EVENTS])
        self._event_buffer.send(Question(asked.number, shown, len(error.events) - len(shown)))
        return True

    def _resume(self, asked: _AskedCall) -> None:
        asked.call.task.finish = None
        self._release(asked.call.task)

    def _withdraw(self, asked: _AskedCall) -> None:
        del self._waiting[asked.number]
        self._event_buffer.send(QuestionWithdrawn(asked.number))

    def _on_death(self, asked: _AskedCall, result: int | None) -> None:
        """The tracee was killed while it waited, so the syscall never ran."""
        self._withdraw(asked)
        self._enforcer.record_blocked(asked.call.task.process, asked.error.events)

    def _on_event(self, event: Event) -> None:
        """An answer of `once` is used up when its syscall ends. After EINTR the same syscall starts again."""
        if (number := event.extra.approved) is not None and event.errno != "EINTR":
            self._allowed_once = {task: it for task, it in self._allowed_once.items() if it.number != number}
