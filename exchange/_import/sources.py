"""Detects the format of a source, and passes the source to the importer for that format."""

from pathlib import Path

from tracewake.exchange._import.evalarc.folder import is_evidence
from tracewake.exchange._import.evalarc.importer import import_evidence
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.options import ImportOptions
from tracewake.exchange._import.strace.importer import import_log
from tracewake.exchange._import.strace.parse.log_files import find_log
from tracewake.records._format.layout import HEADER

_KINDS = "a strace log, an EvalArc evidence folder, a computer-use log or a pack"
_PACK_OR_JSON_STARTS = (b"PK", b"[", b"{")


def import_source(source: Path, out: Path, options: ImportOptions) -> None:
    """Import `source` as a new record at `out`. A failure leaves no record behind."""
    try:
        if is_evidence(source):
            import_evidence(source, out, options)
        elif source.is_dir() and (source / HEADER).exists():
            raise SourceError("it is a record already, which review and replay open as it is")
        elif source.exists() and not (source.is_file() or source.is_dir()):
            raise SourceError("it is not a file, and a log is read twice; save it first")
        elif log := find_log(source):
            import_log(log, out, options)
        else:
            _import_other(source, out, options)
    except SourceError as error:
        raise SourceError(f"cannot import {source}: {error}") from error


def _import_other(source: Path, out: Path, options: ImportOptions) -> None:
    from tracewake.flight._import import import_record

    if not source.exists():
        raise SourceError(f"there is no such file or folder, and no {source.name}.PID from strace -ff")
    if source.is_dir():
        raise SourceError("it holds neither evidence/observation.json nor the NAME.PID files of strace -ff")
    with open(source, "rb") as file:
        start = file.read(4096).removeprefix(b"\xef\xbb\xbf")
    if not start:
        raise SourceError("it is empty")
    if not start.lstrip().startswith(_PACK_OR_JSON_STARTS):
        raise SourceError(f"it is not {_KINDS}")
    if options != ImportOptions(hash_only=options.hash_only):
        raise SourceError("of the options, only --hash-only applies to a computer-use log or a pack")
    import_record(source, out, hash_only=options.hash_only)
