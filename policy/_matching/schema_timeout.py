"""Limits the CPU time of JSON Schema validation, because a record's own policy is untrusted input.

A schema can run without end through a backtracking regular expression or through branching `$ref`s. A timer
signal would stop both, but only in the main thread on POSIX; `sys.settrace` works in any thread.
"""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from inspect import CO_GENERATOR
from types import FrameType
from typing import Any

SECONDS = 3.0
"""The CPU time that all the schemas checked under one `SchemaTimeBudget` share."""
SECONDS_PER_VALUE = 0.002
SECONDS_PER_BYTE = 5 / (1 << 20)
"""Each validated value adds these to the budget, so that many or large valid values do not time out."""
MAX_EXPRESSION = 100_000
"""The longest regular expression, in characters, after expanding each repeat to its minimum count."""

_STOPPABLE = ("jsonschema", "referencing", "re.", "regex")
_TOKEN = re.compile(r"\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(\d*)(?:,\d*)?\}|.", re.DOTALL)
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class SchemaTimeoutError(Exception):
    """A schema took too long, so the value is neither accepted nor rejected."""

    def __init__(self) -> None:
        super().__init__(f"the policy's schema took over {SECONDS:g} s, and was stopped")


class SchemaTimeBudget:
    def __init__(self) -> None:
        self._left = SECONDS

    @contextmanager
    def timed(self, size: int = 0) -> Iterator[None]:
        """Run a block under the budget. Raises SchemaTimeoutError once the budget is used up."""
        if self._left <= 0:
            raise SchemaTimeoutError
        _patch_jsonschema_re()
        self._left += SECONDS_PER_VALUE + size * SECONDS_PER_BYTE
        deadline, earliest = time.thread_time() + self._left, time.monotonic() + self._left

        def on_call(frame: FrameType, event: str, argument: object) -> None:
            # Raise only inside the validator's plain functions: Python discards an exception raised in a
            # finalizer or in a generator that is being closed.
            if time.monotonic() > earliest and not frame.f_code.co_flags & CO_GENERATOR:
                is_stoppable = frame.f_globals.get("__name__", "").startswith(_STOPPABLE)
                if is_stoppable and time.thread_time() > deadline:
                    raise SchemaTimeoutError

        token, tracer = _deadline.set(deadline), sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        except TimeoutError:
            deadline = 0
            raise SchemaTimeoutError from None
        finally:
            sys.settrace(tracer)
            _deadline.reset(token)
            self._left = deadline - time.thread_time()


@lru_cache(64)
def compiled(expression: str) -> Any:
    """Compile with `regex`, which unlike `re` has a timeout. Raises ValueError.

    `regex` expands repeats when it compiles, so the expanded size is checked first.
    """
    import regex

    if re.search(r"\(\?(#|[a-zA-Z]*x)", expression):
        raise ValueError("comments and the flag x are not part of JSON Schema's regular expressions")
    sizes, last, parts = [0], 0, []
    for token in _TOKEN.finditer(expression):
        text = token[0]
        if text == "(":
            sizes.append(0)
        elif text == "+" or token[1] is not None:
            sizes[-1] += last * int(token[1][:9] or 0 if token[1] is not None else 1)
        else:
            last = sizes.pop() + 1 if text == ")" and len(sizes) > 1 else len(text)
            sizes[-1] += last
        if sizes[-1] > MAX_EXPRESSION or len(sizes) > 100:
            raise ValueError(f"it is nested too deeply, or repeats past the limit of {MAX_EXPRESSION:,}")
        # Escape `[` and `{` where `re` takes them literally but `regex` sees a POSIX class or a fuzzy match.
        is_class = text.startswith("[") and len(text) > 1
        inner = re.sub(r"\\.|\[", lambda it: r"\[" if it[0] == "[" else it[0], text[1:], flags=re.DOTALL)
        parts.append("[" + inner if is_class else r"\{" if text == "{" else text)
    try:
        return regex.compile("".join(parts), regex.VERSION0, cache_pattern=False)
    except regex.error as error:
        raise ValueError(str(error)) from error


class _TimedRe:
    """Replaces `re` inside jsonschema, adding a timeout to `search` only while a budget is active."""

    def __getattr__(self, name: str) -> Any:
        return getattr(re, name)

    def search(self, pattern: str, string: str) -> Any:
        if (deadline := _deadline.get()) is None:
            return re.search(pattern, string)
        return compiled(pattern).search(string, timeout=max(deadline - time.thread_time(), 0.001))


@lru_cache(1)
def _patch_jsonschema_re() -> None:
    import jsonschema  # noqa: F401

    for name, module in list(sys.modules.items()):
        if name.startswith("jsonschema.") and vars(module).get("re") is re:
            vars(module)["re"] = _TimedRe()
