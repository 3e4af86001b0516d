"""The record: the facts of one run, and how they are stored.

A record is a directory of append-only streams (events, the service journal, output, file versions), a header,
the policy and stored file contents. It holds no verdict: `tracewake.policy` computes that. Nothing here needs
Linux, and everything read from a record is treated as untrusted.

Only the names in `__all__` are public. Each subpackage imports only those listed after it: `_files` (a file's
content at an event), `_record` (reading and writing whole records), `_chain` (the seal), `_storage` (bytes on
disk), `_format` (the stored types) and `_support` (helpers for every package).
"""

from tracewake.records._errors import RecordError, TracewakeError
from tracewake.records._format.events import Event, Operation
from tracewake.records._record.reader import Record, open_record

__all__ = ["Event", "Operation", "Record", "RecordError", "TracewakeError", "open_record"]
