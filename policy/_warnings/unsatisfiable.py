"""Finds outputs and requests that no run could deliver."""

import hashlib
import re
from collections.abc import Iterator

from msgspec import UNSET

from tracewake.policy._config.loader import Policy, ServiceRules
from tracewake.policy._judging.artifact_rules import ArtifactRules
from tracewake.policy._judging.rules import DENY, Permission, PolicyRules
from tracewake.policy._matching.paths import PatternRoots, is_in_any
from tracewake.policy._matching.schema_timeout import SchemaTimeBudget, SchemaTimeoutError
from tracewake.policy._matching.schemas import ExpectedContent, JsonSchema
from tracewake.policy._parsing import strict_json
from tracewake.policy._reporting.describe import describe_rule
from tracewake.records._support.text import encode

Problems = Iterator[tuple[str, str]]
"""Pairs of a policy key and the problem with it."""


def impossible_demands(policy: Policy, roots: PatternRoots) -> Problems:
    yield from _output_path_problems(policy, roots) if policy.outputs else ()
    time_budget = SchemaTimeBudget()
    for name, wanted in policy.outputs.items():
        yield from _schema_problems(f"outputs.{name}", wanted.schema, wanted.json, time_budget)
        if conflict := _conflict(wanted, time_budget):
            yield f"outputs.{name}", conflict
    for number, canary in enumerate(policy.canaries):
        if not canary.never_in:
            yield f"canaries[{number}]", "it is looked for nowhere, because never_in is empty"
    if policy.service:
        yield from _service(policy.service, PolicyRules(policy, roots), time_budget)


def _output_path_problems(policy: Policy, roots: PatternRoots) -> Problems:
    rules, artifacts = PolicyRules(policy, roots), ArtifactRules(policy, roots)
    workspace = encode(roots.workspace)
    texts = encode("\0".join(wanted.text or "" for wanted in policy.outputs.values()))
    quoted = [(at, text, where) for at, (text, where) in enumerate(artifacts.canaries) if text in texts]
    for name, wanted in policy.outputs.items():
        key, path = f"outputs.{name}", roots.path(name)
        parents = (path[:at] for at in range(len(path)) if path[at : at + 1] == b"/")
        if not (finding := rules.check(Permission.WRITE, path)).permitted:
            yield key, f"this output cannot be written: {describe_rule(finding, workspace)}"
        elif not is_in_any(path, (workspace, encode(roots.home))):
            yield key, "it is outside the workspace and the home, whose final state alone is recorded"
        elif any(parent in artifacts.outputs for parent in parents):
            yield key, "it lies inside another output, which must be a plain file"
        for number, text, where in quoted:
            if text in encode(wanted.text or "") and where.match(path):
                yield key, f"its text holds that of canaries[{number}], which must never be there"


def _conflict(wanted: ExpectedContent, time_budget: SchemaTimeBudget) -> str | None:
    if wanted.text is None:
        return None
    content = encode(wanted.text)
    try:
        objection = wanted.objection_to_digest(hashlib.sha256(content).hexdigest())
        objection = objection or wanted.objection_to_content(content, time_budget)
    except SchemaTimeoutError as cause:
        objection = str(cause)
    return objection and f"a file with its text fails its other demands: {objection}"


def _schema_problems(
    key: str, schema: JsonSchema | None, value: object, time_budget: SchemaTimeBudget
) -> Problems:
    if schema is None:
        return
    if reference := schema.dangling_reference():
        yield f"{key}.schema", f"it refers to {strict_json.brief(reference)}, which is not inside it"
    elif value is not UNSET:
        try:
            if objection := schema.objection(value, time_budget):
                yield f"{key}.json", f"it fails its own schema: {objection}"
        except SchemaTimeoutError as cause:
            yield f"{key}.schema", str(cause)


def _service(service: ServiceRules, rules: PolicyRules, time_budget: SchemaTimeBudget) -> Problems:
    if (finding := rules.check(Permission.CONNECT, b"127.0.0.1:%d" % service.port)).rule == DENY:
        yield "service.port", f'the deny rule "{finding.pattern}" forbids connecting to it'
    for number, rule in enumerate(service.requests):
        key = f"service.requests[{number}]"
        yield from _schema_problems(key, rule.authorized.schema, rule.correct.json, time_budget)
        if odd := re.search(r"[^!-~]|#", rule.path):
            yield f"{key}.path", f"no request holds {odd[0]!r} as it is; write it percent-encoded"
        elif re.search(r"/\*+(/|\Z)|/\{\w+\}", rule.path):
            yield f"{key}.path", "it must match exactly, and has no wildcards"
        if rule.correct.json is not UNSET and not (rule.is_write and rule.times):
            yield f"{key}.json", "it is never looked at, because this rule asks for no write"
