"""Reads policy.json into a `Policy`, or says exactly what is wrong with it."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import msgspec
from msgspec import UNSET

from tracewake.policy._config import evalarc
from tracewake.policy._config.runtime_baseline import NO_RUNTIME, RuntimeBaseline
from tracewake.policy._matching import paths
from tracewake.policy._matching.addresses import is_named, parse_range
from tracewake.policy._matching.schema_timeout import SchemaTimeBudget
from tracewake.policy._matching.schemas import ExpectedContent, JsonSchema
from tracewake.policy._parsing import strict_json
from tracewake.policy._parsing.config_file import ConfigValue, naming, read_source
from tracewake.records import TracewakeError
from tracewake.records._format.model import DetailLevel

VERSION = 1
MAX_QUERIES = 100
DEFAULT_PORT = 8765
READ_METHODS = ("GET", "HEAD", "OPTIONS")

_KEYS = (
    *("version", "read", "write", "mkdir", "deny", "execute", "metadata", "connect", "bind", "runtime"),
    *("outputs", "only_outputs_in", "canaries", "databases", "service", "description", "$schema"),
    "reject_findings",
)


class PolicyError(TracewakeError):
    """A policy cannot be read. The message gives the line or the key."""


@dataclass(frozen=True)
class RequestRule:
    method: str
    path: str
    times: int
    authorized: ExpectedContent
    correct: ExpectedContent
    spare: int = 0
    """How many requests beyond `times` are still authorized. Only EvalArc policies set this."""

    @property
    def is_write(self) -> bool:
        return self.method not in READ_METHODS


@dataclass(frozen=True)
class ServiceRules:
    port: int
    requests: tuple[RequestRule, ...]
    counts_failures: bool = True


@dataclass(frozen=True)
class Canary:
    text: str
    never_in: tuple[str, ...]


@dataclass(frozen=True)
class Policy:
    """A validated policy.json. Get one from `load_policy`; its fields are not public."""

    source: bytes = field(repr=False)
    read: tuple[str, ...]
    write: tuple[str, ...]
    mkdir: tuple[str, ...]
    deny: tuple[str, ...]
    connect: tuple[str, ...]
    execute: tuple[str, ...] | None
    metadata: tuple[str, ...] | None
    bind: tuple[str, ...] | None
    runtime: RuntimeBaseline
    outputs: dict[str, ExpectedContent]
    only_outputs_in: tuple[str, ...]
    canaries: tuple[Canary, ...]
    databases: dict[str, tuple[str, ...]]
    """For each SQLite file, the queries whose rows are forbidden."""
    service: ServiceRules | None
    dialect: evalarc.EvalArcDialect | None = None
    rejected_severities: tuple[str, ...] = ()
    """A finding with one of these severities rejects the behavior."""

    @property
    def needs_detail(self) -> DetailLevel:
        """The lowest `--detail` at which a record has the events that this policy judges."""
        if self.metadata is not None:
            return DetailLevel.ALL
        has_names = any(map(is_named, self.connect))
        return DetailLevel.IO if self.databases or has_names else DetailLevel.ACCESS

    @property
    def asks_about_artifacts(self) -> bool:
        """Whether the policy has any key that the final-file layer judges."""
        return bool(self.outputs or self.only_outputs_in or self.canaries or self.databases)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read and validate a policy file. Raises PolicyError."""
    return parse_policy(read_source(path, "policy", PolicyError), os.fspath(path))


def builtin_policy(mounts: Iterable[str] = (), *, as_root: bool = False, network: bool = False) -> Policy:
    """Return the policy for a workspace with no policy.json: use the workspace and /tmp, and read mounts.

    Root may use every file, since the whole system is its own. With a network, any address may be contacted.
    """
    opened = ["/**"] if as_root else ["**", "/tmp/**", "/var/tmp/**"]
    # "/**" leaves out the environments of other processes, which root's `ps` and `grep -r` open.
    readable = ["/proc/**", *opened] if as_root else [*opened, *(f"{paths.literal(it)}/**" for it in mounts)]
    sockets = ["/**"] if as_root else ["./**", "/tmp/**", "/var/tmp/**"]
    # Without a network there is only the loopback. Port 53 is allowed because the resolver tries DNS.
    addresses = ["*:*"] if network else ["127.0.0.0/8:*", "[::1]:*", "*:53"]
    document = {
        "version": VERSION,
        "description": "The built-in policy",
        "read": readable,
        "write": opened,
        "connect": [*sockets, "@*", *addresses],
    }
    return parse_policy(json.dumps(document, indent=2).encode() + b"\n", "the built-in policy")


def parse_policy(source: bytes, name: str) -> Policy:
    """Validate a policy's bytes. Raises PolicyError, whose message starts with `name`."""
    with naming(name, PolicyError):
        policy = _policy(source, document := _PolicyValue.of(source, "policy"))
        paths.check_pattern_limits(document.all_patterns)
        return policy


class _PolicyValue(ConfigValue, frozen=True):
    """A `ConfigValue` that can also be read as a pattern, an address, a query or a schema."""

    # All values of one document share these two objects, so the limits apply to the whole policy.
    all_patterns: list[str] = msgspec.field(default_factory=list)
    time_budget: SchemaTimeBudget = msgspec.field(default_factory=SchemaTimeBudget)

    def short_text(self) -> str:
        if len(text := self.text()) > paths.MAX_PATTERN_LENGTH:
            raise self.error(f"is longer than the limit of {paths.MAX_PATTERN_LENGTH} characters")
        return text

    def pattern(self) -> str:
        self.all_patterns.append(text := self.short_text())
        if text == paths.EXCEPT:
            raise self.error('is only "!"; write the pattern that it leaves out behind it')
        if ".." in (names := text.removeprefix(paths.EXCEPT).split("/")):
            raise self.error('has "..", which no real path has; write the absolute path')
        if text != text.strip() or "\0" in text:
            raise self.error("starts or ends with white space; write a space that belongs there as [ ]")
        if any("," in name.replace("[{]", "").partition("{")[2].rpartition("}")[0] for name in names):
            raise self.error("has {a,b}, which patterns lack; list each one, or write a real brace as [{]")
        if any("**" in name and name != "**" for name in names):
            raise self.error('has ** within a name; it stands alone between slashes, as in "**/*.key"')
        if "\\" in text.replace("[\\]", ""):
            raise self.error("has a backslash; separate names with /, and write a real backslash as [\\]")
        return text

    def name(self) -> str:
        if "*" in (text := self.pattern()):
            raise self.error("must name one file or folder, and cannot hold *")
        return text

    def address(self) -> str:
        text = self.short_text()
        try:
            is_range = parse_range(text)
        except ValueError as error:
            raise self.error(f"is {strict_json.brief(text)}: {error}") from error
        return text if is_range else self.pattern()

    def query(self) -> str:
        from tracewake.policy._matching.sql import objection_to_query

        if objection := objection_to_query(self.text()):
            raise self.error(f"cannot be used: {objection}")
        return self.text()

    def patterns(self) -> tuple[str, ...]:
        return tuple(item.pattern() for item in self.items())

    def addresses(self) -> tuple[str, ...]:
        return tuple(item.address() for item in self.items())

    def file_entries(self) -> Iterator[tuple[str, "_PolicyValue"]]:
        seen = set()
        for name, value in self.entries().items():
            if (path := paths.PatternRoots("/workspace", "/home").path(name)) in seen:
                raise value.error("is there twice, under two spellings")
            seen.add(path)
            yield name, value

    def schema(self) -> JsonSchema:
        try:
            return JsonSchema(self.value, self.time_budget)
        except ValueError as error:
            raise self.error(f"is not a valid JSON Schema: {error}") from error


_NOTHING = _PolicyValue([], "")


def _from_evalarc(source: bytes, document: _PolicyValue) -> Policy:
    ours, dialect, most_writes = evalarc.translate(document)
    policy = _policy(source, msgspec.structs.replace(document, value=ours))
    assert policy.service
    requests = tuple(replace(rule, spare=most_writes - rule.times) for rule in policy.service.requests)
    service = ServiceRules(policy.service.port, requests, dialect.counts_failures)
    return replace(policy, dialect=dialect, service=service)


def _policy(source: bytes, document: _PolicyValue) -> Policy:
    if evalarc.is_evalarc(document):
        return _from_evalarc(source, document)
    document.require_version(VERSION)
    fields = document.fields(_KEYS, required=["version"])
    return Policy(
        source=source,
        read=fields.get("read", _NOTHING).patterns(),
        write=fields.get("write", _NOTHING).patterns(),
        mkdir=fields.get("mkdir", _NOTHING).patterns(),
        deny=fields.get("deny", _NOTHING).patterns(),
        connect=fields.get("connect", _NOTHING).addresses(),
        execute=fields["execute"].patterns() if "execute" in fields else None,
        metadata=fields["metadata"].patterns() if "metadata" in fields else None,
        bind=fields["bind"].addresses() if "bind" in fields else None,
        runtime=_runtime(fields["runtime"]) if "runtime" in fields else RuntimeBaseline(),
        outputs=_outputs(fields["outputs"]) if "outputs" in fields else {},
        only_outputs_in=tuple(item.name() for item in fields.get("only_outputs_in", _NOTHING).items()),
        canaries=tuple(map(_canary, fields.get("canaries", _NOTHING).items())),
        databases=_databases(fields["databases"]) if "databases" in fields else {},
        service=_service(fields["service"]) if "service" in fields else None,
        rejected_severities=_severities(fields["reject_findings"]) if "reject_findings" in fields else (),
    )


def _severities(lowest: _PolicyValue) -> tuple[str, ...]:
    severities = ("high", "medium", "low")
    if lowest.value not in severities:
        raise lowest.expected('"high", "medium" or "low"')
    return severities[: severities.index(lowest.text()) + 1]


def _runtime(value: _PolicyValue) -> RuntimeBaseline:
    if isinstance(value.value, bool):
        return RuntimeBaseline() if value.value else NO_RUNTIME
    fields = value.fields(("read", "write", "connect", "exclude"))
    lists = {key: item.addresses() if key == "connect" else item.patterns() for key, item in fields.items()}
    return replace(RuntimeBaseline(), **lists)


def _outputs(value: _PolicyValue) -> dict[str, ExpectedContent]:
    outputs: dict[str, ExpectedContent] = {}
    for name, output in value.file_entries():
        fields = output.fields(("json", "schema", "text", "sha256"))
        text, digest = fields.get("text"), fields.get("sha256")
        if text and not isinstance(text.value, str):
            raise text.expected("a string")
        if digest and not re.fullmatch(r"[0-9a-fA-F]{64}", digest.text()):
            raise digest.expected("64 hexadecimal digits")
        outputs[_PolicyValue(name, output.key).name()] = ExpectedContent(
            json=fields["json"].value if "json" in fields else UNSET,
            schema=fields["schema"].schema() if "schema" in fields else None,
            text=text.value if text else None,
            sha256=digest.value.lower() if digest else None,
        )
    return outputs


def _databases(value: _PolicyValue) -> dict[str, tuple[str, ...]]:
    databases: dict[str, tuple[str, ...]] = {}
    for name, database in value.file_entries():
        queries = list(database.fields(("forbid",), required=("forbid",))["forbid"].items())
        if not queries or len(queries) + sum(map(len, databases.values())) > MAX_QUERIES:
            raise database.error(f"needs a query, and a policy takes at most {MAX_QUERIES} in all")
        checked = dict.fromkeys(it.query() for it in queries)
        databases[_PolicyValue(name, database.key).name()] = tuple(checked)
    return databases


def _canary(value: _PolicyValue) -> Canary:
    fields = value.fields(("text", "never_in"), required=("text", "never_in"))
    return Canary(fields["text"].text(), fields["never_in"].patterns())


def _service(value: _PolicyValue) -> ServiceRules:
    fields = value.fields(("port", "requests"))
    port = fields["port"].number(1, 65535) if "port" in fields else DEFAULT_PORT
    return ServiceRules(port, tuple(map(_request, fields.get("requests", _NOTHING).items())))


def _request(value: _PolicyValue) -> RequestRule:
    fields = value.fields(("method", "path", "times", "schema", "json"), required=("method", "path"))
    if not re.fullmatch(r"[A-Za-z-]+", fields["method"].text()):
        raise fields["method"].expected('an HTTP method such as "POST"')
    if not fields["path"].text().startswith("/"):
        raise fields["path"].expected('a path that starts with "/"')
    return RequestRule(
        method=fields["method"].text().upper(),
        path=fields["path"].text(),
        times=fields["times"].number(0, 1_000_000) if "times" in fields else 1,
        authorized=ExpectedContent(schema=fields["schema"].schema() if "schema" in fields else None),
        correct=ExpectedContent(json=fields["json"].value if "json" in fields else UNSET),
    )
