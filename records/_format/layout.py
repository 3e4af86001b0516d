"""The names of the files in a record, and how large they may be."""

from enum import StrEnum

HEADER = "record.json"
POLICY = "policy.json"
END = "end.json"
CHAIN = "chain.jsonl"
SEAL = "seal.json"
CONTENTS = "contents"

MAX_DOCUMENT_BYTES = 4 << 20
MAX_CONTENT_BYTES = 16 << 20
"""A larger file is kept as a hash only."""


class StreamName(StrEnum):
    EVENTS = "events.tws"
    JOURNAL = "journal.tws"
    OUTPUT = "output.tws"
    MARKS = "marks.tws"
    VERSIONS = "versions.tws"
    FIRST_INVENTORY = "inventory-first.tws"
    LAST_INVENTORY = "inventory-last.tws"


def content_name(digest: str) -> str:
    return f"{CONTENTS}/{digest}"
