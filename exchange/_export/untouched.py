"""Finds the contents that an export leaves out: those of files that the run neither read nor changed."""

from contextlib import suppress

from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._matching.paths import PatternRoots
from tracewake.records import Record, TracewakeError
from tracewake.records._chain.entries import Observation
from tracewake.records._chain.jsonl import read_entries
from tracewake.records._files.history import WorkspaceHistory
from tracewake.records._format.layout import content_name
from tracewake.records._format.model import FileKind, FileState


def untouched_contents(record: Record) -> set[str]:
    """Return the names of those contents within the record. Anything that a verdict needs is excluded."""
    try:
        policy = parse_policy(record.policy_source(), "the record's policy")
    except TracewakeError:
        return set()  # The record is altered or from a later release, so keep everything.
    rules = ArtifactRules(policy, PatternRoots(record.header.workspace, record.header.home))
    untouched: set[str | None] = set()
    needed = {event.extra.content for event in record.events} | {record.header.environment.source_archive}
    for path, file in WorkspaceHistory.of(record).files.items():
        is_untouched = file.is_pristine and file.first_read is None and not rules.needs_content(path)
        digests = (version.file.redacted or version.file.digest for version in file.versions)
        (untouched if is_untouched else needed).update(digests)
    for entry in read_entries(record.store):
        match entry.body:
            case Observation(extra={"attachment": {"sha256": str(digest)}}):
                needed.add(digest)
    return {content_name(it) for it in untouched - needed if it and _is_intact(record, it)}


def _is_intact(record: Record, digest: str) -> bool:
    """Whether a content matches its hash. Leaving out an altered one would hide the alteration."""
    with suppress(TracewakeError):
        return isinstance(record.content(FileState(b"", FileKind.FILE, digest=digest)), bytes)
    return False
