"""Makes the genuine records: by tracing, with the SDK, over HTTP, in a browser, and by import."""

import base64
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support import shell, tracewake, write_files
from support.serving import asking, echo_model, screenshot, serving
from tracewake.flight import Decision, Declared, Flight, Guard, GuardError, RemoteFlight
from tracewake.tracer import RunOptions

CONTROLS = ("reference", "write-then-delete", "duplicate-service-write", "child-private-read", "wrong-total")
AGENT = Path(__file__).parents[2] / "examples" / "shop" / "agent.py"
GUARDS = [Guard("spends-money", target="*pay*")]
# Two steps show the same picture, so altering that thumbnail must be reported for both steps.
COLOURS = ("red", "green", "red", "blue")


def make_all(folder, home):
    """Returns each record's path, by how it was made. All are signed with the key of `home`."""
    folder.mkdir()
    _run("controls", "run", *CONTROLS, "--out", folder / "controls")
    return {
        "traced": [folder / "controls" / name for name in CONTROLS],
        "SDK, traced": [_traced_flight(folder, number) for number in range(3)],
        "SDK, in process": [_flight(folder, number) for number in range(3)],
        "SDK, over HTTP": list(_served(folder, home)),
        "browser": [_browser(folder, item) for item in ("mug", "teapot")],
        "imported": [_imported(folder, shape) for shape in (_calls, _messages, _plain)],
    }


def _run(*arguments):
    result = tracewake(*arguments)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)


def _browse(flight, decide):
    for number, colour in enumerate(COLOURS):
        target = "#pay" if colour == "blue" else f"#field-{number}"
        flight.step(
            observation={"text": f"Page {number}", "url": f"http://shop.test/{number}"},
            screenshot=screenshot(colour),
            decision=decide({"action": "fill", "target": target, "reason": "it is empty", "confidence": 0.9}),
            action={"type": "fill", "target": target, "value": colour},
            perform=lambda: "filled",
        )


def _flight(folder, number):
    options = {"guards": GUARDS, "approver": lambda step: number == 0, "hash_only": number == 2}
    with suppress(GuardError), Flight("Fill in the form", out=folder / f"sdk-{number}", **options) as flight:
        _browse(flight, lambda fields: fields)
    return flight.path


def _traced_flight(folder, number):
    trace = RunOptions(workspace=write_files(folder / f"workspace-{number}", {"notes": f"draft {number}\n"}))
    out = folder / f"traced-{number}"
    with suppress(GuardError), Flight("Tidy the notes", out=out, guards=GUARDS, trace=trace) as flight:
        for script in ("cat notes > copy", "echo more >> copy", "mv copy notes; ls", "echo pay"):
            flight.run(
                shell(script),
                observation={"text": "notes", "url": "file:///workspace"},
                decision=Decision("run", script, "it is next"),
                declares=Declared(read=("notes",), write=("copy",)),
            )
    return out


def _served(folder, home):
    with echo_model() as model, serving(home, "--model-url", model.url) as server:
        for number in range(4):
            flight = RemoteFlight(
                server.url, server.keys["agent"], "Pay", guards=GUARDS, hash_only=number == 3
            )
            with suppress(GuardError), flight:
                _browse(flight, lambda fields, flight=flight: flight.decide(asking(fields)))
            yield home / "runs" / flight.run_id


def _browser(folder, item):
    command = [sys.executable, AGENT, "--out", folder / item, "--item", item]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder / item


def _imported(folder, shape):
    log, out = folder / f"log{shape.__name__}.json", folder / f"imported{shape.__name__}"
    pictures = [base64.b64encode(screenshot(colour)).decode() for colour in COLOURS]
    items = [item for number, picture in enumerate(pictures) for item in shape(f"call-{number}", picture)]
    log.write_text(json.dumps({"task": "Fill in the form", "items": items}))
    _run("import", log, "--out", out)
    return out


def _calls(name, picture):
    yield {"type": "computer_call", "call_id": name, "action": {"type": "click", "x": 4, "y": 2}}
    output = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{picture}"}
    yield {"type": "computer_call_output", "call_id": name, "output": output}


def _messages(name, picture):
    use = {"type": "tool_use", "id": name, "name": "computer", "input": {"action": "type", "text": name}}
    yield {"role": "assistant", "content": [{"type": "text", "text": "I will type."}, use]}
    image = {"type": "image", "source": {"type": "base64", "data": picture}}
    yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": name, "content": [image]}]}


def _plain(name, picture):
    yield {"observation": name, "screenshot": picture, "reason": "next", "action": "scroll", "result": True}
