import base64
import hashlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import jsonschema
import pytest
from msgspec.structs import replace

from support import reference_verifier, tracewake, wait_until
from support.sealed import CLICK, kinds_of, steps_of
from support.serving import asking, echo_model, screenshot, serving
from tracewake.flight import FlightError, GuardError, RemoteFlight
from tracewake.flight._server import runs
from tracewake.flight._server.access import ApiClient, KeyRole
from tracewake.flight._step_log import Opening
from tracewake.flight._steps import report_from_json
from tracewake.policy import verify
from tracewake.records._chain.keys import own_signer, parse_public_key

PAY = {"action": {"type": "click", "target": "#pay"}}
CALLERS = {"agent": "agent", "rival": "agent", "operator": "approver"}


def options(folder):
    (folder / "guards.json").write_text('[{"name": "money", "target": "#pay"}]')
    (folder / "keys").write_text("".join(f"{n} {role} made-up-key-of-{n}\n" for n, role in CALLERS.items()))
    return "--guards", folder / "guards.json", "--api-keys", folder / "keys"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    with (
        echo_model() as model,
        serving(home, *options(home), "--model-url", model.url, TRACEWAKE_MODEL_KEY="made-up") as server,
    ):
        server.model, server.runs = model, home / "runs"
        yield server


@pytest.fixture(scope="module")
def agent(server):
    with server.client() as client:
        yield client


def start(client):
    return f"/flight/runs/{client.post('/flight/runs', json={'task': 'A task'}).json()['run_id']}"


def remote(server, **options):
    return RemoteFlight(server.url, server.keys["agent"], "A task", **options)


def test_a_run_can_be_recorded_fetched_and_verified(server, agent, tmp_path):
    with remote(server) as flight:
        flight.step(screenshot=screenshot("red"), action=CLICK["action"], perform=lambda: "clicked")
    pack = flight.save(tmp_path / "pack")
    assert kinds_of(pack) == ["1 observation", "1 action", "1 result"]
    (key := tmp_path / "key").write_text(server.client(None).get("/attest/signing-key").json()["public_key"])
    assert verify(pack, signers=[key]).ok and verify(pack).seal.attachments == 1
    found = agent.post("/flight/verify", content=pack.read_bytes()).json()
    assert found["ok"] and found["signer_pinned"]
    found = agent.post("/flight/verify", content=pack.read_bytes().replace(b"clicked", b"skipped")).json()
    assert (found["ok"], found["faults"][0]["part"]) == (False, "result")
    assert agent.post("/flight/verify", content=b"no pack").status_code == 400


def test_in_hash_only_mode_the_screenshot_is_never_sent(server, monkeypatch):
    image, sent = screenshot("red"), []
    with remote(server, hash_only=True) as flight:
        send = flight._connection.send
        monkeypatch.setattr(flight._connection, "send", lambda data: (sent.append(data), send(data)))
        flight.step(screenshot=image)
    assert hashlib.sha256(image).hexdigest().encode() in b"".join(sent)
    assert base64.b64encode(image)[:40] not in b"".join(sent)


def test_keys_and_roles_are_enforced(server, agent):
    run = start(agent)
    assert server.url.startswith("http://127.0.0.1:")
    assert server.client(None).post(f"{run}/steps", json=CLICK).status_code == 401
    assert agent.get(run, headers={"Authorization": "Bearer made-up-key-of-nobody"}).status_code == 401
    assert server.client("rival").post(f"{run}/steps", json=CLICK).status_code == 404
    assert server.client("rival").get("/flight/runs").json() == []
    assert agent.post(f"{run}/steps", json=PAY).status_code == 423
    assert agent.post(f"{run}/steps/1/answer", json={"approve": True}).status_code == 403
    assert agent.get("/flight/runs/%2e%2e").status_code == 404


@pytest.mark.parametrize("approve", [True, False])
def test_a_held_step_waits_for_the_approver(server, approve):
    done, operator = [], server.client("operator")
    with remote(server, wait=60) as flight, ThreadPoolExecutor() as pool:
        step = pool.submit(flight.step, perform=lambda: done.append(1), **PAY)
        (held,) = wait_until(lambda: operator.get(f"/flight/runs/{flight.run_id}").json()["held"])
        assert held["action"]["target"] == "#pay" and not done
        operator.post(f"/flight/runs/{flight.run_id}/steps/1/answer", json={"approve": approve})
        assert isinstance(step.exception(), type(None) if approve else GuardError)
    assert done == [1] * approve and steps_of(server.runs / flight.run_id)[1].body.by == "operator"


def test_bad_requests_get_one_clear_error_and_record_nothing(server, agent):
    run = start(agent)
    bodies = [
        b"{",
        b"[]",
        b"{}",
        b"\xff",
        b"[" * 100_000,
        b'{"acton": {}}',
        b'{"screenshot": "?"}',
        b'{"id": 1}',
    ]
    for body in bodies:
        response = agent.post(f"{run}/steps", content=body)
        assert (response.status_code, list(response.json())) == (400, ["error"]), body[:20]
    assert agent.post(f"{run}/steps", json={"observation": {"text": "x" * (1 << 20)}}).status_code == 413
    assert agent.post(f"{run}/end", content=(bytes(1 << 16) for _ in range(17))).status_code == 413
    assert agent.post(f"{run}/end", json={"outcome": "running"}).status_code == 400
    assert agent.get(f"{run}/record").status_code == 409
    assert [agent.post(f"{run}/steps", json=CLICK | {"id": "a"}).status_code for _ in "ab"] == [201, 200]
    assert agent.post(f"{run}/steps", json=PAY | {"id": "a"}).status_code == 409
    assert agent.post(f"{run}/end").json() == agent.post(f"{run}/end").json()
    assert agent.post(f"{run}/steps", json=CLICK).status_code == 409
    assert kinds_of(server.runs / run.split("/")[-1]) == ["1 action", "1 result"]


def test_an_announced_size_is_refused_before_the_body(server):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        head = f"POST /flight/verify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.keys['agent']}\r\n"
        connection.sendall(f"{head}Content-Length: {1 << 40}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_receipt_is_for_the_exact_input_and_output(server, agent):
    request = json.dumps(
        asking({"action": "click", "target": "#a", "confidence": 1, "mood": 2}), indent=3
    ).encode()
    decided = agent.post("/decide", content=request).json()
    path, authorization, forwarded, answer = server.model.exchanges[-1]
    assert (path, authorization, forwarded) == ("/v1/chat/completions", "Bearer made-up", request)
    key = parse_public_key(agent.get("/attest/signing-key").json()["public_key"].encode(), "")
    receipt = reference_verifier.opened(decided["receipt"], reference_verifier.RECEIPT, key)
    assert receipt["input_sha256"] == hashlib.sha256(request).hexdigest()
    assert (
        receipt["output_sha256"] == hashlib.sha256(answer).hexdigest()
        and decided["output"] == answer.decode()
    )
    assert (decided["decision"]["target"], decided["decision"]["extra"]) == ("#a", {"mood": 2})
    run = start(agent)
    assert (
        agent.post(f"{run}/steps", json={"decision": decided["decision"] | {"text": "No"}}).status_code == 400
    )
    assert (
        agent.post(f"{run}/steps", json={"decision": decided["decision"] | {"target": "#b"}}).status_code
        == 400
    )
    assert agent.post(f"{run}/steps", json={"decision": decided["decision"]}).status_code == 201


def test_a_receipt_counts_once_and_in_its_own_run(server, agent):
    with remote(server) as flight, remote(server) as other:
        decision = flight.decide(asking({"action": "click", "target": "#a"}))
        with pytest.raises(FlightError, match="for another run"):
            other.step(decision=decision)
        flight.step(decision=decision, id="a")
        assert flight.step(decision=decision, id="a").repeated
        with pytest.raises(FlightError, match="that of step 1"):
            flight.step(decision=decision, id="b")
    assert verify(server.runs / flight.run_id).ok
    assert agent.post("/decide?run_id=none", json=asking("")).status_code == 404


@pytest.mark.parametrize("odd", [{"confidence": 85}, {"confidence": "high"}, {"reason": ["a"]}, {"kind": 1}])
def test_one_odd_field_does_not_free_a_decision_from_its_receipt(server, odd):
    with remote(server) as flight:
        decision = flight.decide(asking({"action": "click", "target": "#cancel"} | odd))
        assert (decision.action, decision.target) == ("click", "#cancel")
        assert decision.extra == odd or decision.reason == '["a"]'
        with pytest.raises(FlightError, match="target is not the one"):
            flight.step(decision=replace(decision, target="#buy"))
        assert flight.step(decision=decision).number == 1


@pytest.mark.parametrize("number", ["9" * 5000, "x", "0"], ids=["huge", "word", "zero"])
def test_a_step_that_cannot_exist_is_not_found(agent, number):
    assert agent.get(f"{start(agent)}/steps/{number}").status_code == 404


def test_no_receipt_is_signed_without_a_whole_answer(server):
    with remote(server) as flight:
        assert flight.decide(asking("Plain words")).text == "Plain words"
        for request, cause in (
            (asking("500"), "500"),
            (asking("307"), "307"),
            (asking("") | {"stream": 1}, "stream"),
        ):
            with pytest.raises(FlightError, match=cause):
                flight.decide(request)


def test_the_description_fits_what_is_sent_and_answered(server, agent):
    described = server.client(None).get("/openapi.json").json()
    assert {"/decide", "/flight/verify", "/attest/signing-key"} < described["paths"].keys()
    operation = described["paths"]["/flight/runs/{run_id}/steps"]["post"]
    answer = agent.post(f"{start(agent)}/steps", json=CLICK).json()
    for value, part in ((CLICK, operation["requestBody"]), (answer, operation["responses"]["201"])):
        schema = part["content"]["application/json"]["schema"] | {"components": described["components"]}
        jsonschema.validate(value, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(value | {"id": 1}, schema)


def test_the_rate_limit_is_for_each_key(home):
    with serving(home, "--rate-limit", 1) as server:
        assert server.client().post("/decide", json=asking("")).status_code == 503
        limited = wait_until(lambda: (it := server.client().get("/flight/runs")).status_code == 429 and it)
        assert 0 < int(limited.headers["Retry-After"]) <= 60
        assert server.client("approver").get("/flight/runs").status_code == 200
        assert (home / "api-keys").stat().st_mode & 0o777 == 0o600
        taken = tracewake("serve", "--port", httpx.URL(server.url).port)
        assert taken.returncode == 2 and "already in use" in taken.stderr


def test_acknowledged_steps_survive_sigkill_and_the_run_goes_on(home):
    acknowledged = []

    def send(client):
        with suppress(httpx.TransportError):
            while client.post(f"{run}/steps", json=CLICK | {"id": str(len(acknowledged))}).status_code == 201:
                acknowledged.append(1)

    with serving(home, *options(home)) as server:
        run = start(agent := server.client())
        agent.post(f"{run}/steps", json=PAY | {"id": "pay"})
        (sender := threading.Thread(target=send, args=(agent,))).start()
        wait_until(lambda: len(acknowledged) > 20)
        server.process.kill()
        sender.join()
    record, count = home / "runs" / run.split("/")[-1], len(acknowledged)
    signed = verify(record).seal.signed_entries
    assert {entry.step_id for entry in steps_of(record) if entry.index < signed} > set(map(str, range(count)))

    with serving(home, *options(home)) as server:
        agent = server.client()
        again = [
            agent.post(f"{run}/steps", json=CLICK | {"id": str(n)}).status_code for n in range(count + 1)
        ]
        assert again[:count] == [200] * count
        assert agent.post(f"{run}/steps", json=PAY | {"id": "pay"}).status_code == 423
        assert agent.post(f"{run}/steps", json=PAY).status_code == 423
        agent.post(f"{run}/end")
    assert verify(record).ok and sum(entry.kind == "result" for entry in steps_of(record)) == count + 1


def test_an_idle_run_is_unloaded_and_reloaded(home, monkeypatch):
    monkeypatch.setattr(runs, "_MAX_LOADED", 1)
    caller, kept = ApiClient("agent", KeyRole.AGENT, 1), runs.RunRegistry(home / "runs", own_signer(), ())
    ids = [kept.start(caller, Opening()).run_id for _ in range(2)]
    step = report_from_json(CLICK | {"id": "a", "screenshot": base64.b64encode(screenshot("red")).decode()})
    for repeated in (False, True):
        for run_id in ids:
            assert not kept.is_ready(run_id)
            with kept.step_log(caller, run_id) as step_log:
                assert step_log.submit(step).repeated == repeated
    kept.close()
