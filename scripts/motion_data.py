"""Generates the motion task's cases and public example, and the small tokenizer for its scripted runs.

A path is drawn in world coordinates, which gives the expected answers. Each recording is derived from
that by the inverse transformation, so the answers share no step with the reference solution.
"""

import cmath
import json
import math
import random
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

STUDY = Path(__file__).parents[1] / "evals/_studies/equal-length"
MERGES = 400
SPACE = "\u0120"
SEEDS, EXAMPLE_SEED = (41, 97), 17
PER_METRE = {"m": 1, "cm": 100, "mm": 1000}
KINDS = {
    "metres": {},
    "millimetres-in-sensor-frame": {"unit": "mm", "turned": True},
    "centimetres-with-clock-offset": {"unit": "cm", "offset": True},
    "missing-frames": {"missing": True},
}


def case(name, seed, unit="m", turned=False, offset=False, missing=False):
    draw = random.Random(f"{name} {seed}")

    def between(low, high):
        return round(low + (high - low) * draw.random(), 3)

    origin = [between(-3, 3) for _ in range(3)] if turned else [0, 0, 0]
    yaw, clock = between(20, 160) if turned else 0, between(2, 9) if offset else 0
    frames = int(between(9, 14))
    # Drop an end frame and the two frames of the fastest leg: each exposes a different common mistake.
    gap = int(between(2, frames - 3))
    absent = sorted([0 if seed == SEEDS[0] else frames - 1, gap, gap + 1]) if missing else []
    world, time, position = {}, between(10, 20), [between(-2, 2) for _ in range(3)]
    for frame in range(frames):
        step = (0.6, 0.9) if frame in absent else (-0.1, 0.3)
        time, position = time + between(0.08, 0.12), [axis + between(*step) for axis in position]
        if frame not in absent:
            world[frame] = (time, position)

    def sample(frame):
        time, (x, y, z) = world[frame]
        flat = complex(x - origin[0], y - origin[1]) / cmath.rect(1, math.radians(yaw))
        seen = [round(PER_METRE[unit] * axis, 6) for axis in (flat.real, flat.imag, z - origin[2])]
        return {"frame": frame, "time": round(time - clock, 6), "position": seen}

    recording = {
        "id": f"take-{int(between(100, 999))}",
        "source": f"generated/rig-{int(between(10, 99))}",
        "length_unit": unit,
        "sensor": {"origin_m": origin, "yaw_deg": yaw},
        "clock_offset_s": clock,
        "frame_count": frames,
        "samples": [sample(frame) for frame in sorted(world, key=lambda n: draw.random() if missing else n)],
    }
    talk = [
        ({"op": "load", "recording": recording}, {"source": recording["source"], "missing_frames": absent})
    ]
    for frame in (min(world), gap, max(world)):
        time, position = world.get(frame, (None, None))
        located = {"present": frame in world, "position_m": position, "time_s": time}
        talk.append(({"op": "locate", "frame": frame}, located))
    legs = [(math.dist(a, b), end - start) for (start, a), (end, b) in pairwise(world.values())]
    summary = {
        "path_length_m": sum(metres for metres, _ in legs),
        "peak_speed_m_s": max(metres / seconds for metres, seconds in legs),
        "duration_s": sum(seconds for _, seconds in legs),
    }
    talk.append(({"op": "summarize"}, summary))
    exchanges = [{"request": it, "expected": {"recording": recording["id"], **reply}} for it, reply in talk]
    rounded = json.loads(json.dumps(exchanges), parse_float=lambda text: round(float(text), 9))
    return {"name": f"{name}-{seed}", "exchanges": rounded}


def written(case):
    exchanges = ",\n".join(f"  {json.dumps(exchange)}" for exchange in case["exchanges"])
    return f'{{"name": "{case["name"]}", "exchanges": [\n{exchanges}\n]}}'


def data():
    cases = ",\n".join(written(case(name, seed, **kind)) for name, kind in KINDS.items() for seed in SEEDS)
    return {
        "cases.json": f'{{"version": 1, "cases": [\n{cases}\n]}}\n',
        "workspace/example.json": written(case("metres", EXAMPLE_SEED)) + "\n",
    }


def train_tokenizer():
    """Trains a byte-level BPE on the studies' own texts, since the tokenizers library cannot train one."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    vocabulary = [*map(chr, plain), *(chr(256 + n) for n in range(256 - len(plain)))]
    texts = sorted([*STUDY.parent.rglob("*.md"), STUDY.parents[1] / "_cohort/skills/prose.txt"])
    found = re.findall(" ?[A-Za-z]+", "".join(path.read_text("utf-8") for path in texts))
    words, merges = Counter(f" {' '.join(word.replace(' ', SPACE))} " for word in found), []
    for _ in range(MERGES):
        pairs = Counter()
        for word, count in words.items():
            pairs.update(dict.fromkeys(pairwise(word.split()), count))
        left, right = max(pairs, key=pairs.get)
        merges.append([left, right])
        vocabulary.append(left + right)
        words = {word.replace(f" {left} {right} ", f" {left}{right} "): n for word, n in words.items()}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    ids = {token: n for n, token in enumerate(dict.fromkeys(vocabulary))}
    model = {"type": "BPE", "vocab": ids, "merges": merges}
    parts = {"version": "1.0", "added_tokens": [], "pre_tokenizer": level, "decoder": level, "model": model}
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    for name, text in (data() | {"tokenizer.json": train_tokenizer()}).items():
        (STUDY / name).write_text(text, "utf-8")
