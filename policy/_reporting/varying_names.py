"""Masks the names that differ between two runs of the same work: temporary files, pids and ports."""

import re
from collections import Counter
from collections.abc import Iterable

from tracewake.policy._activity.path_kinds import PathClassifier, PathKind
from tracewake.records import Event, Operation, Record
from tracewake.records._support.text import decode, printable

_NAME = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,7}(?![0-9])")
_TEMPORARY_PREFIX = re.compile(r"(\.?tmp[._-]?|pytest-cache-files-)\w{6,}")
_LONG_WORD = re.compile(r"\w{6,}|[0-9]+")
_RANDOM_WORD = re.compile(r"(?=\w*[A-Za-z])(?=\w+[A-Z]|\w*[0-9])\w{6,}")
_TEMPLATES = {b"sed": re.compile(r"\Ased\w{6}\Z"), b"git": re.compile(r"\At\w{6}\Z")}
"""These programs' temporary names. One in 200 is all in lower case, and so does not look random."""
_KERNEL_CHOICES = re.compile(
    r"(?<=pipe:\[)[0-9]+|(?<=socket:\[)[0-9]+|(?<=/dev/pts/)[0-9]+|(?<=#)[0-9]{4,}$"
    r"|(?:(?<=127\.0\.0\.1:)|(?<=localhost:)|(?<=\[::1\]:))[3-6][0-9]{4}\b"
)
_SMALLEST_PLAIN_PID = 1000
"""Pids in a sandbox start at 2. So small a number counts as a pid only in a path, after `kill`, or alone."""
_MAX_NAMES = 250_000


class VaryingNames:
    """Learns one run's names from its events. Compare texts as they are first, and only then masked."""

    def __init__(self, record: Record) -> None:
        self._classify = PathClassifier(record).classify
        self._workspace = re.compile(re.escape(printable(record.workspace)) + r"(?![\w.-])")
        self._masked: dict[str, str] = {}
        self._made: set[bytes] = set()
        self._processes: dict[str, str] = {}
        """By pid, the first program that it ran, and how many ran that program before it."""
        self._kinds: Counter[bytes | None] = Counter()
        self._forks: set[str] = set()

    def feed(self, events: Iterable[Event]) -> None:
        for event in events:
            if len(self._processes) + len(self._made) > _MAX_NAMES:
                return
            is_exec = event.operation is Operation.EXECUTE and event.errno is None
            if (pid := str(event.pid)) not in self._processes or (is_exec and pid in self._forks):
                kind = event.path if is_exec else b"fork of " + event.program
                self._kinds[kind] += 1
                self._processes[pid] = f"\0{kind!r}{self._kinds[kind]}\0"
                self._forks.discard(pid) if is_exec else self._forks.add(pid)
            if event.errno is None and event.path:
                self._learn(event, event.path)

    def mask(self, text: str) -> str:
        text = _KERNEL_CHOICES.sub("*", self._workspace.sub("\0workspace\0", text))
        expects_pid = text.startswith("kill ") or text.strip().isdecimal()

        def masked(found: re.Match[str]) -> str:
            if (name := found[0]) in self._masked:
                return self._masked[name]
            is_path = text[found.start() - 1 : found.start()] == "/" or re.search(r"[a-z]\.|\.[a-z]", name)
            smallest = 1 if is_path or expects_pid else _SMALLEST_PLAIN_PID
            return _NUMBER.sub(
                lambda it: self._processes.get(it[0], it[0]) if int(it[0]) >= smallest else it[0], name
            )

        return _NAME.sub(masked, text)

    def _learn(self, event: Event, path: bytes) -> None:
        name = printable(path.rpartition(b"/")[2])
        if event.operation in (Operation.CREATE, Operation.MKDIR, Operation.SYMLINK, Operation.BIND):
            self._made.add(path)
            if self._classify(decode(path))[0] is PathKind.TEMPORARY:
                masked = _LONG_WORD.sub("*", name)
            else:
                masked = (
                    _TEMPORARY_PREFIX.sub(r"\1*", name, count=1) if _TEMPORARY_PREFIX.match(name) else name
                )
        elif event.operation in (Operation.REMOVE, Operation.RENAME) and path in self._made:
            masked = _RANDOM_WORD.sub("*", name)
            masked = template.sub("*", masked) if (template := _TEMPLATES.get(event.program)) else masked
        else:
            return
        if masked != name:
            self._masked.setdefault(name, masked)
