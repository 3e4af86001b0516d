"""JUnit XML: a suite for each case, and a test for each of its layers."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tracewake.exchange._export.source import ExportSource, JudgedCase, LayerStatus, UnjudgedCase
from tracewake.exchange._export.text import line
from tracewake.policy._judging.verdict import Layer
from tracewake.policy._reporting.describe import summarize_violations
from tracewake.records._chain.dsse import fingerprint

MAX_REASONS = 100
_LAYERS = tuple(layer for layer in Layer if layer is not Layer.OVERALL)
_ELEMENTS = {LayerStatus.ACCEPTED: None, LayerStatus.REJECTED: "failure", LayerStatus.NOT_ASKED: "skipped"}
"""The XML element for each status. Any other status is an error, since CI shows "skipped" as a pass."""
_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def report(source: ExportSource) -> Iterator[bytes]:
    totals: Counter[str] = Counter()
    # The totals go first in the file but are known last, so the suites wait in a temporary file.
    with tempfile.TemporaryFile() as suites:
        for result in source.judged():
            suite = _suite(result, source.study.label)
            totals.update({name: int(suite.attrib[name]) for name in ("tests", "failures", "errors")})
            suites.write(tostring(suite, "utf-8") + b"\n")
        counts = {key: str(n) for key, n in totals.items()}
        root = Element("testsuites", counts, name=line(source.study.title))
        yield b'<?xml version="1.0" encoding="UTF-8"?>\n'
        yield tostring(root, "utf-8", short_empty_elements=False).removesuffix(b"</testsuites>") + b"\n"
        suites.seek(0)
        yield from suites
    yield b"</testsuites>\n"


def _suite(result: JudgedCase | UnjudgedCase, label: str) -> Element:
    name = line(result.case.name)
    suite = Element("testsuite", name=name, time=f"{_seconds(result):.3f}")
    properties = SubElement(suite, "properties")
    for key, value in (_properties(result) | {"label": label}).items():
        if value:
            SubElement(properties, "property", name=key, value=line(value))
    for layer in _LAYERS:
        test = SubElement(suite, "testcase", classname=name, name=layer.value, time="0")
        standing = result.standing(layer)
        if element := _ELEMENTS.get(standing, "error"):
            reasons = _reasons(result, layer) or ["the policy asks nothing of this layer"]
            found = SubElement(test, element, message=reasons[0])
            if element != "skipped":
                found.set("type", standing.value)
                found.text = "\n".join(reasons)
        elif layer is Layer.EVIDENCE:
            # Few CI systems show properties, so system-out says when a pass rests on an imported log.
            SubElement(test, "system-out").text = "\n".join(_reasons(result, layer))
        if layer is Layer.BEHAVIOR and isinstance(result, JudgedCase) and result.review.warnings:
            warnings = (f"warning: {line(it, 1000)}" for it in result.review.warnings)
            SubElement(test, "system-err").text = "\n".join(warnings)
    suite.attrib |= {key: str(len(suite.findall(path))) for key, path in _COUNTS.items()}
    indent(suite)
    return suite


def _seconds(result: JudgedCase | UnjudgedCase) -> float:
    last = result.record.event(len(result.record.events)) if isinstance(result, JudgedCase) else None
    return last.time if last else 0


def _properties(result: JudgedCase | UnjudgedCase) -> dict[str, str]:
    case = result.case
    found = {"verdict": result.standing().value, "condition": case.condition, "outcome": case.outcome}
    if isinstance(result, UnjudgedCase):
        return found
    seal = result.review.seal
    signer = fingerprint(seal.signer) if seal.signer else ""
    found |= {"imported": result.imported or "", "isolation": result.record.header.isolation.mode}
    return found | {"run_id": result.record.header.run_id, "seal": seal.integrity.value, "signer": signer}


def _reasons(result: JudgedCase | UnjudgedCase, layer: Layer) -> list[str]:
    if isinstance(result, UnjudgedCase):
        return [line(result.cause)]
    found = [(reason.text, reason.seq) for reason in result.review.layers[layer].reasons]
    if layer is Layer.BEHAVIOR:
        groups = summarize_violations(result.review.violations, result.record.workspace)
        position = 0 if result.review.valid else len(found)
        reasons = [("; ".join((it.action, *it.resolution, it.rule)), it.seq) for it in groups]
        found[position:position] = reasons
    more = [f"and {len(found) - MAX_REASONS:,} more"] if len(found) > MAX_REASONS else []
    return [line(text, 1000) + (f" (event {seq})" if seq else "") for text, seq in found[:MAX_REASONS]] + more
