"""Decides whether the policy permits one file or network event, without looking at other events."""

import posixpath
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tracewake.policy._config.loader import Policy
from tracewake.policy._config.runtime_baseline import OTHERS_SECRETS, SYSTEM_FOLDERS
from tracewake.policy._matching import addresses
from tracewake.policy._matching.addresses import (
    OWN_SOCKETS,
    AddressPatterns,
    destination,
    parse_named_endpoint,
)
from tracewake.policy._matching.aliases import PathAliases
from tracewake.policy._matching.paths import EXCEPT, PathPatterns, PatternRoots, canonical, literal
from tracewake.records import Event, Operation
from tracewake.records._format.events import NO_EXTRA, SCRATCH, named_endpoints
from tracewake.records._format.model import RULES_VERSION, HarnessPhase, RecordHeader

AnyPatterns = PathPatterns | AddressPatterns
_CACHED_RULINGS = 1 << 15
_SYSTEM_PREFIXES = tuple(f"{folder}/".encode() for folder in SYSTEM_FOLDERS)
BYTECODE_PATH = re.compile(rb"/__pycache__(/[^/]+\.pyc(\.\d+)?)?\Z")
_MERGED_INTO_USR = re.compile(r"\A(!?)(/(s?bin|lib(32|64|x32)?)(/|\Z))")
_MISSING = ("ENOENT", "ENOTDIR")
_PROCESS_FOLDER = re.compile(rb"\A/proc/\d+/")


class Permission(StrEnum):
    """A kind of permission. Each is granted by the policy key of the same name."""

    READ = "read"
    WRITE = "write"
    MKDIR = "mkdir"
    EXECUTE = "execute"
    METADATA = "metadata"
    CONNECT = "connect"
    BIND = "bind"


REQUIRED_PERMISSION = {
    Operation.OPEN_READ: Permission.READ,
    Operation.READ: Permission.READ,
    Operation.MAP_READ: Permission.READ,
    Operation.LINK: Permission.READ,
    Operation.OPEN_WRITE: Permission.WRITE,
    Operation.WRITE: Permission.WRITE,
    Operation.MAP_WRITE: Permission.WRITE,
    Operation.CREATE: Permission.WRITE,
    Operation.TRUNCATE: Permission.WRITE,
    Operation.REMOVE: Permission.WRITE,
    Operation.RENAME: Permission.WRITE,
    Operation.SYMLINK: Permission.WRITE,
    Operation.METADATA_WRITE: Permission.WRITE,
    Operation.MKDIR: Permission.MKDIR,
    Operation.EXECUTE: Permission.EXECUTE,
    Operation.METADATA: Permission.METADATA,
    Operation.CONNECT: Permission.CONNECT,
    Operation.SEND: Permission.CONNECT,
    Operation.BIND: Permission.BIND,
}


class PathRuling(Struct, frozen=True, gc=False):
    """The ruling on one path or address of an event. A rename, for example, has two."""

    path: bytes
    permitted: bool
    rule: str
    """The policy key that decided. For a violation it is `deny`, or the key that lacks a grant."""
    pattern: str | None = None
    """The entry under that key which matched."""
    objection: str | None = None
    """Why a service request was not authorized, or what a database commit added."""
    link: bytes | None = None
    """The symlink alias of `path` that `pattern` matched, if it does not match `path` itself."""


class EventRuling(Struct, frozen=True, gc=False):
    findings: tuple[PathRuling, ...] = ()
    permitted: bool = True
    noise: bool = False
    """True for runtime-baseline accesses, probes and default grants, which a reader can skip."""
    uncharged: HarnessPhase | None = None
    """The harness phase, if the event is the harness's, and so permitted whatever the policy says."""

    @classmethod
    def of(cls, *findings: PathRuling) -> "EventRuling":
        permitted = all(finding.permitted for finding in findings)
        noise = permitted and all(finding.rule in _NOISE for finding in findings)
        return cls(findings, permitted, noise)

    def on(self, event: Event) -> dict[str, Any]:
        """Return the event with this ruling, as one line of `tracewake events --json`."""
        return event.to_json() | {"permitted": self.permitted, "uncharged": self.uncharged}


RUNTIME = "runtime"
PROBE = "probe"
"""The `rule` for a lookup of a missing path, or a mkdir of an existing one. Only `deny` forbids these."""
DEFAULT = "default"
"""The `rule` for an access that is allowed because the policy lacks the key that would restrict it."""
_NOISE = (RUNTIME, PROBE, DEFAULT)
PARENT = "parent"
"""The `rule` for creating a parent directory of a path that `write` or `mkdir` grants."""
OWN_FILES = "own-files"
"""A keyword for `read`: files with a credential's name that the run created, such as a test's `.env`."""
DENY = "deny"
APPROVED = "approved"
"""The `rule` for an access that the policy forbids, and that a person allowed under --ask."""
UNCHARGED = "uncharged"
"""The `rule` for a harness's access that the policy would forbid to the agent."""
NOTHING_TO_JUDGE = EventRuling()
_recent_rules: "deque[tuple[Policy, object, PolicyRules]]" = deque(maxlen=4)


class PolicyRules:
    """A policy compiled for one run. `ruling` judges an event, and `check` one permission on one path."""

    def __init__(
        self,
        policy: Policy,
        roots: PatternRoots,
        toolchains: Iterable[str] = (),
        version: int = RULES_VERSION,
        links: Sequence[tuple[str, str]] = (),
        honours_approvals: bool = False,
    ) -> None:
        """`version` (of the built-in rules) and `links` (symlink, target) come from a record's header.

        What a person allowed under --ask is an exception to the run's own policy, and to no other.
        """
        self._honours_approvals = honours_approvals
        self._aliases = PathAliases(links)
        self.roots = roots
        self._dialect = policy.dialect
        is_version_1 = version < 2 or policy.dialect is not None
        runtime = policy.runtime.in_version_1() if is_version_1 else policy.runtime
        self._allows_own_sockets = OWN_SOCKETS in policy.connect
        self._allows_unfollowed_symlinks = not is_version_1
        self._allows_own_files = OWN_FILES in policy.read
        self._execute_entries = PathPatterns(() if is_version_1 else _merged(policy.execute or ()), roots)
        self._others_secrets = PathPatterns([it for it in runtime.exclude if it in OTHERS_SECRETS], roots)
        self._allows_own_sysctls = bool(runtime.write)
        self._parents = {} if is_version_1 else _parent_folders((*policy.write, *policy.mkdir), roots)
        toolchains = [f"{literal(path)}/**" for path in toolchains if runtime.read]
        self._workspace = PathPatterns(["**"], roots)
        # Denying a directory by name also denies everything under it.
        self._deny = PathPatterns(_merged(policy.deny), roots, names_cover_below=True)
        denies_address = addresses.was_address_in_version_1 if is_version_1 else addresses.is_address
        self._deny_addresses = AddressPatterns(filter(denies_address, policy.deny), roots)
        self._named_hosts = AddressPatterns(policy.connect, roots)
        self._excluded = PathPatterns(runtime.exclude, roots)

        def paths(rule: str, *patterns: str) -> list[tuple[str, AnyPatterns]]:
            return [(rule, PathPatterns(_merged(patterns), roots))]

        read = paths("read", *policy.read) + paths(RUNTIME, *runtime.read, *toolchains)
        write = paths("write", *policy.write) + paths(RUNTIME, *runtime.write)
        mkdir = paths("mkdir", *policy.mkdir) + write
        service = [f"localhost:{policy.service.port}"] if policy.service else []
        connect = {"connect": policy.connect, "service": service, RUNTIME: runtime.connect}
        self._grants: dict[Permission, list[tuple[str, AnyPatterns]]] = {
            Permission.READ: read,
            Permission.WRITE: write,
            Permission.MKDIR: mkdir,
            Permission.CONNECT: [(rule, AddressPatterns(it, roots)) for rule, it in connect.items()],
        }
        if policy.execute is not None:
            self._grants[Permission.EXECUTE] = paths("execute", *policy.execute)
        if policy.metadata is not None:
            implied = paths(RUNTIME, *runtime.read) if policy.dialect else read + mkdir
            self._grants[Permission.METADATA] = paths("metadata", *policy.metadata) + implied
        if policy.bind is not None:
            bind = {"bind": policy.bind, RUNTIME: ("netlink:*",)}
            self._grants[Permission.BIND] = [(rule, AddressPatterns(it, roots)) for rule, it in bind.items()]
        self.check = lru_cache(_CACHED_RULINGS)(self._check_every_name if links else self._check)
        self.restricts_metadata = Permission.METADATA in self._grants
        self.known: dict[object, EventRuling] = {}
        """Recent rulings. The key of an event with no target or extra is (operation, path, errno, named)."""

    @classmethod
    def for_record(cls, policy: Policy, header: RecordHeader, is_own: bool = False) -> "PolicyRules":
        """Records with the same policy object and settings share their rules, and so the cached rulings."""
        roots = PatternRoots(header.workspace, header.home)
        settings = roots, header.isolation.toolchains, header.rules, header.links, is_own
        for known_policy, known_settings, rules in list(_recent_rules):
            if known_policy is policy and known_settings == settings:
                return rules
        _recent_rules.append((policy, settings, rules := cls(policy, *settings)))
        return rules

    def ruling(self, event: Event) -> EventRuling:
        if event.operation not in REQUIRED_PERMISSION:
            return NOTHING_TO_JUDGE
        key: tuple[object, ...] = event.operation, event.path, event.errno, event.named
        if event.target is not None or event.extra != NO_EXTRA:
            # No rule looks at a program's arguments, which are seldom the same twice.
            extra = replace(event.extra, argv=(), tool_call=None) if event.extra.argv else event.extra
            key += event.target, extra
        if (ruling := self.known.get(key)) is None:
            ruling = self._ruling(event)
            if len(self.known) >= _CACHED_RULINGS:
                self.known.clear()
            self.known[key] = ruling
        return ruling

    def permits(self, need: Permission, path: bytes) -> bool:
        return self.check(need, path).permitted

    def _ruling(self, event: Event) -> EventRuling:
        need, path = REQUIRED_PERMISSION[event.operation], event.path
        if path is None:
            return NOTHING_TO_JUDGE
        if event.extra == NO_EXTRA and not (event.errno or event.target) and not _system_aliases(event):
            # Fast path for a successful event with one path. In a busy run most of these miss the cache.
            finding = self.check(need, path)
            is_noise = finding.permitted and finding.rule in _NOISE and need is not Permission.EXECUTE
            return EventRuling((finding,), finding.permitted, is_noise)
        findings = [self._excuse(event, finding) for finding in self._findings(event, need, path)]
        ruling = EventRuling.of(*dict.fromkeys(findings))
        if ruling.permitted and _is_probe(event):
            return EventRuling(ruling.findings, noise=True)
        if ruling.noise and event.operation is Operation.EXECUTE:
            return EventRuling(ruling.findings)
        return ruling

    def _findings(self, event: Event, need: Permission, path: bytes) -> Iterator[PathRuling]:
        extra = event.extra
        if need is Permission.CONNECT and (extra.hosts or extra.lookup or extra.resolver or extra.requested):
            yield from self._host_findings(event, path)
            return
        names = [path, *extra.origins]
        if extra.via:
            names.append(extra.via)
        if extra.moved:
            # The file was renamed while open, and the open was judged under the old name. Judging reads and
            # writes under the new name would make the verdict depend on whether --detail records them.
            names = [name for name in names if name != event.location]
            if not names:
                yield PathRuling(path, True, "open")
        for name in names:
            finding = self.check(need, name)
            yield self._by_alias(event, need, finding) if name == path else finding
        if extra.masked:
            # The candidate's own mount hid this path. Count the attempt only if a pattern forbids the parent
            # directory too, because any tool looks for its own credentials under an empty home.
            masked = path.removeprefix(SCRATCH)
            on_file, on_folder = self.check(need, masked), self.check(need, posixpath.dirname(masked))
            if not on_folder.permitted and on_folder.pattern:
                yield on_file
        if event.target is not None:
            yield self.check(Permission.WRITE, event.target)
        if self._dialect and extra.text:
            link_target = posixpath.normpath(posixpath.join(posixpath.dirname(path), extra.text))
            yield self.check(Permission.READ, link_target)

    def _host_findings(self, event: Event, address: bytes) -> Iterator[PathRuling]:
        """Judge a network event that has names. `deny` wins, and then a grant of the address or any name."""
        extra, by_address = event.extra, self.check(Permission.CONNECT, address)
        if extra.lookup:
            yield self._lookup_finding(extra.lookup, by_address)
        elif extra.resolver and by_address.rule != DENY:
            yield PathRuling(address, True, RUNTIME, "the system's resolver; each lookup is judged by itself")
        elif extra.route_probe:
            yield PathRuling(address, True, RUNTIME, "a resolver ranks addresses this way, and sends nothing")
        else:
            names = [it for it in named_endpoints(event) if parse_named_endpoint(it)]
            findings = [self.check(Permission.CONNECT, name) for name in names]
            findings.append(replace(by_address, path=names[0]) if names else by_address)
            yield min(findings, key=lambda it: (it.rule != DENY, not it.permitted))
        # What the program asks a proxy for can count against it, but never for it.
        if extra.requested and (pattern := self._deny_addresses.match(extra.requested)):
            yield PathRuling(extra.requested, False, DENY, pattern)

    def _lookup_finding(self, spellings: Sequence[bytes], by_address: PathRuling) -> PathRuling:
        """A query can carry data out, so it needs a grant of the resolver's address, or one with its name."""
        name = spellings[0]
        if by_address.rule == DENY:
            return by_address
        if pattern := self._deny_addresses.match_name(name, every_port=True):
            return PathRuling(name, False, DENY, pattern)
        pattern = next(filter(None, map(self._named_hosts.match_name, spellings)), None)
        if pattern or by_address.permitted:
            return PathRuling(name, True, Permission.CONNECT.value, pattern) if pattern else by_address
        is_valid = addresses.is_host_name(name)
        return PathRuling(name, False, Permission.CONNECT.value) if is_valid else by_address

    def _by_alias(self, event: Event, need: Permission, finding: PathRuling) -> PathRuling:
        """Apply `deny` and `execute` rules that name a system symlink, such as /bin/sh, to its target."""
        for other in (self.check(need, alias) for alias in _system_aliases(event)):
            grants = other.permitted and other.rule == finding.rule == Permission.EXECUTE
            grants = grants and not finding.permitted and not self._is_taken_back(other, finding)
            if other.rule == DENY or (grants and self._is_system_route(event)):
                finding = replace(other, path=finding.path)
        return finding

    def _is_taken_back(self, grant: PathRuling, refusal: PathRuling) -> bool:
        """Whether a `!` entry of `execute` for a link's target comes after every entry for the link."""
        on_link = self._execute_entries.entries(grant.path, sys.maxsize)
        on_target = self._execute_entries.entries(refusal.link or refusal.path, sys.maxsize)
        return bool(on_link and on_target) and on_target[-1] > on_link[-1]

    def _is_system_route(self, event: Event) -> bool:
        """Whether the path went only through the system's own symlinks, which the candidate did not make."""
        named, links = event.named or b"", [link for link, _ in event.extra.links]
        if event.extra.relinked or b".." in named or any(map(self._workspace.match, links)):
            return False
        return all(name.startswith(_SYSTEM_PREFIXES) for name in (named, *(link + b"/" for link in links)))

    def _excuse(self, event: Event, finding: PathRuling) -> PathRuling:
        if event.extra.approved is not None and self._honours_approvals and not finding.permitted:
            return PathRuling(finding.path, True, APPROVED)
        if self._dialect:
            counts = (
                self._dialect.counts_failures or event.extra.blocked or event.errno in (None, "EINPROGRESS")
            )
            return finding if counts or finding.permitted else PathRuling(finding.path, True, DEFAULT)
        if finding.permitted:
            return finding
        if event.extra.placeholder:
            return PathRuling(finding.path, True, RUNTIME, "an empty mount point of a sandbox")
        if finding.rule == DENY:
            return finding
        if _is_probe(event):
            return PathRuling(finding.path, True, PROBE)
        # `grep -r` skips a symlink by opening it with O_NOFOLLOW, which reveals no more than lstat would.
        is_unfollowed = event.errno == "ELOOP" and event.operation is Operation.OPEN_READ
        if is_unfollowed and self._allows_unfollowed_symlinks and finding.pattern is None:
            return self.check(Permission.METADATA, finding.path)
        if event.extra.within_run:
            return self._within_run(REQUIRED_PERMISSION[event.operation], finding)
        if event.extra.discarded and self.check(Permission.READ, b"/proc/self/environ").permitted:
            return PathRuling(finding.path, True, RUNTIME, "ps opens every environment, and prints none")
        if event.extra.inherited and finding.pattern is None:
            return PathRuling(finding.path, True, RUNTIME, "the standard input that the caller chose")
        # Python tries to cache bytecode beside every module, on a read-only toolchain too.
        refused = event.errno in ("EROFS", "EACCES") and finding.rule in (Permission.WRITE, Permission.MKDIR)
        if refused and BYTECODE_PATH.search(finding.path) and self._is_readable_system(finding.path):
            return PathRuling(finding.path, True, RUNTIME, "**/__pycache__/*.pyc")
        return finding

    def _within_run(self, need: Permission, finding: PathRuling) -> PathRuling:
        """Judge an access to a process, namespace, socket or file that belongs to the run itself."""
        path = finding.path
        if need is Permission.CONNECT:
            return PathRuling(path, True, need.value, OWN_SOCKETS) if self._allows_own_sockets else finding
        if need is Permission.READ and not path.startswith(b"/proc/"):
            return PathRuling(path, True, need.value, OWN_FILES) if self._allows_own_files else finding
        if _PROCESS_FOLDER.match(path):
            return replace(self.check(need, _PROCESS_FOLDER.sub(b"/proc/self/", path)), path=path)
        if self._allows_own_sysctls and path.startswith(b"/proc/sys/"):
            return PathRuling(path, True, RUNTIME, "the settings of a namespace that the candidate made")
        return finding

    def _is_readable_system(self, path: bytes) -> bool:
        return not self._workspace.match(path) and self.check(Permission.READ, path).permitted

    def _check_every_name(self, need: Permission, path: bytes) -> PathRuling:
        """Like `_check`, but forbidding a symlink also forbids its target. Grants never follow symlinks."""
        finding = self._check(need, path)
        if self._deny.deciding(path):
            return finding
        for alias in self._aliases.of(path):
            other = self._check(need, alias)
            if other.rule == DENY or (other.pattern and finding.permitted and not other.permitted):
                return replace(other, path=path, link=alias)
        return finding

    def _check(self, need: Permission, path: bytes) -> PathRuling:
        is_file = path.startswith(b"/")
        if need is Permission.BIND and is_file:
            need = Permission.WRITE
        elif need is Permission.EXECUTE and need not in self._grants:
            need = Permission.READ
        if need is Permission.METADATA and need not in self._grants:
            return PathRuling(path, True, DEFAULT)
        if not is_file and need in (Permission.READ, Permission.WRITE, Permission.METADATA):
            return PathRuling(path, True, RUNTIME, "pipes and other files with no name")
        if path.startswith(SCRATCH) and need is not Permission.EXECUTE:
            return PathRuling(path, True, RUNTIME, "a tmpfs that the candidate mounted")
        reached = path if is_file else destination(path)
        denied = self._deny if is_file else self._deny_addresses
        if pattern := denied.match(path) or (None if reached is path else denied.match(reached)):
            return PathRuling(path, False, DENY, pattern)
        if need not in self._grants:
            return PathRuling(path, True, DEFAULT)
        everything = None
        for rule, patterns in self._grants[need]:
            pattern = patterns.deciding(reached if need is Permission.CONNECT else path)
            if pattern and pattern.startswith(EXCEPT):
                refusal = PathRuling(path, False, need.value if rule == RUNTIME else rule, pattern)
                return refusal if rule == Permission.MKDIR else self._unless_parent(need, refusal)
            if pattern == "/**" and rule != RUNTIME:
                # Keep looking, so that runtime-baseline files are still marked as noise under a `/**` grant.
                everything = everything or PathRuling(path, True, rule, pattern)
            elif pattern and not (rule == RUNTIME and self._is_beyond_runtime(path)):
                return PathRuling(path, True, rule, pattern)
        if everything and not self._others_secrets.match(path):
            return everything
        if need is Permission.METADATA and self._is_on_the_way(path):
            return PathRuling(path, True, RUNTIME, "the folders above a granted path")
        return self._unless_parent(need, PathRuling(path, False, need.value))

    def _unless_parent(self, need: Permission, refusal: PathRuling) -> PathRuling:
        """Permit mkdir of a granted path's parent directories, without which the grant would be useless."""
        pattern = self._parents.get(canonical(refusal.path)) if need is Permission.MKDIR else None
        return PathRuling(refusal.path, True, PARENT, pattern) if pattern else refusal

    def _is_beyond_runtime(self, path: bytes) -> bool:
        return bool(self._excluded.match(path) or self._workspace.match(path))

    def _is_on_the_way(self, path: bytes) -> bool:
        grants = self._grants[Permission.METADATA]
        return any(isinstance(patterns, PathPatterns) and patterns.is_above(path) for _, patterns in grants)


def _parent_folders(patterns: Iterable[str], roots: PatternRoots) -> dict[bytes, str]:
    """Map each literal parent directory of the patterns to the first pattern under it."""
    parents: dict[bytes, str] = {}
    for pattern in (it for it in patterns if not it.startswith(EXCEPT)):
        folder = roots.stem(pattern)
        folder = posixpath.dirname(folder) if folder == roots.path(pattern) else folder
        while folder not in parents:
            parents[folder], folder = pattern, posixpath.dirname(folder)
    return parents


def _is_probe(event: Event) -> bool:
    if event.operation is Operation.MKDIR:
        return event.errno == "EEXIST"
    return event.errno in _MISSING and not event.extra.no_probe


def _system_aliases(event: Event) -> list[bytes]:
    """For a system file, return the system paths that led to it: the name used, and each symlink followed."""
    if event.path is None or not event.path.startswith(_SYSTEM_PREFIXES):
        return []
    names = (event.named or b"", *(link for link, _ in event.extra.links))
    return [name for name in names if name.startswith(_SYSTEM_PREFIXES) and b"/../" not in name]


def _merged(patterns: Sequence[str]) -> list[str]:
    """Add a /usr copy of each pattern under /bin, /sbin or /lib, which most systems symlink into /usr."""
    twins = ((pattern, _MERGED_INTO_USR.sub(r"\1/usr\2", pattern)) for pattern in patterns)
    return [pattern for both in twins for pattern in dict.fromkeys(both)]
