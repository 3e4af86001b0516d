"""Measures the cost of sealing, each figure beside a baseline. Exits with 1 if a target is missed."""

import hashlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import msgpack

from support.serving import screenshot, serving
from tracewake.flight import Action, Decision, Flight, Observation, Result
from tracewake.policy import verify
from tracewake.records import Event, Operation
from tracewake.records._chain.entries import EntryOrigin
from tracewake.records._format.layout import StreamName
from tracewake.records._format.model import IsolationInfo, Mark, MarkKind, RecordHeader
from tracewake.records._record.writer import RecordWriter

STEP = {
    "observation": {
        "text": "Checkout. One mug, 12 euros. Address: empty.",
        "url": "http://shop.test/checkout",
    },
    "decision": {"action": "fill", "target": "#address", "reason": "the form needs it", "confidence": 0.9},
    "action": {"type": "fill", "target": "#address", "value": "1 Example Street"},
    "result": {"ok": True, "text": "filled"},
}
CLASSES = {"observation": Observation, "decision": Decision, "action": Action, "result": Result}
EMPTY_SERVER = """
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from tracewake.flight._server.app import listen

async def empty(request):
    await request.body()
    return Response(b"{}", 201, media_type="application/json")

app = Starlette(routes=[Route("/", empty, methods=["POST"])])
listen(app, "127.0.0.1", 0, lambda line: print(line, flush=True))
"""


def interleaved(rounds, batch, *actions):
    """Returns each action's median microseconds. They are interleaved, so that load affects all alike."""
    times = [[] for _ in actions]
    for _ in range(rounds):
        for action, found in zip(actions, times, strict=True):
            start = time.perf_counter()
            for _ in range(batch):
                action()
            found.append((time.perf_counter() - start) / batch * 1e6)
    return [statistics.median(found) for found in times]


def stepping(flight, image=None):
    parts = {name: CLASSES[name](**fields) for name, fields in STEP.items()}
    return lambda: flight.step(**parts, screenshot=image)


def appends(folder):
    """Times appending steps, in batches long enough to include the cost of checkpoints."""
    image = screenshot("teal", (1280, 800), "JPEG")
    bodies = [CLASSES[name](**fields) for name, fields in STEP.items()]
    with (
        open(folder / "bare", "ab", buffering=0) as file,
        Flight(out=folder / "ours", hash_only=True) as flight,
    ):

        def bare():
            for entry in STEP.values():
                packed = msgpack.packb(entry)
                file.write(hashlib.sha256(packed).digest() + packed)

        append = partial(flight._step_log.writer.chain.append, EntryOrigin.REPORTED, bodies, 1)
        hash_image = partial(hashlib.sha256, image)
        actions = bare, append, hash_image, stepping(flight, image), stepping(flight)
        baseline, chain, hashing, step, textual = interleaved(41, 256, *actions)
    print(f"an SDK step with no screenshot takes {textual:.1f} µs, {textual / baseline:.2f}x the bare write")
    yield "appending a step's four entries", chain, baseline, "a bare pack, hash and write of each", 3
    yield "a whole hash-only SDK step", step, baseline + hashing, "the same and the screenshot's hash", 3


def poster(url, key=""):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))

    def post(path, body):
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        answer = json.loads(response.read())
        assert response.status == 201, answer
        return answer

    return post


def over_http(folder):
    command = [sys.executable, "-P", "-c", EMPTY_SERVER]
    with (
        serving(folder / "served", "--rate-limit", 10**9) as server,
        open(folder / "synced", "ab", buffering=0) as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as empty,
    ):
        try:
            post, post_empty = (
                poster(server.url, server.keys["agent"]),
                poster(empty.stdout.readline().split()[-1]),
            )
            path, ids = f"/flight/runs/{post('/flight/runs', {})['run_id']}/steps", iter(range(10**9))
            ours, route, sync = interleaved(
                1001,
                1,
                lambda: post(path, STEP | {"id": str(next(ids))}),
                lambda: post_empty("/", STEP),
                lambda: (file.write(bytes(2048)), os.fsync(file.fileno())),
            )
        finally:
            empty.terminate()
    return "an HTTP step", ours, route + sync, f"an empty route ({route:.0f}) and one fsync ({sync:.0f})", 2


def late_step(folder):
    """Compares the time of steps 10 to 29 of short flights with steps from 10,000 on of a long one."""
    early, late = [], []
    with Flight(out=folder / "long") as long:
        interleaved(1, 9_999, stepping(long))
        for number in range(101):
            with Flight(out=folder / f"short-{number}") as short:
                interleaved(1, 9, stepping(short), stepping(long))
                for found, figure in zip(
                    (early, late), interleaved(20, 1, stepping(short), stepping(long)), strict=True
                ):
                    found.append(figure)
    return "step 10,000", statistics.median(late), statistics.median(early), "step 10", 1.2


def many_steps(path, count):
    with Flight(out=path) as flight:
        interleaved(1, count, stepping(flight))


def many_events(path, count):
    header = RecordHeader(run_id="benchmark", started="", isolation=IsolationInfo(mode="namespace"))
    writer = RecordWriter(path, header, b'{"version": 1, "read": ["**"]}')
    writer.append(StreamName.MARKS, [Mark(1, 0, MarkKind.STEP_STARTED, 1)])
    for first in range(1, count, 1000):
        seqs = range(first, first + 1000)
        reads = [
            Event(n, n, 1, 2, b"cat", "read", Operation.READ, b"/workspace/%d" % (n % 100)) for n in seqs
        ]
        writer.append(StreamName.EVENTS, reads)
    writer.append(StreamName.MARKS, [Mark(count + 1, count, MarkKind.FINISHED)])
    writer.finish()


def memory(folder, make, count, what):
    peaks = []
    for size in (count, 10 * count):
        make(path := folder / f"{what}-{size}", size)
        start = time.perf_counter()
        assert verify(path).ok
        print(f"verifying {size:,} {what} takes {time.perf_counter() - start:.2f} s")
        tracemalloc.start()
        verify(path)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1024)
        tracemalloc.stop()
    return f"peak heap to verify {10 * count:,} {what}", peaks[1], peaks[0], f"{count:,} {what}", 1.2


def main(folder):
    os.environ["TRACEWAKE_HOME"] = str(folder / "home")
    rows = [
        *(("µs", row) for row in appends(folder)),
        ("µs", over_http(folder)),
        ("µs", late_step(folder)),
        ("KiB", memory(folder, many_steps, 2_000, "steps")),
        ("KiB", memory(folder, many_events, 30_000, "events")),
    ]
    for unit, (name, ours, baseline, against, target) in rows:
        verdict = "holds" if ours <= target * baseline else "FAILS"
        ratio = f"{ours / baseline:.2f}x (at most {target}x)"
        print(f"{verdict}: {name}: {ours:,.1f} {unit}, {ratio} of {baseline:,.1f} {unit} for {against}")
    return int(any(ours > target * baseline for _, (_, ours, baseline, _, target) in rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
