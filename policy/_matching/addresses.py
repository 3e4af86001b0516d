"""Address patterns: `10.0.0.0/8:443`, `[::1]:*`, `*.example.com:443`, `@abstract`, or a socket's path."""

import fnmatch
import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.records._support.text import decode, encode

OWN_SOCKETS = "own-sockets"
"""A keyword for `connect`: any Unix socket on which a process of the run listens, whatever its name."""

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
_Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_NAMED_HOSTS = {"*": ("0.0.0.0/0", "::/0"), "localhost": ("127.0.0.1/32", "::1/128")}
_HOST_NAME = re.compile(r"(?!.*\.sock(et)?$)[\w*-]+(\.[\w-]+)+")
_VALID_NAME = re.compile(rb"(?=.{1,253}\Z)([a-z\d_-]{1,63}\.)*(?!\d+\Z)[a-z\d_-]{1,63}")
_RESERVED_NAMES = (b"localhost", b"netlink", b"family")
_OTHER_FAMILIES = ("@", "netlink:", "family:")


class _AddressRange(Struct, frozen=True):
    pattern: str
    networks: tuple[_Network, ...]
    port: int | None
    name: bytes | None = None
    """A host name or `*.DOMAIN`, in lower case. `networks` is then empty."""


def is_host_name(name: bytes) -> bool:
    """Whether this is a name in lower case that no other kind of address could be taken for."""
    return bool(_VALID_NAME.fullmatch(name)) and name not in _RESERVED_NAMES


def covering_names(name: bytes) -> list[bytes]:
    """Return the names that a rule could have to cover this name or wildcard, the narrowest first."""
    labels = name.split(b".")
    return list(dict.fromkeys([name, *(b".".join([b"*", *labels[at:]]) for at in range(1, len(labels)))]))


def parse_range(pattern: str) -> _AddressRange | None:
    """Parse a host and a port. Return None for any other pattern; raise ValueError if it is malformed."""
    if pattern.startswith(("/", "./", "~/", "!/", "!./", "!~/", *_OTHER_FAMILIES)):
        return None
    if pattern.startswith("!"):
        raise ValueError('only a path can follow "!"; to forbid an address, put it under "deny"')
    if "://" in pattern:
        raise ValueError('write an address and a port, as in "10.0.0.5:443", not a URL')
    host, colon, port = ("*:*" if pattern == "*" else pattern).rpartition(":")
    if _networks(pattern) and pattern != "*" and "]:" not in pattern:
        host = f"[{pattern.strip('[]')}]" if colon else pattern
        raise ValueError(f'it has no port; write "{host}:*" for any port')
    if not colon:
        if _HOST_NAME.fullmatch(pattern):
            advice = f'write "{pattern}:443" for a host, or "./{pattern}" for a socket in the workspace'
            raise ValueError(f"it has no port; {advice}")
        return None
    if port != "*" and not (port.isascii() and port.isdigit() and int(port) <= 65535):
        raise ValueError("the port must be a number up to 65535, or *")
    number, name = None if port == "*" else int(port), encode(host).lower().removesuffix(b".")
    if networks := _networks(host.lower()):
        return _AddressRange(pattern, networks, number)
    if is_host_name(name.removeprefix(b"*.")):
        return _AddressRange(pattern, (), number, name)
    if not host.isascii():
        raise ValueError('write an international name in its ASCII form, which has "xn--" in it')
    if "*" in host:
        raise ValueError('* stands for any host, or starts a domain as in "*.example.com:443"')
    raise ValueError(f'"{host}" is not a host name, an IP address or a CIDR range')


def is_address(pattern: str) -> bool:
    """Whether a pattern is an address and not a path. The `deny` list can hold both."""
    try:
        return pattern != "*" and (pattern.startswith(_OTHER_FAMILIES) or parse_range(pattern) is not None)
    except ValueError:
        return False


@lru_cache(1024)
def is_named(pattern: str) -> bool:
    """Whether a pattern is a host name or a domain, with a port."""
    found = parse_range(pattern) if is_address(pattern) else None
    return bool(found and found.name)


def was_address_in_version_1(pattern: str) -> bool:
    """`is_address` as in rules version 1, which took `[::1]:5432` for a path (`::1:5432` parses as IPv6)."""
    return is_address(pattern) and not ("]:" in pattern and _networks(pattern))


def _networks(host: str) -> tuple[_Network, ...]:
    texts = _NAMED_HOSTS.get(host, (host.replace("[", "").replace("]", ""),))
    try:
        return tuple(ipaddress.ip_network(text, strict=False) for text in texts)
    except ValueError:
        return ()


def parse_endpoint(path: bytes) -> tuple[IpAddress, int] | None:
    """The address and port in a network event's path, if it has them."""
    host, _, port = decode(path).rpartition(":")
    try:
        address = ipaddress.ip_address(host.strip("[]"))
        return getattr(address, "ipv4_mapped", None) or address, int(port)
    except ValueError:
        return None


def parse_named_endpoint(path: bytes) -> tuple[bytes, int] | None:
    """The name and port in `api.example.com:443`."""
    name, _, port = path.rpartition(b":")
    return (name, int(port)) if is_host_name(name) and port.isdigit() and len(port) <= 5 else None


def destination(path: bytes) -> bytes:
    """Return the address that a connection really reaches: the kernel routes 0.0.0.0 and :: to loopback."""
    endpoint = parse_endpoint(path)
    if endpoint is None or not endpoint[0].is_unspecified:
        return path
    return (b"127.0.0.1:%d" if endpoint[0].version == 4 else b"[::1]:%d") % endpoint[1]


class AddressPatterns:
    def __init__(self, patterns: Iterable[str], roots: PatternRoots) -> None:
        parsed = {pattern: parse_range(pattern) for pattern in patterns}
        self._ranges = [found for found in parsed.values() if found and found.networks]
        self._any_host = [found for found in self._ranges if found.pattern.partition(":")[0] == "*"]
        self._by_name: dict[bytes, list[_AddressRange]] = {}
        for found in parsed.values():
            if found and found.name:
                self._by_name.setdefault(found.name, []).append(found)
        self._others = [pattern for pattern in parsed if pattern.startswith(_OTHER_FAMILIES)]
        paths = [it for it, found in parsed.items() if not (found or it.startswith(_OTHER_FAMILIES))]
        self._paths = PathPatterns(paths, roots)

    def deciding(self, path: bytes) -> str | None:
        """Like `match`, but return the `!` pattern if one excludes a Unix socket's path."""
        return self._paths.deciding(path) if path.startswith(b"/") else self.match(path)

    def match(self, path: bytes) -> str | None:
        """The first pattern that covers this address."""
        if path.startswith(b"/"):
            return self._paths.match(path)
        if endpoint := parse_endpoint(path):
            address, port = endpoint
            for found in self._ranges:
                if found.port in (None, port) and any(address in network for network in found.networks):
                    return found.pattern
            return None
        if named := parse_named_endpoint(path):
            rules = (*self._naming(named[0]), *self._any_host)
            return next((it.pattern for it in rules if it.port in (None, named[1])), None)
        return next((other for other in self._others if fnmatch.fnmatchcase(decode(path), other)), None)

    def match_name(self, name: bytes, *, every_port: bool = False) -> str | None:
        """The first pattern with a name or a domain that covers this name, on some port or on every one."""
        rules = self._naming(name) if is_host_name(name) else ()
        return next((it.pattern for it in rules if it.port is None or not every_port), None)

    def _naming(self, name: bytes) -> list[_AddressRange]:
        return [found for it in covering_names(name) for found in self._by_name.get(it, ())]
