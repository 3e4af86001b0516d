"""Imports an EvalArc evidence folder: one step for each receipt."""

from pathlib import Path

from msgspec.structs import replace

from tracewake.exchange._import.evalarc.folder import EvalArcReceipt, EvalArcStep, EvidenceFolder
from tracewake.exchange._import.evalarc.inventories import InventoryImporter
from tracewake.exchange._import.evalarc.service import JournalImporter
from tracewake.exchange._import.event_writer import header_for, recording
from tracewake.exchange._import.options import ImportOptions, folder
from tracewake.exchange._import.strace.model.context import ImportContext
from tracewake.exchange._import.strace.prescan import prescan
from tracewake.exchange._import.strace.replay import LogReplay
from tracewake.policy._config.loader import parse_policy
from tracewake.policy._judging.rules import PolicyRules
from tracewake.policy._matching.paths import PatternRoots
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import ImportInfo, MarkKind, OutputChunk
from tracewake.records._support.text import encode

_MAX_WORD = 1 << 17


def import_evidence(root: Path, out: Path, options: ImportOptions) -> None:
    evidence = EvidenceFolder(root)
    own = parse_policy(evidence.read("policy.json"), str(root / "policy.json"))
    policy, port = options.policy or own, own.service.port if own.service else None
    workspace = folder(options.workspace) if options.workspace else b"/workspace"
    home = folder(options.home) if options.home else b"/tmp"
    cwd = folder(options.cwd) if options.cwd else None
    start = next((step.log.first.micros for step in evidence.steps if step.log.first), None)
    prescans = [prescan(step.log) for step in evidence.steps]
    sources = dict(sorted(evidence.digests.items()))
    as_spelt = not all(found.labelled for found in prescans)
    imported = ImportInfo(
        format="evalarc", sources=sources, names_as_spelt=as_spelt, inventoried=True, service_port=port
    )
    header = header_for(imported, root.resolve().name, start, workspace, home, options.detail_for(policy))
    with recording(out, replace(header, hash_only=options.hash_only), policy) as sink:
        service = JournalImporter(evidence, sink, port)
        import_context = ImportContext(sink, workspace, header.detail, on_connect=service.on_connect)
        rules = PolicyRules(policy, PatternRoots(header.workspace, header.home))
        inventories = InventoryImporter(evidence, import_context, rules, options.hash_only)
        for step, found in zip(evidence.steps, prescans, strict=True):
            replay = LogReplay(import_context, step.log, found.root, found.cwd or cwd)
            sink.start_step(import_context.secrets.in_command(_argv(step.receipt) or found.argv or (b"?",)))
            service.start(step)
            for entry in replay.entries():
                if entry.micros is not None and start is not None:
                    sink.advance(entry.micros - start)
                    service.catch_up(entry.micros)
                replay.take(entry)
            replay.finish()
            service.finish(step)
            _end_step(import_context, step, replay.exit_code, options.hash_only)
        import_context.finish()
        inventories.write()


def _argv(receipt: EvalArcReceipt) -> tuple[bytes, ...]:
    """Return the command that EvalArc's helper was asked to run. The log's own argv is the helper's."""
    request = receipt.request
    if not (request.command or request.path):
        return ()
    argv = ("sh", "-c", request.command) if request.command else (request.op, request.path)
    return tuple(encode(word)[:_MAX_WORD] for word in argv)


def _end_step(
    import_context: ImportContext, step: EvalArcStep, exit_code: int | None, hash_only: bool
) -> None:
    sink, receipt = import_context.sink, step.receipt
    for failed, what in (
        (not receipt.trace_complete, "its trace is incomplete"),
        (receipt.observer_limit, "its observer reached a limit"),
        (not receipt.service_healthy, "the service was not healthy"),
        (receipt.service_journal_overflow, "the service's journal overflowed"),
    ):
        if failed:
            sink.gap(f"{step.name} says that {what}", None)
    if result := receipt.result:
        exit_code = int(not result.ok) if result.exit_code is None else result.exit_code
        if result.output and not hash_only:
            output = import_context.secrets.in_text(encode(result.output))
            sink.add(StreamName.OUTPUT, OutputChunk(sink.next_seq, sink.step, 1, output))
    if exit_code is not None:
        sink.mark(MarkKind.STEP_ENDED, exit_code=exit_code)
