"""A file's content or diff at one event, with a warning if only a nearby version was stored."""

import difflib
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from textual.content import Content

from tracewake.records import Record, RecordError
from tracewake.records._files.history import FileAtEvent, FileChange, FileHistory
from tracewake.records._files.sqlite_state import MAGIC
from tracewake.records._format.model import ContentStatus, FileKind
from tracewake.records._support.text import printable, size
from tracewake.tui._model.session import ReviewSession
from tracewake.tui._widgets import styles

MAX_DIFF_LINES = 2000
"""The limit on the lines that differ. difflib's time grows with the square of that number."""
_CONTEXT = 3


def describe_content(session: ReviewSession, file: FileHistory, seq: int, *, diff: bool) -> Iterator[Content]:
    """The file once event `seq` has happened or, if it is gone by then, as it last was."""
    moment, title = file.at(seq + 1), "Changes since the start" if diff else "Content now"
    if gone := file.last_change(seq + 1) is FileChange.GONE:
        moment = file.at(file.seqs[bisect_right(file.seqs, seq) - 1])
        title = "What was deleted" if diff else "Content before it was deleted"
    if not moment.exists or file.kind is FileKind.DIRECTORY:
        return
    yield from styles.heading(title)
    record = session.record
    content = _content(record, moment)
    # Events that are lost, or not read yet, may have changed the file before a later version was kept.
    beyond = (moment.kept_at or 0) > session.files.fed + (session.ending is None)
    if moment.file is not None and (beyond or not moment.exact):
        kept = "the end" if (moment.kept_at or 0) > len(record.events) else f"before event {moment.kept_at:,}"
        yield styles.line(f"≈ Only the nearest version kept, from {kept}.", styles.WARNING)
    if moment.file is not None and moment.file.redacted:
        yield styles.line("Secrets in it are redacted.", styles.WARNING)
    if isinstance(content, str):
        yield styles.line(content, styles.MUTED)
    elif not diff:
        yield from styles.quoted(content) if content else [styles.line("It is empty.", styles.MUTED)]
    elif gone:
        yield from _diff(content, b"")
    elif isinstance(first := _content(record, file.at(1)) if file.existed else b"", str):
        yield styles.line(f"At the start: {first}", styles.MUTED)
    else:
        yield from _diff(first, content)


def _content(record: Record, moment: FileAtEvent) -> bytes | str:
    """The file's bytes, or a sentence that says why there are none."""
    file = moment.file
    if file is None or file.kind in (FileKind.SPECIAL, FileKind.DIRECTORY):
        return "The record has no content for it."
    if file.kind is FileKind.SYMLINK:
        return f"A symlink to {printable(file.link or b'')}"
    try:
        content = record.content(file) if file.size else b""
    except RecordError as error:
        return f"It cannot be shown: {error}."
    if isinstance(content, ContentStatus) and file.digest is None:
        return f"{size(file.size)}, not kept: {content.explanation}."
    if isinstance(content, ContentStatus):
        return f"{size(file.size)}, kept as a hash only: {content.explanation}. SHA-256 {file.digest}"
    if content.startswith(MAGIC):
        from tracewake.policy._reporting.database_diff import listing

        return "".join(f"{line}\n" for line in ("A SQLite file with these rows:", *listing(content))).encode()
    return content


def _diff(before: bytes, after: bytes) -> Iterator[Content]:
    if before == after:
        yield styles.line("None.", styles.MUTED)
        return
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    head = max(0, _common(old, new) - _CONTEXT)
    old, new = old[head:], new[head:]
    end = max(0, _common(old[::-1], new[::-1]) - _CONTEXT)
    old, new = old[: len(old) - end], new[: len(new) - end]
    if old and new and max(len(old), len(new)) > MAX_DIFF_LINES:
        note = f"The part that differs is past the limit of {MAX_DIFF_LINES:,} lines."
        yield styles.line(note, styles.MUTED)
        return
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        yield styles.line(f"@@ line {head + group[0][3] + 1:,}", styles.MUTED)
        for tag, old_from, old_to, new_from, new_to in group:
            signs = [(b" ", "")] if tag == "equal" else [(b"-", styles.BAD), (b"+", styles.GOOD)]
            sides = islice(old, old_from, old_to), islice(new, new_from, new_to)
            for (sign, style), side in zip(signs, sides, strict=False):
                yield from (styles.quote(sign + text.removesuffix(b"\n"), style) for text in side)


def _common(old: list[bytes], new: list[bytes]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((number for number, (one, other) in pairs if one != other), min(len(old), len(new)))
