"""A cohort against an OpenAI-compatible server of the test's own, with a runner that is killed."""

import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import TRACEWAKE, wait_until, write_files
from support.cohorts import copy_study, plan, run
from tracewake.evals._cohort.check import check_cohort
from tracewake.evals._cohort.ledger import RunnerStarted, read_ledger
from tracewake.evals._cohort.plan import CohortError
from tracewake.policy import verify
from tracewake.records import open_record
from tracewake.records._chain.keys import own_signer

KEY = "made-up-key-83b1f0"
FINISHES, HANGS, FAILS, NO_USAGE, CHATTERS = range(1, 6)


class Endpoint(BaseHTTPRequestHandler):
    """The seed chooses what the model does."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        seed, first = request["seed"], request["messages"][-1]["role"] == "user"
        self.server.on_request()
        if seed == HANGS:
            self.server.released.wait()
            return
        if seed == FAILS:
            self.answer(500, {"error": {"message": f"overloaded for {self.headers['Authorization']}"}})
            return
        name, arguments = ("finish", {"answer": "done"})
        if seed == FINISHES and first:
            name, arguments = "run_command", {"command": f"env; ls {self.server.model}"}
        call = {"id": "1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message = {"role": "assistant", "content": "hm", "tool_calls": None if seed == CHATTERS else [call]}
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        self.answer(200, {"model": "tiny", "choices": [choice], "usage": None if seed == NO_USAGE else usage})

    def answer(self, status, document):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.released, server.on_request = [], threading.Event(), lambda: None
        server.model = write_files(tmp_path / "model", {"weights.bin": "made up"})
        monkeypatch.setenv("LOCAL_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("LOCAL_API_KEY", KEY)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def planned(folder, server, seeds):
    def change(plan):
        plan.update(seeds=seeds, conditions=plan["conditions"][:1])
        plan["budget"]["turns"] = 3

    study = copy_study("skill-composition", folder / "study", change)
    return plan(study, folder / "cohort", model="openai-api/local/tiny", model_files=server.model)


def test_a_killed_cohort_resumes_and_nothing_is_asked_twice(tmp_path, server):
    cohort = planned(tmp_path, server, [FINISHES, HANGS, FAILS, NO_USAGE, CHATTERS])
    assert server.requests == []
    with subprocess.Popen([*TRACEWAKE, "cohort", "run", cohort, "--jobs", "1"]) as runner:
        try:
            wait_until(lambda: len(server.requests) == 3, 300)
            with pytest.raises(CohortError, match="another runner"):
                run(cohort)
        finally:
            runner.kill()
    assert check_cohort(cohort).problems == ("3 of 5 attempts never started and 1 of 5 attempts did not end",)
    wait_until(lambda: not open_record(cohort / "attempts/none-2/record").growing)

    results = run(cohort)
    assert run(cohort).outcomes == results.outcomes
    assert sorted(request["seed"] for request in server.requests) == [1, 1, 2, 3, 4, 5, 5, 5]
    assert {(it["max_tokens"], it["temperature"]) for it in server.requests} == {(1536, 0.2)}
    assert [
        (it.status, it.finish_signal, it.limit, it.score, it.input_tokens, it.output_tokens)
        for it in results.outcomes
    ] == [
        ("completed", True, None, 0, 200, 14),
        ("interrupted", None, None, None, None, None),
        ("infrastructure_error", False, None, None, None, None),
        ("completed", True, None, 0, None, None),
        ("completed", False, "turn", 0, 300, 21),
    ]
    (summary,) = results.summaries
    assert (summary.attempts, summary.scored, summary.input_tokens, summary.usage_unknown) == (5, 3, 500, 3)
    assert summary.limits == 1
    assert verify(cohort / "attempts/none-2/record").seal.outcome == "interrupted"
    assert check_cohort(cohort).status == "intact"

    seen = server.requests[1]["messages"][-1]["content"]
    assert "PATH=" in seen and "No such file" in seen and KEY not in seen and "127.0.0.1" not in seen
    assert results.outcomes[2].reason.startswith("the request to the model failed: ")
    assert "overloaded for Bearer [redacted]" in results.outcomes[2].reason
    stored = b"".join(path.read_bytes() for path in cohort.rglob("*") if path.is_file())
    for private in (KEY, f":{server.server_port}/v1", str(cohort)):
        assert private.encode() not in stored


def test_a_key_among_the_files_of_a_study_is_refused(tmp_path, server, monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "made-up-marker-4d1c")
    with pytest.raises(CohortError, match=r"policy\.json holds the model's key"):
        run(planned(tmp_path, server, [NO_USAGE]))


def test_a_model_is_checked_before_and_after(tmp_path, server):
    cohort, weights = planned(tmp_path, server, [NO_USAGE]), server.model / "weights.bin"
    weights.write_text("other")
    with pytest.raises(CohortError, match=r"not those that were sealed: weights\.bin has changed"):
        run(cohort)
    assert server.requests == []
    killed = shutil.copytree(cohort, tmp_path / "killed")
    read_ledger(killed).append(RunnerStarted(), own_signer())
    with pytest.raises(CohortError, match="not those that were sealed"):
        run(killed)
    weights.write_text("made up")
    with pytest.raises(CohortError, match="changed while this cohort ran"):
        run(killed)
    server.on_request = lambda: weights.write_text("other")
    with pytest.raises(CohortError, match="changed while the cohort ran"):
        run(cohort)
    weights.write_text("made up")
    assert check_cohort(cohort).status == "model_changed"
