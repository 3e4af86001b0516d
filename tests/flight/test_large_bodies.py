"""A large body is refused before it is decoded. `benchmarks/refusals.py` measures the memory."""

import base64
import io
import json
import random
import zipfile

import pytest
from PIL import Image

from support.serving import asking, echo_model, serving
from tracewake.flight import _steps
from tracewake.flight._errors import FlightError
from tracewake.flight._server import bodies


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"x":[' + b"1," * 1_100_000 + b"1]}", "1,048,576 bytes"),
        (b'{"x":"' + b"a" * 7_000_000 + b'"}', "1,048,576 bytes"),
        (b'{"x":[' + b"[]," * 110_000 + b"1]}", "100,000 lists and objects"),
        (b'{"screenshot":[' + b"1," * 200_000 + b"1]}", "got `array`"),
        (b'{"x":' + b"[" * 1_000_000, "nested"),
    ],
    ids=["values", "text", "lists", "screenshot", "depth"],
)
def test_a_step_past_a_limit_is_never_built(monkeypatch, body, cause):
    monkeypatch.setattr(bodies, "report_from_json", lambda fields: pytest.fail("the step was decoded"))
    with pytest.raises(FlightError, match=cause):
        bodies.parse_step(body)


@pytest.mark.parametrize("text", ["é" * 500_000, '[{"' * 200_000], ids=["escapes", "brackets"])
def test_a_step_within_the_limit_is_taken_however_it_is_spelled(text):
    assert len(json.dumps(text, ensure_ascii=False).encode()) < _steps.MAX_STEP_BYTES
    assert bodies.parse_step(json.dumps({"observation": {"text": text}}).encode()).observation.text == text


@pytest.mark.live
def test_large_screenshots_and_requests_work_and_a_crowded_pack_is_refused(home):
    Image.frombytes("RGB", (1500, 1500), random.Random(1).randbytes(6_750_000)).save(
        image := io.BytesIO(), "PNG"
    )
    with zipfile.ZipFile(pack := io.BytesIO(), "w") as archive:
        for number in range(50_001):
            archive.writestr(str(number), b"")
    with echo_model() as model, serving(home, "--model-url", model.url) as server, server.client() as agent:
        steps = f"/flight/runs/{agent.post('/flight/runs', json={}).json()['run_id']}/steps"
        for data, status in ((image.getvalue()[:-9999], 400), (image.getvalue(), 201)):
            assert (
                agent.post(steps, json={"screenshot": base64.b64encode(data).decode()}).status_code == status
            )
        request = json.dumps(asking("yes") | {"padding": "x" * 3_000_000}).encode()
        assert agent.post("/decide", content=request).json()["decision"]["text"] == "yes"
        assert model.exchanges[-1][2] == request
        assert "limit of 50,000" in agent.post("/flight/verify", content=pack.getvalue()).json()["error"]
