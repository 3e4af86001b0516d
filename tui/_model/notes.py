"""A reviewer's bookmarks and notes. They are stored beside the record, because its contents are sealed."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tracewake.records import Record, TracewakeError
from tracewake.records._format.layout import MAX_DOCUMENT_BYTES
from tracewake.records._storage.store import DirectoryStore, read_whole
from tracewake.records._support.text import printable

SUFFIX = ".notes.json"
MAX_NOTE_LENGTH = 2000


class _NotesFile(msgspec.Struct, frozen=True):
    version: Literal[1]
    run_id: str
    notes: dict[int, str]
    """By event number. A bookmark is an empty note."""


class ReviewerNotes:
    def __init__(self, record: Record) -> None:
        self.path = Path(f"{record.path.resolve()}{SUFFIX}")
        self.by_event: dict[int, str] = {}
        self.problem: str | None = None
        self._run_id = printable(record.header.run_id)
        try:
            self.by_event = self._read()
        except TracewakeError as error:
            self.problem = str(error)

    def set(self, seq: int, text: str | None) -> None:
        """Save a note, or with None remove it. A notes file that cannot be read is never overwritten."""
        notes = self._read()  # Another viewer may have added notes.
        if text is None:
            notes.pop(seq, None)
        else:
            notes[seq] = printable(text)
        stored = msgspec.json.encode(_NotesFile(1, self._run_id, dict(sorted(notes.items()))))
        fresh = self.path.with_name(f".notes-{secrets.token_hex(4)}")
        try:
            fresh.write_bytes(msgspec.json.format(stored) + b"\n")
            os.replace(fresh, self.path)
        except OSError as error:
            with suppress(OSError):
                fresh.unlink()
            raise TracewakeError(f"cannot write {self.path}: {error.strerror}") from error
        self.by_event = notes

    def _read(self) -> dict[int, str]:
        try:
            source = read_whole(DirectoryStore(self.path.parent), self.path.name, MAX_DOCUMENT_BYTES)
            stored = None if source is None else msgspec.json.decode(source, type=_NotesFile)
        except (TracewakeError, msgspec.DecodeError, ValueError, RecursionError) as error:
            raise TracewakeError(f"cannot read the notes in {self.path}: {error}") from error
        if stored and stored.run_id != self._run_id:
            raise TracewakeError(f"the notes in {self.path} are about another run; move them away")
        return stored.notes if stored else {}
