"""The final-file layer: what the run left behind, judged from the last inventory."""

from collections.abc import Iterable, Iterator

from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._judging.inventory_check import is_unlisted
from tracewake.policy._judging.verdict import LayerVerdict, VerdictReason, VerdictState
from tracewake.policy._matching.paths import canonical, is_in_any, is_within
from tracewake.policy._matching.schema_timeout import SchemaTimeoutError
from tracewake.policy._matching.schemas import ExpectedContent
from tracewake.records import Record, RecordError
from tracewake.records._format.model import ContentStatus, FileKind, FileState
from tracewake.records._support.text import decode, relative


class _MissingContentError(Exception):
    """The record does not have what is needed to judge a file."""


def judge_artifacts(
    record: Record, rules: ArtifactRules, files: Iterable[FileState], unsure: Iterable[bytes]
) -> LayerVerdict:
    """Return the final-file verdict. It is invalid if the record lacks something that the policy checks.

    `files` are those that the agent left. At the `unsure` paths, the record cannot tell what the agent left.
    """

    def name_of(path: bytes) -> str:
        return decode(relative(path, record.workspace))

    faults: list[tuple[bytes, str]] = []
    outside = (path for path in rules.inspected if not is_in_any(path, record.inventoried))
    lacking = [(it, f"{decode(it)} is outside the folders whose final state is recorded") for it in outside]
    for path in filter(rules.is_about, unsure):
        lacking.append((path, f"the agent and a scorer both changed {name_of(path)}"))
    found = set()
    for file in files:
        name, path = name_of(file.path), canonical(file.path)
        if is_unlisted(file) and any(is_within(path, it) or is_within(it, path) for it in rules.inspected):
            lacking.append((file.path, f"the folder {name} could not be listed"))
        try:
            faults += [(file.path, f"{name} {fault}") for fault in _faults(record, rules, file)]
        except (_MissingContentError, RecordError) as cause:
            lacking.append((file.path, f"the policy needs the content of {name}, but {cause}"))
        except SchemaTimeoutError as cause:
            lacking.append((file.path, f"{name} could not be judged: {cause}"))
        if path in rules.outputs:
            if path in found:
                faults.append((file.path, f"{name} exists in two Unicode spellings"))
            found.add(path)
    faults += [(path, f"{name_of(path)} is missing") for path in rules.outputs if path not in found]
    state = VerdictState.INVALID if lacking else VerdictState.REJECTED if faults else VerdictState.ACCEPTED
    reasons = lacking or faults or [(path, f"{name_of(path)} is as asked") for path in rules.outputs]
    return LayerVerdict(state, tuple(VerdictReason(text, path=path) for path, text in reasons))


def _faults(record: Record, rules: ArtifactRules, file: FileState) -> Iterator[str]:
    path = canonical(file.path)
    if path in rules.outputs:
        if objection := _objection(record, rules, file, rules.outputs[path]):
            yield f"is wrong: {objection}"
    elif file.kind is not FileKind.DIRECTORY or not _is_expected_folder(rules, path):
        for folder in rules.closed_folders:
            if is_within(path, folder):
                name = decode(relative(folder, record.workspace))
                yield f"is not one of the outputs, and only those may be in {name}/"
                break
    is_other_link = file.kind is FileKind.SYMLINK and path not in (*rules.outputs, *rules.closed_folders)
    if is_other_link and any(is_within(place, path) for place in rules.inspected):
        yield "is a symlink, and the policy asks about what it leads to"
    for number, (text, where) in enumerate(rules.canaries):
        if where.match(path):
            content = _content(record, rules, file) if file.kind is FileKind.FILE else file.link or b""
            if text in content or text in file.path:
                yield f"holds the text of canaries[{number}]"


def _is_expected_folder(rules: ArtifactRules, path: bytes) -> bool:
    return path in rules.closed_folders or any(is_within(output, path) for output in rules.outputs)


def _objection(record: Record, rules: ArtifactRules, file: FileState, wanted: ExpectedContent) -> str | None:
    if file.kind is not FileKind.FILE:
        return f"it is a {'special file' if file.kind is FileKind.SPECIAL else file.kind}, not a plain file"
    if file.digest is None and wanted != ExpectedContent():
        is_unread = file.keeping is ContentStatus.UNREAD
        raise _MissingContentError("it was not read" if is_unread else "it was too large to hash")
    if (objection := wanted.objection_to_digest(file.digest)) or not wanted.needs_content:
        return objection
    return wanted.objection_to_content(_content(record, rules, file), rules.time_budget)


def _content(record: Record, rules: ArtifactRules, file: FileState) -> bytes:
    # The observer checked that redaction keeps the verdict under the run's own policy, but under no other.
    if file.redacted and rules.source != record.policy_source():
        raise _MissingContentError("it holds a secret, and the record has only a redacted copy")
    content = record.content(file)
    if isinstance(content, ContentStatus):
        kept = "only its" if file.digest else "no"
        raise _MissingContentError(f"the record has {kept} hash: {content.explanation}")
    return content
