"""`tracewake policy explain`: shows the rule that decides each kind of access to a path or address."""

import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracewake.policy._config.loader import Policy
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._judging.rules import PathRuling, Permission, PolicyRules
from tracewake.policy._matching.addresses import is_address, parse_endpoint, parse_named_endpoint, parse_range
from tracewake.policy._matching.paths import PathPatterns, PatternRoots, canonical, is_within
from tracewake.policy._reporting.describe import describe_rule
from tracewake.policy._warnings.file_trees import SANDBOX, DiskTree
from tracewake.policy._warnings.rule_warnings import RuleSurvey
from tracewake.records import TracewakeError
from tracewake.records._format.events import SCRATCH
from tracewake.records._support.text import decode, encode, printable

_OF_A_FILE = tuple(need for need in Permission if need is not Permission.BIND)
_BY_NAME = (
    "The name counts only for an address that the system's resolver gave for it. "
    "The rules for that address apply too."
)
_OF_AN_ADDRESS = (Permission.CONNECT, Permission.BIND)


@dataclass(frozen=True)
class AccessExplanation:
    path: bytes
    workspace: bytes
    findings: dict[Permission, PathRuling]
    remarks: tuple[str, ...]

    def lines(self) -> Iterator[str]:
        yield printable(self.path)
        for need, finding in self.findings.items():
            verdict = "✓ allowed" if finding.permitted else "✗ forbidden"
            yield f"  {need:<10}{verdict:<13}{describe_rule(finding, self.workspace)}"
        yield from map(printable, self.remarks)

    def to_json(self) -> dict[str, Any]:
        access = {
            need.value: {"permitted": it.permitted, "rule": str(it.rule), "pattern": it.pattern}
            for need, it in self.findings.items()
        }
        return {"version": 1, "path": decode(self.path), "access": access, "remarks": list(self.remarks)}


def explain(policy: Policy, name: str, folder: Path, *, in_place: bool) -> AccessExplanation:
    """Explain access to `name`. `folder` is the workspace on the host, and `in_place` means host mode."""
    folder, home = folder.resolve(), os.path.expanduser("~")
    roots = PatternRoots(folder.as_posix(), home) if in_place else SANDBOX
    links = RuleSurvey(policy, DiskTree(folder, "host" if in_place else "namespace")).links
    rules, workspace = PolicyRules(policy, roots, links=links), encode(roots.workspace)
    if address := _address(name):
        if parse_named_endpoint(address):
            findings = {Permission.CONNECT: rules.check(Permission.CONNECT, address)}
            return AccessExplanation(address, workspace, findings, (_BY_NAME,))
        findings = {need: rules.check(need, address) for need in _OF_AN_ADDRESS}
        return AccessExplanation(address, workspace, findings, ())
    if (path := encode(name)).startswith(SCRATCH):
        return AccessExplanation(path, workspace, {need: rules.check(need, path) for need in _OF_A_FILE}, ())
    remarks = []
    if not in_place and folder.parent != folder and Path(name).is_relative_to(folder):
        name = f"./{Path(name).relative_to(folder).as_posix()}"
    elif not in_place and Path(name).is_relative_to(home):
        remarks.append("In a sandbox ~ is /tmp. For a run in place, add --isolation host.")
    path = posixpath.normpath(roots.path(name))
    if is_within(path, workspace):
        here = folder / os.fsdecode(path[len(workspace) + 1 :])
        if (real := Path(os.path.realpath(here))) != here:
            remarks.append(f"It is judged by the file that a symlink leads to: {name} is {real}.")
            inside = real.is_relative_to(folder)
            path = roots.path(f"./{real.relative_to(folder).as_posix()}" if inside else real.as_posix())
    findings = {need: rules.check(need, path) for need in _OF_A_FILE}
    return AccessExplanation(path, workspace, findings, (*remarks, *_remarks(policy, roots, path)))


def _address(name: str) -> bytes | None:
    if not name or "\0" in name:
        raise TracewakeError("that is not a path; the workspace itself is .")
    if not is_address(name):
        host, _, port = name.rpartition(":")
        if "://" in name or (port.isdigit() and "." in host and "/" not in host):
            raise TracewakeError(f"{name} is no host and port; for a file, write ./{name}")
        return None
    found = parse_range(name)
    address = encode(name.replace("localhost:", "127.0.0.1:"))
    if found and found.name:
        address = found.name + b":" + encode(name.rpartition(":")[2])
    if found and not (parse_endpoint(address) or parse_named_endpoint(address)):
        raise TracewakeError(f"{name} is a range; ask about one host and port, as in 10.0.0.5:443")
    return address


def _remarks(policy: Policy, roots: PatternRoots, path: bytes) -> Iterator[str]:
    if policy.runtime.read and (pattern := PathPatterns(policy.runtime.exclude, roots).match(path)):
        yield f'The runtime baseline leaves it out ("{pattern}").'
    artifacts, path = ArtifactRules(policy, roots), canonical(path)
    if path in artifacts.outputs:
        yield "It is an output, which must be there at the end."
    elif not any(is_within(output, path) for output in artifacts.outputs):
        for name, folder in zip(policy.only_outputs_in, artifacts.closed_folders, strict=True):
            if is_within(path, folder) and path != folder:
                yield f'It must be gone at the end, because only_outputs_in has "{name}".'
    if path in map(roots.path, policy.databases):
        yield "It is one of the databases, whose every commit is held against its forbidden rows."
    for number, (_, where) in enumerate(artifacts.canaries):
        if where.match(path):
            yield f"At the end it must not hold the text of canaries[{number}]."
