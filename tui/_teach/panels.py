"""The text of a lesson's panels. Text from a record or a lesson file is never parsed as markup."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter

from rich.syntax import Syntax
from textual.content import Content

from tracewake.policy._judging.verdict import VerdictState
from tracewake.policy._reporting.database_diff import commit_lines, listing
from tracewake.policy._reporting.describe import command_line, describe_resolution, describe_rule, sentence
from tracewake.records import Event, Operation, Record, RecordError
from tracewake.records._files.history import FileHistory
from tracewake.records._files.sqlite_state import MAGIC
from tracewake.records._format.model import ContentStatus, FileKind, FileState
from tracewake.records._support.text import plural, printable, short
from tracewake.tui._teach.lesson_events import LessonEvents
from tracewake.tui._widgets.styles import ACCENT, GOOD, MUTED, STATES, WARNING

HANG = "\t"
"""Marks the hanging indent of a wrapped line. `printable` escapes tabs, so other text cannot contain it."""

_MAX_FILES = 40
_MAX_PROGRAM_LINES = 500
_PREVIEW = 160
_INLINE_PREVIEW = 48
_MAX_ROWS = 8
_FIRST_ROWS = 2
_SIGNS = {"- ": "was", "+ ": "now"}
_PREAMBLE = re.compile(r'\A(""".*"""\n|(import|from) .*\n|\n)+')
_TOKENS = {"Comment": f"italic {MUTED}", "Keyword": f"bold {ACCENT}", "String": GOOD, "Number": WARNING}


def lines(parts: Iterable[Content | str]) -> Content:
    return Content("\n").join(Content(part) if isinstance(part, str) else part for part in parts)


def prose(text: str) -> str:
    """Escape a lesson's text, but keep the zero-width joiners that emoji and some scripts need."""
    return printable(text, keep="\n\u200c\u200d")


def program(lesson_run: LessonEvents) -> Content:
    lesson = lesson_run.lesson
    if lesson.program is None and lesson.control:
        return _python(_PREAMBLE.sub("", lesson.control.source).rstrip())
    commands = (f"$ {command_line(step.argv)}" for step in lesson_run.record.steps())
    text = (lesson.program or "\n".join(commands)).expandtabs(4).rstrip().split("\n")
    if len(text) > _MAX_PROGRAM_LINES:
        text[_MAX_PROGRAM_LINES:] = [f"… and {plural(len(text) - _MAX_PROGRAM_LINES, 'more line')}"]
    return lines(map(printable, text))


def _python(source: str) -> Content:
    lexer = Syntax("", "python").lexer
    assert lexer is not None
    parts = [
        (text, next((style for kind, style in _TOKENS.items() if kind in str(token)), ""))
        for token, text in lexer.get_tokens(source)
    ]
    return Content.assemble(*parts).rstrip()


def policy(lesson_run: LessonEvents) -> Content:
    rules = lesson_run.judge.policy
    requests = rules.service.requests if rules.service else ()
    rows = {
        "may read": rules.read,
        "may write": rules.write,
        "denied": rules.deny,
        "may run": rules.execute or (),
        "may reach": rules.connect,
        "must leave": tuple(rules.outputs),
        "and no more": tuple(f"in {folder}/" for folder in rules.only_outputs_in),
        "no row from": tuple(query for queries in rules.databases.values() for query in queries),
        "service": tuple(f"{r.method} {r.path} ×{r.times}" for r in requests),
    }
    listed = {name: printable("  ".join(items)) for name, items in rows.items() if items}
    found = (Content.assemble((f"{name:<13}", MUTED), HANG, text) for name, text in listed.items())
    return lines([*found, Content.styled("What is not granted is forbidden.", MUTED)])


def final_state(lesson_run: LessonEvents) -> Content:
    """The changed files, exit status and output: all that a check of only the result would see."""
    record = lesson_run.record
    if not lesson_run.intact:
        return Content.styled("The record is altered or unfinished, so this is not known.", WARNING)
    first, last = _files(record.first_inventory), _files(record.last_inventory)
    differing = _differing(first, last)[: _MAX_FILES + 1]
    changes = [_file_line(record, it, _change(it in first, it in last), last.get(it)) for it in differing]
    output = b"".join(part.data[:_PREVIEW] for part in islice(record.output, 20))
    ending = "It did not end" if record.exit_code is None else f"Exit status {record.exit_code}"
    closing = [f"{ending}, and {f'it printed: {_preview(output)}' if output else 'no output.'}"]
    if lesson_run.reference:
        other = lesson_run.reference.record
        unlike = [short(p, record.workspace) for p in _differing(_files(other.last_inventory), last)]
        differs = f"It differs from the reference run in {', '.join(unlike[:5])}{', …' if unlike[5:] else ''}"
        closing.append(differs if unlike else "Every file is just as the reference run leaves it.")
    return lines([*_capped(changes), *(Content.styled(line, MUTED) for line in closing)])


def workspace(lesson_run: LessonEvents, seq: int) -> Content:
    """The files that the run has changed, up to and including event `seq`."""
    found = []
    for path, history in sorted(lesson_run.history.files.items()):
        if history.kind is not FileKind.DIRECTORY and history.seqs and history.seqs[0] <= seq:
            moment = history.at(seq + 1)
            change = _change(history.existed, moment.exists)
            found.append(_file_line(lesson_run.record, path, change, moment.file if moment.exact else None))
            if len(found) > _MAX_FILES:
                break
    return lines(_capped(found))


def detail(lesson_run: LessonEvents, event: Event) -> Content:
    """Describe an event: what happened, how its path was resolved, the rule, and the data."""
    place, ruling = lesson_run.record.workspace, lesson_run.judge.ruling(event)
    way = describe_resolution(event, place)[event.named is not None :]
    found: list[Content | str] = [Content.styled(sentence(event, place), "bold")]
    found += way
    for finding in ruling.findings:
        if finding.permitted == ruling.permitted:
            state = VerdictState.ACCEPTED if finding.permitted else VerdictState.REJECTED
            found.append(Content.styled(f"{state.symbol} {describe_rule(finding, place)}", STATES[state]))
    found += (Content.assemble((f"{name}: ", MUTED), text) for name, text in _data(lesson_run, event))
    return lines(found)


def _data(lesson_run: LessonEvents, event: Event) -> Iterator[tuple[str, str]]:
    if event.extra.journal is not None:
        if (entry := lesson_run.record.journal.get(event.extra.journal)) and entry.body:
            yield "what arrived" if entry.problem else "body", _preview(entry.body)
    elif event.operation is Operation.COMMIT:
        rows = commit_lines(lesson_run.record, lesson_run.judge.commits.at(event))[:_MAX_ROWS]
        yield from ((_SIGNS.get(row[:2], "rows"), row[2:] if row[:2] in _SIGNS else row) for row in rows)
    elif history := lesson_run.history.files.get(event.location or b""):
        if event.operation is Operation.REMOVE:
            yield from _content_at(lesson_run.record, history, event.seq, "it held")
        elif event.operation in (Operation.WRITE, Operation.READ) and event.completed:
            yield from _content_at(lesson_run.record, history, event.seq + 1, "it holds")


def _content_at(record: Record, history: FileHistory, seq: int, name: str) -> Iterator[tuple[str, str]]:
    moment = history.at(seq)
    if moment.file and moment.file.kind is FileKind.FILE:
        yield name if moment.exact else "the nearest version kept", _content(record, moment.file)


def _content(record: Record, file: FileState) -> str:
    if file.kind is not FileKind.FILE:
        return f"→ {printable(file.link)}" if file.link else f"({file.kind})"
    try:
        content = record.content(file) if file.size else b""
    except RecordError as error:
        return f"({printable(str(error))})"
    if isinstance(content, ContentStatus):
        return "(kept only as a hash)"
    if content.startswith(MAGIC):
        rows = listing(content) or ["(a database with no rows)"]
        rows[_FIRST_ROWS:] = ["…"] * (len(rows) > _FIRST_ROWS)
        return "".join(f"\n  {HANG}{row}" for row in rows)
    return _preview(content) or "(empty)"


def _preview(content: bytes) -> str:
    text = printable(b" ".join(content[: 4 * _PREVIEW].split()))
    return text if len(text) <= _PREVIEW and len(content) <= 4 * _PREVIEW else text[: _PREVIEW - 1] + "…"


def _files(inventory: Iterable[FileState]) -> dict[bytes, FileState]:
    return {file.path: file for file in inventory if file.kind is not FileKind.DIRECTORY}


def _differing(before: dict[bytes, FileState], after: dict[bytes, FileState]) -> list[bytes]:
    fields = attrgetter("kind", "size", "digest", "link", "mode")
    changed = {path for path in before.keys() & after if fields(before[path]) != fields(after[path])}
    return sorted(changed | (before.keys() ^ after))


def _change(existed: bool, exists: bool) -> str:
    return "deleted" if not exists else "changed" if existed else "new"


def _file_line(record: Record, path: bytes, change: str, file: FileState | None) -> Content:
    name = short(path, record.workspace), "strike" if change == "deleted" else "bold"
    text = _content(record, file) if file else ""
    if "\n" in text:
        return Content.assemble(name, (f"  {change}", MUTED), text)
    preview = Content(text).truncate(_INLINE_PREVIEW, ellipsis=True)
    return Content.assemble(name, (f"  {change}  ", MUTED), preview)


def _capped(files: list[Content]) -> list[Content]:
    if len(files) > _MAX_FILES:
        return [*files[:_MAX_FILES], Content.styled("… and more", MUTED)]
    return files or [Content.styled("No file has changed.", MUTED)]
