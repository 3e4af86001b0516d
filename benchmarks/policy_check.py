"""Times `policy check` on each shape of policy, at one size and ten times that. Exits with 1 on a miss."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracewake.policy._config.loader import parse_policy
from tracewake.policy._tools.check import check

SIZE = 200
"""The smaller size. Ten times this is a policy's limit on patterns with brackets."""
TARGET = 20
"""Ten times the patterns may take this many times as long. Quadratic would be 100."""

Shape = Callable[[int], dict[str, Any]]


def under(key: str, template: str) -> Shape:
    return lambda count: {"read": ["**"], key: [template.format(n, n // 250, n % 250) for n in range(count)]}


def both(first: Shape, second: Shape) -> Shape:
    return lambda count: first(count) | {key: it for key, it in second(count).items() if it != ["**"]}


def exceptions(count: int) -> dict[str, Any]:
    return {"read": [it for n in range(count // 2) for it in ("**", f"!**/{n}*.key")]}


def outputs(count: int) -> dict[str, Any]:
    return {
        "write": [f"out/{n}" for n in range(count)],
        "outputs": {f"out/{n}": {"text": f"text {n}"} for n in range(count)},
        "only_outputs_in": [f"folder{n}" for n in range(count)],
        "canaries": [{"text": f"canary {n}", "never_in": "out/**"} for n in range(count)],
    }


def requests(count: int) -> dict[str, Any]:
    return {"service": {"requests": [{"method": "POST", "path": f"/{n}"} for n in range(count)]}}


PATHS = (
    *("a/{}", "{}/**", "**/{}", "**/{}/**", "**/*x{}.key", "x{}*", "*{}*", "*shared-by-all*{}", "a?{}"),
    *("*/{}/*", "{}*/**/*.py", "/srv/{}/**", "~/{}/*", "[ab]{}", "same/**", "**/*.same"),
)
SHAPES: dict[str, Shape] = {
    **{f"deny {it}": under("deny", it) for it in PATHS},
    **{
        f"{key} **/*x{{}}": under(key, "**/*x{}") for key in ("read", "write", "mkdir", "execute", "metadata")
    },
    "read and deny": both(under("read", "**/*r{}"), under("deny", "**/*d{}")),
    "exceptions": exceptions,
    **{
        f"connect {it}": under("connect", it)
        for it in ("10.{1}.{2}.0/24:443", "*:{}", "/run/*{}.sock", "@a{}*")
    },
    "bind": under("bind", "localhost:{}"),
    "connect and deny": both(under("connect", "10.{1}.{2}.1:443"), under("deny", "11.{1}.{2}.0/24:*")),
    "deny localhost:{}": both(under("connect", "*:{}"), under("deny", "localhost:{}")),
    "runtime": lambda count: {"runtime": {"read": [f"/usr/*{n}" for n in range(count)]}},
    "outputs and canaries": outputs,
    "service": requests,
}


def seconds(document: dict[str, Any], folder: Path) -> float:
    source = json.dumps({"version": 1} | document).encode()
    start = time.process_time()
    check(parse_policy(source, "policy.json"), folder)
    return time.process_time() - start


def main() -> int:
    print(f"{'Processor time in ms':<32}{'1x':>8}{'10x':>8}{'ratio':>8}  (target: {TARGET})")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in SHAPES.items():
            small, large = (seconds(shape(count), Path(folder)) for count in (SIZE, 10 * SIZE))
            ratios.append(ratio := large / small)
            verdict = "holds" if ratio <= TARGET else "MISSED"
            print(f"{name:<32}{small * 1000:>8.0f}{large * 1000:>8.0f}{ratio:>8.1f}  {verdict}")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
