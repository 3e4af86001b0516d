"""The observer's reader of DNS messages, against dnspython."""

import ipaddress
import random

import dns.exception
import dns.message
import dns.name
import dns.rrset

from tracewake.tracer._syscalls.dns_messages import answer, question


def random_name(chance):
    alphabet = b'abcXYZ019-_."();\\@$ \0\x7f\xff'
    labels = [bytes(chance.choices(alphabet, k=chance.randint(1, 40))) for _ in range(chance.randint(0, 4))]
    return dns.name.Name([*labels, *chance.choice([[], [b"Example", b"test"]]), b""])


def as_text(name):
    return name.to_text(omit_final_dot=True).lower().encode()


def test_names_and_addresses_are_read_as_they_were_written():
    chance = random.Random(1)
    for number in range(300):
        name, alias = random_name(chance), random_name(chance)
        query = dns.message.make_query(name, "A")
        reply = dns.message.make_response(query)
        if alias != name:
            reply.answer.append(dns.rrset.from_text(name, 60, "IN", "CNAME", alias.to_text()))
        reply.answer.append(dns.rrset.from_text(alias, 60, "IN", "A", address := f"10.0.0.{number % 256}"))
        assert question(query.to_wire()) == as_text(name)
        assert answer(wire := reply.to_wire()) == (as_text(name), [ipaddress.ip_address(address)])
        assert answer(wire[: chance.randrange(len(wire))]) is None


def test_a_damaged_name_is_read_or_refused_as_dnspython_does():
    chance, header = random.Random(2), dns.message.make_query("a", "A", id=1).to_wire()[:12]
    outcomes = set()
    for _ in range(3000):
        pieces = [b"\0", b"\1a", b"\x3f" + b"b" * 63, b"\x40", b"\xc0", b"\xc0%c" % chance.randrange(20)]
        wire = header + b"".join(chance.choices(pieces, [1, 3, 6, 0.3, 0.3, 1], k=chance.randint(0, 7)))
        try:
            expected = as_text(dns.name.from_wire(wire, 12)[0])
        except dns.exception.DNSException:
            expected = None
        assert question(wire) == expected
        outcomes.add(expected is None)
    assert outcomes == {True, False}
