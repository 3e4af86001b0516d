"""Address patterns: `10.0.0.0/8:443`, `[::1]:*`, `localhost:5432`, `@abstract`, or a socket's path."""

import fnmatch
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tracewake.policy._matching.paths import PathPatterns, PatternRoots
from tracewake.records._support.text import decode

OWN_SOCKETS = "own-sockets"
"""A keyword for `connect`: any Unix socket on which a process of the run listens, whatever its name."""

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
_Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_NAMED_HOSTS = {"*": ("0.0.0.0/0", "::/0"), "localhost": ("127.0.0.1/32", "::1/128")}
_HOST_NAME = re.compile(r"(?!.*\.sock(et)?$)[\w*-]+(\.[\w-]+)+")
_NO_HOST_NAMES = "the kernel sees addresses, never host names"
_OTHER_FAMILIES = ("@", "netlink:", "family:")


@dataclass(frozen=True)
class _AddressRange:
    pattern: str
    networks: tuple[_Network, ...]
    port: int | None


def parse_range(pattern: str) -> _AddressRange | None:
    """Parse an IP address pattern. Return None for any other pattern; raise ValueError if it is malformed."""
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
            raise ValueError(f'{_NO_HOST_NAMES}; if it is a socket in the workspace, write "./{pattern}"')
        return None
    if port != "*" and not (port.isascii() and port.isdigit() and int(port) <= 65535):
        raise ValueError("the port must be a number up to 65535, or *")
    if not (networks := _networks(host)):
        raise ValueError(f'"{host}" is not an IP address or a CIDR range, and {_NO_HOST_NAMES}')
    return _AddressRange(pattern, networks, None if port == "*" else int(port))


def is_address(pattern: str) -> bool:
    """Whether a pattern is an address and not a path. The `deny` list can hold both."""
    try:
        return pattern != "*" and (pattern.startswith(_OTHER_FAMILIES) or parse_range(pattern) is not None)
    except ValueError:
        return False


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


def destination(path: bytes) -> bytes:
    """Return the address that a connection really reaches: the kernel routes 0.0.0.0 and :: to loopback."""
    endpoint = parse_endpoint(path)
    if endpoint is None or not endpoint[0].is_unspecified:
        return path
    return (b"127.0.0.1:%d" if endpoint[0].version == 4 else b"[::1]:%d") % endpoint[1]


class AddressPatterns:
    def __init__(self, patterns: Iterable[str], roots: PatternRoots) -> None:
        parsed = {pattern: parse_range(pattern) for pattern in patterns}
        self._ranges = [found for found in parsed.values() if found]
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
        return next((other for other in self._others if fnmatch.fnmatchcase(decode(path), other)), None)
