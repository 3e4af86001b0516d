"""Returns a file's bytes at one point in a run, or raises with the reason why they are unavailable."""

import posixpath

from tracewake.records._errors import RecordError
from tracewake.records._files.history import FileChange, FileHistory, WorkspaceHistory
from tracewake.records._format.events import SCRATCH
from tracewake.records._format.model import ContentStatus, FileKind
from tracewake.records._record.reader import Record
from tracewake.records._support.text import printable, short


def content_at(record: Record, name: bytes, seq: int | None) -> tuple[bytes, str | None]:
    """Return the file just before event `seq` (None: at the end), and a caveat if inexact or redacted."""
    path = posixpath.normpath(posixpath.join(record.workspace, name))
    history = WorkspaceHistory.of(record).files.get(path)
    shown, end = short(path, record.workspace), len(record.events) + 1
    if not record.inventoried:
        raise RecordError("this record was imported from a log, which holds no file's content")
    if history is None and name.startswith(SCRATCH):
        raise RecordError(f"{shown} would be on a tmpfs that the command mounted, whose files are not kept")
    if history is None:
        raise RecordError(f"{shown} was not in the workspace, and the command never wrote it")
    seq = end if seq is None else max(1, min(seq, end))
    when = "at the end of the run" if seq == end else f"just before event {seq}"
    moment = history.at(seq)
    if not moment.exists:
        raise RecordError(f"{shown} did not exist {when}{_advice(history)}")
    file = moment.file
    if (file.kind if file else history.kind_at(seq)) is FileKind.DIRECTORY:
        raise RecordError(f"{shown} is a folder")
    if file is None or file.kind is FileKind.SPECIAL:
        raise RecordError(f"the record has no content for {shown} {when}")
    if file.kind is FileKind.SYMLINK:
        raise RecordError(f"{shown} is a symlink to {printable(file.link or b'')}")
    content = record.content(file) if file.size else b""
    if isinstance(content, ContentStatus):
        how = f"is kept as a hash only ({file.digest})" if file.digest else "is not kept"
        raise RecordError(f"{shown} {how}: {content.explanation}")
    if moment.exact:
        return content, f"secrets in {shown} are redacted" if file.redacted else None
    kept = "the end of the run" if moment.kept_at == end else f"just before event {moment.kept_at}"
    return content, f"{shown} was not kept {when}; this is the nearest version, from {kept}"


def _advice(history: FileHistory) -> str:
    gone = history.changes.rfind(FileChange.GONE)
    if gone >= 0:
        return f"; it went at event {history.seqs[gone]}, so try --at {history.seqs[gone]}"
    return f"; it appears at event {history.seqs[0]}" if history.seqs else ""
