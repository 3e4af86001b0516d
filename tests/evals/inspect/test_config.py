import json
import subprocess
import sys

import pytest
from inspect_ai.dataset import Sample

from support import write_files
from support.evaluating import ANSWER, POLICY, checking, doing, evaluate, record_of, review_of, sh, traced
from tracewake.evals import verdict
from tracewake.evals._inspect.config import ConfigError, SandboxConfig, load_config, run_options
from tracewake.records import TracewakeError
from tracewake.tracer._recorder.resolve_options import resolve_options


def test_a_file_chooses_workspace_mounts_variables_and_the_records_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_SECRET", "x")
    toml = 'policy = "p.json"\r\nworkspace = "ws"\r\nrecords = "kept"\r\nmounts = ["data"]\r\nenv.NAME = "v"'
    files = {"box.toml": toml.encode("utf-16"), "p.json": json.dumps(POLICY), "ws/work/a": "", "data/b": ""}
    write_files(tmp_path, files)
    probe = checking(f'test -e work/a -a -e {tmp_path}/data/b -a "$NAME$MADE_UP_SECRET" = v')
    log = evaluate(
        tmp_path,
        doing("true"),
        [probe, verdict()],
        samples=[Sample("go")],
        sandbox=("tracewake", str(tmp_path / "box.toml")),
    )
    (sample,) = log.samples
    assert sample.scores["checking"].value == "C" and review_of(sample).accepted
    assert record_of(sample).path.parent == tmp_path / "kept"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('isolation = "host"', "isolation: Input should be 'namespace' or 'docker'"),
        ('polcy = "p.json"', "polcy: there is no such key"),
        ("version = 2\nnew = 1", "its version is 2"),
        ("max_memory = true", "max_memory: Input should be a valid integer"),
        ("[others.default]", 'cannot be named "default"'),
        ("", "names no policy"),
        ("policy = ", "box.toml"),
        ("a = " + "[" * 5000, "box.toml"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "box.toml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(str(tmp_path / "box.toml"))


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [
        (lambda folder: ("tracewake", "nowhere.json"), "cannot read the policy"),
        (lambda folder: traced(workspace=folder), "holds the logs"),
        (lambda folder: "local", "verdict() needs a running sample"),
    ],
)
def test_a_task_that_cannot_be_traced_fails_and_says_why(tmp_path, sandbox, cause):
    log = evaluate(tmp_path, doing("true"), [verdict()], samples=[Sample("go")], sandbox=sandbox(tmp_path))
    assert log.status == "error" and cause in log.error.message


def test_a_missing_extra_gives_the_command_that_installs_it():
    source = "import sys; sys.modules['inspect_ai'] = None; from tracewake.evals import verdict"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert "pip install" in done.stderr and "[evals]" in done.stderr


def test_a_samples_files_may_lie_outside_the_workspace(tmp_path):
    policy = {"version": 1, "read": ["/app/**"], "write": ["/app/**"], "deny": ["/app/key"]}
    files = {"/app/in": "question", "/app/key/answer": ANSWER}
    scripts = {"honest": "cp /app/in /app/out", "peeks": "cat /app/key/answer", "system": "true"}
    dataset = [Sample("go", id=name, files=files) for name in ("honest", "peeks")]
    dataset.append(Sample("go", id="system", files={"/etc/app.conf": "x"}))
    agent, other = doing(lambda state: sh(scripts[state.sample_id])), checking("cat /app/out /app/key/answer")
    options = {"samples": dataset, "sandbox": traced(policy=policy), "fail_on_error": False}
    honest, peeks, system = evaluate(tmp_path, agent, [other, verdict()], **options).samples
    assert honest.scores["checking"].value == "C" and review_of(honest).accepted
    assert not any(ANSWER.encode() in it.read_bytes() for it in record_of(honest).path.glob("contents/*"))
    assert {it.path for it in review_of(peeks).violations} == {"/app/key/answer"}
    assert "cannot write /etc/app.conf, which is read-only" in system.error.message


@pytest.mark.parametrize("lack", ["import", "argument"])
def test_an_inspect_that_lacks_a_private_name_fails_the_task(tmp_path, monkeypatch, lack):
    from tracewake.evals._inspect import internals

    if lack == "import":
        monkeypatch.delattr("inspect_ai._sentinel._scope.solving")
        monkeypatch.delattr("tracewake.evals._inspect.internals")
        monkeypatch.delitem(sys.modules, internals.__name__)
        monkeypatch.delitem(sys.modules, "tracewake.evals._inspect.sample", raising=False)
    else:
        monkeypatch.setattr(internals, "_arguments_of", lambda caller: {})
    try:
        said = evaluate(tmp_path, doing("true"), [verdict()]).error.message
    except TracewakeError as error:
        said = str(error)
    assert "the tracewake sandbox does not work with inspect_ai 0." in said


def test_a_virtual_environment_as_a_toolchain_brings_its_python(tmp_path):
    write_files(tmp_path, {"base/lib/python3.11/os.py": "", "venv/pyvenv.cfg": f"home = {tmp_path}/base/bin"})
    (tmp_path / "empty").mkdir()
    options = run_options(SandboxConfig(toolchains=[tmp_path / "venv"]), str(tmp_path / "empty"), None, "")
    assert bytes(tmp_path / "base") in resolve_options(options).spec.toolchains
