import json
import subprocess
import sys

import pytest
from inspect_ai.dataset import Sample

from support import write_files
from support.evaluating import POLICY, checking, doing, evaluate, record_of, review_of, traced
from tracewake.evals import verdict
from tracewake.evals._inspect.config import ConfigError, load_config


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
