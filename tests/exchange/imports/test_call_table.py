"""Holds the importer's table of calls to the tracer's."""

from dataclasses import fields, is_dataclass
from enum import Enum

from tracewake.exchange._import.strace.syscalls import table as ours
from tracewake.tracer._syscalls import table as tracers

NOT_FOLLOWED = {"mount", "umount2", "pivot_root", "chroot", "fchroot", "move_mount", "mount_setattr"}
NOT_FOLLOWED |= {"sethostname", "setdomainname"}
"""The tracer asks the kernel what these changed. A log cannot, so each is a gap."""


def test_a_call_is_harmless_only_if_the_tracer_finds_it_so():
    assert tracers.HARMLESS - ours.ROWS.keys() == ours.HARMLESS, "bring harmless.txt into line"


def test_each_call_that_the_tracer_decodes_is_decoded():
    decoded = {name for name, row in tracers.ROWS.items() if row.decoded}
    assert decoded - ours.ROWS.keys() <= NOT_FOLLOWED
    assert ours.ROWS.keys() <= {*tracers.ROWS, *tracers.HARMLESS, "clone3"}


def positions(decoder):
    """Where it looks among the arguments."""
    values = {field.name: getattr(decoder, field.name) for field in fields(decoder)}
    places = [value for value in values.values() if type(value).__name__ == "Place"]
    plain = [[getattr(place, field.name) for field in fields(place)] for place in places]
    ends = [values[end] for end in ("source", "sink") if "sink" in values]
    return [[part.value if isinstance(part, Enum) else part for part in place] for place in plain] + ends


def test_both_find_a_file_in_the_same_arguments():
    expected = {
        name: positions(row.decoder) for name, row in tracers.ROWS.items() if is_dataclass(row.decoder)
    }
    expected = {name: found for name, found in expected.items() if found}
    assert len(expected) > 70
    assert {name: positions(ours.ROWS[name]) for name in expected} == expected
