"""The record: the facts of one run, and how they are stored.

A record is a folder of append-only streams (events, the service journal, output, file versions),
a header, the policy and the file contents that were kept. It holds no verdict: `tracewake.policy`
computes that. Nothing here needs Linux, and everything read from a record is treated as untrusted.

The names below are public. Modules that start with an underscore are not.
"""

from tracewake.records._errors import RecordError, TracewakeError
from tracewake.records._format.events import Event, Operation
from tracewake.records._record.reader import Record, open_record

__all__ = ["Event", "Operation", "Record", "RecordError", "TracewakeError", "open_record"]
