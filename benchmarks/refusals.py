"""How far a refused request raises the peak memory of `tracewake serve`. The target is under 100 MiB.

Each shape gets a server of its own. The baseline is an accepted step with a screenshot of about 16 MB.
"""

import base64
import http.client
import io
import random
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.serving import echo_model, screenshot, serving

TARGET_MIB = 100
SIZE = 23_000_000


@dataclass(frozen=True)
class Shape:
    name: str
    body: bytes
    route: str = "{run}/steps"
    senders: int = 1
    chunked: bool = False


def filled(value: bytes, size: int = SIZE, form: bytes = b'{"action":{"type":"a","x":[%b0]}}') -> bytes:
    return form % ((value + b",") * (size // (len(value) + 1)))


def with_screenshot(image: bytes) -> bytes:
    return b'{"screenshot":"%b"}' % base64.b64encode(image)


def noise() -> bytes:
    Image.frombytes("RGB", (3000, 1750), random.Random(1).randbytes(3000 * 1750 * 3)).save(
        image := io.BytesIO(), "PNG"
    )
    return image.getvalue()


def pack(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stored.getvalue()


def shapes() -> Iterator[Shape]:
    lists = filled(b"[]")
    yield Shape("empty lists", lists)
    yield Shape("the same, chunked", lists, chunked=True)
    yield Shape("the same, 16 at once", lists, senders=16)
    yield Shape("1 MB of them, 200 at once", filled(b"[]", 1_000_000), senders=200)
    yield Shape("lists as the screenshot", filled(b"[]", form=b'{"screenshot":[%b0]}'))
    yield Shape("4 MB of numbers", filled(b"1.5", 4_000_000))
    yield Shape("many keys", b"{%b}" % b",".join(b'"%d":0' % key for key in range(SIZE // 12)))
    yield Shape("deep nesting", b'{"x":' + b"[" * SIZE)
    yield Shape("one long text", b'{"observation":{"text":"\xf0\x9f\x98\x80%b"}}' % (b"x" * SIZE))
    yield Shape("no image, 16 at once", with_screenshot(bytes(16_000_000)), senders=16)
    yield Shape("a PNG cut short", with_screenshot(screenshot("red", (7000, 5700))[:-2000]))
    yield Shape("a JPEG cut short", with_screenshot(screenshot("red", (7000, 5700), "JPEG")[:-2000]))
    yield Shape("/flight/runs, 200 at once", filled(b"[]", 1_000_000), "/flight/runs", 200)
    yield Shape("/decide, 16 at once", filled(b"[]", form=b'{"messages":[%b0],"stream":true}'), "/decide", 16)
    yield Shape(
        "/flight/verify, many members", pack({f"{n:x}": b"" for n in range(260_000)}), "/flight/verify"
    )
    for name in ("header.json", "policy.json", "seal.json"):
        yield Shape(f"/flight/verify, {name}", pack({name: filled(b"[]", 4_000_000)}), "/flight/verify")


def measure(shape: Shape, model_url: str) -> tuple[set[int], int]:
    """Returns the HTTP statuses of the responses, and the growth of the server's peak memory in MiB."""
    with tempfile.TemporaryDirectory() as home, serving(Path(home), "--model-url", model_url) as server:

        def peak() -> int:
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) >> 10

        def send(_: int) -> int:
            with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
                body = iter([shape.body]) if shape.chunked else shape.body
                connection.request("POST", route, body, {"Authorization": f"Bearer {server.keys['agent']}"})
                return connection.getresponse().status

        with server.client() as client, ThreadPoolExecutor(shape.senders) as pool:
            run_id = client.post("/flight/runs", json={}).json()["run_id"]
            route, before = shape.route.format(run=f"/flight/runs/{run_id}"), peak()
            return set(pool.map(send, range(shape.senders))), peak() - before


def main() -> int:
    with echo_model() as model:
        statuses, baseline = measure(Shape("", with_screenshot(noise())), model.url)
        print(f"{'':<32}{'status':>8}{'MiB':>6}{'ratio':>7}")
        print(f"{'a screenshot, accepted':<32}{min(statuses):>8}{baseline:>6}{1:>7.2f}")
        held = [statuses == {201}]
        for shape in shapes():
            statuses, growth = measure(shape, model.url)
            held.append(growth < TARGET_MIB and statuses <= {400, 413})
            verdict = "holds" if held[-1] else "MISSED"
            print(
                f"{shape.name:<32}{min(statuses):>8}{growth:>6}{growth / baseline:>7.2f}  {verdict}",
                flush=True,
            )
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
