"""Imports a strace log that is not part of an EvalArc evidence folder."""

import os
import posixpath
import shlex
from pathlib import Path

from tracewake.exchange._import.event_writer import header_for, recording
from tracewake.exchange._import.limits import SourceError
from tracewake.exchange._import.options import ImportOptions, folder
from tracewake.exchange._import.strace.checks.advice import unfiltered_command
from tracewake.exchange._import.strace.model.assumptions import FILTERED
from tracewake.exchange._import.strace.model.context import ImportContext
from tracewake.exchange._import.strace.parse.arguments import NotInLogError
from tracewake.exchange._import.strace.parse.log import StraceLog
from tracewake.exchange._import.strace.parse.prefix import TimestampFormat
from tracewake.exchange._import.strace.prescan import prescan
from tracewake.exchange._import.strace.replay import LogReplay
from tracewake.policy import load_policy
from tracewake.policy._config.loader import builtin_policy
from tracewake.records._format.model import ImportInfo, MarkKind
from tracewake.records._support.redaction import SecretRedactor
from tracewake.records._support.text import decode, printable, truncate

_MAX_TITLE = 56


def import_log(log: StraceLog, out: Path, options: ImportOptions) -> None:
    found = prescan(log)
    stated = folder(options.cwd) if options.cwd else None
    if stated and found.cwd and stated != found.cwd:
        raise SourceError(f"the log starts in {printable(found.cwd)}, not in the --cwd {printable(stated)}")
    cwd = _normalized(found.cwd) or stated
    workspace = folder(options.workspace) if options.workspace else cwd or folder(".")
    home = folder(options.home) if options.home else _normalized(found.home)
    home = home or folder(os.path.expanduser("~"))
    beside = workspace.rstrip(b"/") + b"/policy.json"
    policy = options.policy or (load_policy(decode(beside)) if os.path.isfile(beside) else builtin_policy())

    start = log.first.micros if log.first else None
    sources = {file.name: file.hashes.sha256 for file in log.files.values() if file.hashes}
    digests = dict(sorted(sources.items()))
    imported = ImportInfo(format="strace", sources=digests, names_as_spelt=not found.labelled)
    secrets = SecretRedactor()
    argv = secrets.in_command(found.argv)
    title = truncate(shlex.join(map(decode, argv)) or log.name, _MAX_TITLE)
    date = start if log.clock.timing is TimestampFormat.DATE else None
    header = header_for(imported, title, date, workspace, home, options.detail_for(policy))

    with recording(out, header, policy) as sink:
        is_local = os.path.isdir(workspace)
        import_context = ImportContext(sink, workspace, header.detail, secrets, is_local=is_local)
        replay = LogReplay(import_context, log, found.root, cwd)
        sink.start_step(argv or (b"?",))
        for entry in replay.entries():
            if entry.micros is not None and start is not None and log.ordered:
                sink.advance(entry.micros - start)
            replay.take(entry)
        replay.finish()
        import_context.finish()
        if sink.has_gap(FILTERED):
            sink.gap(f"record it again with no filter: {unfiltered_command(log, found.root)}", None)
        if options.policy is None and _was_changed(import_context, beside):
            sink.gap("the run changed the workspace's policy.json; name a policy with --policy", None)
        if replay.exit_code is not None:
            sink.mark(MarkKind.STEP_ENDED, exit_code=replay.exit_code)


def _normalized(path: bytes | None) -> bytes | None:
    if not path or not path.startswith(b"/") or b"\0" in path:
        return None
    return posixpath.normpath(b"/" + path.lstrip(b"/"))


def _was_changed(import_context: ImportContext, path: bytes) -> bool:
    try:
        file = import_context.names.lookup(path).file
    except NotInLogError:
        return False
    return file.changed or file.moved or file.linked
