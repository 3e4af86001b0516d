"""Seeded fuzzing, and refusals under a memory cap.

`FUZZ=50 pytest tests/fuzz` makes fifty times the rounds. `FUZZ_FROM=N` starts at seed N, to repeat a failure.
"""

import copy
import os
import random
import resource
import signal
import traceback
from collections import Counter

import psutil

from tracewake.records import TracewakeError

HANG_SECONDS = 5
"""Of processor time, which a loaded machine does not stretch."""
NUMBERS = (0, 1, -1, 2, 255, 65536, 2**31, 2**63 - 1, 2**63, 2**64 - 1, -(2**63), 0.5, 1e308)
TEXTS = ("", " ", "/", ".", "..", "\0", "\n", "\x1b[2J", "é", "e\u0301", "\u202e", "²", "*", "[", "9" * 5000)


class Hang(BaseException):
    pass


def fuzz(make, attempt, rounds, allowed=TracewakeError):
    """Call `attempt(make(rng))` for each seed. It may return, or raise what is `allowed`, and nothing else.

    Gives a count of the outcomes: "refused", or what `attempt` returned. Assert on it, to show that the
    inputs get past the first check.
    """
    outcomes, faults, first = Counter(), {}, int(os.environ.get("FUZZ_FROM", 0))
    before = signal.signal(signal.SIGPROF, _hang)
    try:
        for seed in range(first, first + rounds * int(os.environ.get("FUZZ", 1))):
            case = make(random.Random(seed))
            signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
            try:
                outcomes[attempt(case)] += 1
            except allowed:
                outcomes["refused"] += 1
            except (Exception, Hang) as fault:
                place = traceback.extract_tb(fault.__traceback__)[-1]
                report = f"seed {seed}: {case!r:.600}\n{traceback.format_exc(-5)[-2000:]}"
                faults.setdefault((type(fault), place.filename, place.lineno), report)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
    finally:
        signal.signal(signal.SIGPROF, before)
    assert not faults, "\n".join(faults.values())
    return outcomes


def _hang(number, frame):
    raise Hang


def mutate(rng, data, words=()):
    """Bytes or text with a few cuts, repeats, changed bytes and `words` of the format put in."""
    if isinstance(data, str):
        words = [word.encode(errors="surrogateescape") for word in words]
        return mutate(rng, data.encode(errors="surrogateescape"), words).decode(errors="surrogateescape")
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        start = rng.randint(0, len(data))
        end = start + rng.choice((0, 0, 1, 1, 2, 8, 64))
        oddity = str(rng.choice(NUMBERS + TEXTS)).encode()
        pieces = (b"", rng.randbytes(1), data[start:end] * rng.choice((2, 200)), oddity)
        piece = rng.choice(words) if words and rng.random() < 0.5 else rng.choice(pieces)
        data = data[:start] + piece + (data[end:] if rng.random() < 0.95 else b"")
    return data


def mutate_value(rng, value, words=()):
    """A copy of a JSON or msgpack value with a few parts changed. Most keep their type, to get further."""
    root = [copy.deepcopy(value)]
    for _ in range(rng.choice((1, 1, 2, 3))):
        places = list(_places(root))
        holder, key = rng.choice(places)
        old, chance = holder[key], rng.random()
        if chance < 0.12 and holder is not root:
            del holder[key]
        elif chance < 0.3:
            other, at = rng.choice(places)
            holder[key] = copy.deepcopy(other[at])
        elif chance < 0.4:
            holder[key] = rng.choice((None, True, [], {}, [old], *NUMBERS[:3], *TEXTS[:3]))
        else:
            holder[key] = _alike(rng, old, words)
    return root[0]


def _alike(rng, old, words):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int | float):
        return rng.choice((*NUMBERS, max(min(old, 2**63), 0) + 1, abs(old) // 2))
    if isinstance(old, list):
        return rng.choice((old[::-1], old + copy.deepcopy(old), old[:1], old[1:]))
    word = rng.choice(words if words and rng.random() < 0.7 else TEXTS)
    if isinstance(old, dict):
        return old | {word: copy.deepcopy(rng.choice([*old.values(), 1, word]))}
    if isinstance(old, bytes):
        return rng.choice((word.encode(errors="surrogateescape"), mutate(rng, old)))
    if isinstance(old, str):
        return rng.choice((word, mutate(rng, old, words).encode(errors="replace").decode()))
    return rng.choice((word, word.encode(errors="replace").decode(), 1))


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def capped(attempt, *, megabytes=256, seconds=HANG_SECONDS):
    """Run `attempt()` in a child with so much more memory and so much processor time, and no more.

    Gives the message of the TracewakeError that it raises, or else the text of what it returns.
    """
    reading, writing = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            memory = psutil.Process().memory_info().vms + (megabytes << 20)
            for limit, value in (("AS", memory), ("CPU", seconds), ("CORE", 0)):
                resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (value, value))
            try:
                said, status = str(attempt()), 0
            except TracewakeError as refusal:
                said, status = str(refusal), 0
            except BaseException:
                said = traceback.format_exc(-5)
            os.write(writing, said[:8000].encode(errors="backslashreplace"))
        finally:
            os._exit(status)
    os.close(writing)
    with open(reading) as pipe:
        said = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, said or f"it was ended by signal {-status}, out of time or memory"
    return said
