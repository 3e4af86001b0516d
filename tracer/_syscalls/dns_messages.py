"""Reads the name in a DNS query, and the addresses in a reply.

This uses only dnspython's wire parser. `dns.message` imports a module for each type of record as it meets
one, and the observer cannot import once it is in the sandbox.
"""

import ipaddress

from dns.exception import DNSException
from dns.name import Name, from_wire
from dns.wire import Parser

from tracewake.policy._matching.addresses import IpAddress

_IS_REPLY, _OPCODE, _RCODE = 0x8000, 0x7800, 0xF
_INTERNET = 1
_CNAME = 5
_ADDRESS_BYTES = {1: 4, 28: 16}
"""For the record types A and AAAA."""


def question(message: bytes) -> bytes | None:
    """Return the name that an ordinary query asks about, or None for any other message."""
    try:
        parser = Parser(message)
        _, flags, questions, answers, authorities, _ = parser.get_struct("!6H")
        is_query = not flags & (_IS_REPLY | _OPCODE) and (questions, answers, authorities) == (1, 0, 0)
        return _text(_name(parser)) if is_query else None
    except DNSException:
        return None


def answer(message: bytes) -> tuple[bytes, list[IpAddress]] | None:
    """Return the name that a successful reply is about, and the addresses at the end of its CNAME chain."""
    aliases: dict[Name, Name] = {}
    addresses: dict[Name, list[IpAddress]] = {}
    try:
        parser = Parser(message)
        _, flags, questions, answers, _, _ = parser.get_struct("!6H")
        if flags & (_IS_REPLY | _OPCODE | _RCODE) != _IS_REPLY or questions != 1:
            return None
        name = asked = _name(parser)
        parser.get_struct("!HH")
        for _ in range(answers):
            owner = _name(parser)
            kind, family, _, length = parser.get_struct("!HHIH")
            end = parser.current + length
            if (family, kind) == (_INTERNET, _CNAME):
                aliases[owner] = _name(parser)
            elif family == _INTERNET and _ADDRESS_BYTES.get(kind) == length:
                address = ipaddress.ip_address(parser.get_bytes(length))
                addresses.setdefault(owner, []).append(getattr(address, "ipv4_mapped", None) or address)
            parser.seek(end)
    except DNSException:
        return None
    while name in aliases:
        name = aliases.pop(name)
    return _text(asked), addresses.get(name, [])


def split_stream(stream: bytes) -> tuple[list[bytes], bytes]:
    """Return the whole messages in the bytes of a TCP connection, and the rest."""
    messages, start = [], 0
    while (end := start + 2 + int.from_bytes(stream[start : start + 2])) <= len(stream):
        messages.append(stream[start + 2 : end])
        start = end
    return messages, stream[start:]


def _name(parser: Parser) -> Name:
    """`Parser.get_name` would do, but whether it follows compression pointers depends on its release."""
    name, length = from_wire(parser.wire, parser.current)
    parser.get_bytes(length)
    return name


def _text(name: Name) -> bytes:
    return name.to_text(omit_final_dot=True).lower().encode()
