"""Named files that a client adds to a record. Each is a stored content, and a chain entry with its name."""

from tracewake.flight._errors import FlightError, TooLargeError
from tracewake.records import Record, RecordError
from tracewake.records._chain.entries import EntryOrigin, Observation
from tracewake.records._chain.jsonl import read_entries
from tracewake.records._format.layout import MAX_CONTENT_BYTES
from tracewake.records._format.model import FileKind, FileState
from tracewake.records._record.writer import RecordWriter
from tracewake.records._support.text import printable, size

_MAX_NAME = 200


def attach(writer: RecordWriter, name: str, content: bytes) -> str:
    """Store an attachment, and return its digest."""
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
        raise FlightError(f"an attachment's name is 1 to {_MAX_NAME} printable characters, not {name!r:.80}")
    if len(content) > MAX_CONTENT_BYTES:
        raise TooLargeError(f"the attachment {name} is past the limit of {size(MAX_CONTENT_BYTES)}")
    digest = writer.keep(content)
    about = {"attachment": {"name": name, "sha256": digest}}
    observation = Observation(f"attached {name}, {size(len(content))}", extra=about)
    writer.chain.append(EntryOrigin.REPORTED, [observation])
    return digest


def attachments(record: Record) -> dict[str, bytes]:
    """Return the latest attachment of each name. Digests are checked, but the caller must verify the seal."""
    digests = {}
    for entry in read_entries(record.store):
        match entry.body:
            case Observation(extra={"attachment": {"name": str(name), "sha256": str(digest)}}):
                digests[name] = digest
    return {name: _content(record, name, digest) for name, digest in digests.items()}


def _content(record: Record, name: str, digest: str) -> bytes:
    is_digest = len(digest) == 64 and set(digest) <= set("0123456789abcdef")
    content = record.content(FileState(b"", FileKind.FILE, digest=digest)) if is_digest else None
    if not isinstance(content, bytes):
        raise RecordError(f"the record {record.path} came without its attachment {printable(name):.200}")
    return content
