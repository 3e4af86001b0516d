"""Reads the name in a DNS query, and the addresses in a reply.

dnspython would add a tenth to the start of every run in place, so it only checks this module in the tests.
"""

import ipaddress
import re
import struct

from tracewake.policy._matching.addresses import IpAddress

_IS_REPLY, _OPCODE, _RCODE = 0x8000, 0x7800, 0xF
_INTERNET = 1
_CNAME = 5
_ADDRESS_BYTES = {1: 4, 28: 16}
"""For the record types A and AAAA."""
_HEADER, _QUESTION, _RECORD = map(struct.Struct, ("!6H", "!HH", "!HHIH"))
_MAX_LABEL, _MAX_NAME, _POINTER = 63, 255, 0xC0
_SPECIAL = re.compile(rb"""(["().;\\@$])|[^!-~]""")
_MALFORMED = (struct.error, IndexError, ValueError)
_Labels = tuple[bytes, ...]


def question(message: bytes) -> bytes | None:
    """Return the name that an ordinary query asks about, or None for any other message."""
    try:
        _, flags, questions, answers, authorities, _ = _HEADER.unpack_from(message)
        is_query = not flags & (_IS_REPLY | _OPCODE) and (questions, answers, authorities) == (1, 0, 0)
        return _text(_name(message, _HEADER.size)[0]) if is_query else None
    except _MALFORMED:
        return None


def answer(message: bytes) -> tuple[bytes, list[IpAddress]] | None:
    """Return the name that a successful reply is about, and the addresses at the end of its CNAME chain."""
    aliases: dict[_Labels, _Labels] = {}
    addresses: dict[_Labels, list[IpAddress]] = {}
    try:
        _, flags, questions, answers, _, _ = _HEADER.unpack_from(message)
        if flags & (_IS_REPLY | _OPCODE | _RCODE) != _IS_REPLY or questions != 1:
            return None
        asked, end = _name(message, _HEADER.size)
        end += _QUESTION.size
        for _ in range(answers):
            owner, start = _name(message, end)
            kind, family, _, length = _RECORD.unpack_from(message, start)
            start += _RECORD.size
            end = start + length
            if (family, kind) == (_INTERNET, _CNAME):
                aliases[owner] = _name(message, start)[0]
            elif family == _INTERNET and _ADDRESS_BYTES.get(kind) == length:
                address = ipaddress.ip_address(message[start:end])
                addresses.setdefault(owner, []).append(getattr(address, "ipv4_mapped", None) or address)
    except _MALFORMED:
        return None
    name = asked
    while name in aliases:
        name = aliases.pop(name)
    return (_text(asked), addresses.get(name, [])) if end <= len(message) else None


def split_stream(stream: bytes) -> tuple[list[bytes], bytes]:
    """Return the whole messages in the bytes of a TCP connection, and the rest."""
    messages, start = [], 0
    while (end := start + 2 + int.from_bytes(stream[start : start + 2])) <= len(stream):
        messages.append(stream[start + 2 : end])
        start = end
    return messages, stream[start:]


def _name(message: bytes, start: int) -> tuple[_Labels, int]:
    """Return the labels of the name at `start` in lower case, and the offset after it."""
    labels, size, at, end = [], 1, start, 0
    while length := message[at]:
        if length <= _MAX_LABEL and (size := size + length + 1) <= _MAX_NAME:
            labels.append(message[at + 1 : (at := at + 1 + length)].lower())
        # Each compression pointer must lead further back than the one before, so that none can loop.
        elif length >= _POINTER and (target := (length - _POINTER) << 8 | message[at + 1]) < start:
            end, at, start = end or at + 2, target, target
        else:
            raise ValueError("not a DNS name")
    return tuple(labels), end or at + 1


def _text(labels: _Labels) -> bytes:
    """Write a name as a zone file does, so that a dot or a control byte inside a label stays visible."""
    return b".".join(_SPECIAL.sub(_escape, label) for label in labels) or b"."


def _escape(found: re.Match[bytes]) -> bytes:
    return b"\\" + (found[1] or b"%03d" % found[0][0])
