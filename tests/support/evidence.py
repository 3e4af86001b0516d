"""Evidence of every standing, for the exports."""

import json
import shutil

from click.testing import CliRunner

from support.synthetic_run import SyntheticRun, order_task
from tracewake.cli._main import _tracewake
from tracewake.exchange._export.study import (
    FolderKind,
    NamedFact,
    Study,
    StudyCase,
    StudyCondition,
    TranscriptMessage,
)
from tracewake.records import TracewakeError
from tracewake.records._record.pack import export

HOSTILE = b"</pre></title>]]><script>alert(1)</script><img src=x>\"'&amp;\x1b[2J\x07\xe2\x80\xae\xff"
SPELT_OUT = "</pre></title>]]><script>alert(1)</script><img src=x>\"'&amp;\\x1b[2J\\x07\\u202e\\xff"
VERDICTS = {
    "bad/altered": "invalid",
    "bad/empty": "unreadable",
    "bad/gap": "invalid",
    "bad/ruined.twk": "unreadable",
    "good/clean": "accepted",
    "good/hostile": "rejected",
    "good/stray.twk": "rejected",
    "good/wrong": "rejected",
}


def lay_out(folder):
    order_task(folder / "good/clean", stray=False)
    order_task(folder / "good/wrong", stray=False, report=b'{"total": 4}')
    export(order_task(folder.with_name("stray")), folder / "good/stray.twk")
    story = SyntheticRun(folder / "good/hostile", {})
    story.program = HOSTILE
    story.start(HOSTILE)
    story.event("open_read", HOSTILE)
    story.say(HOSTILE)
    story.post(HOSTILE, target=HOSTILE)
    story.end()
    story.finish()
    story = SyntheticRun(folder / "bad/gap", {}, {"version": 1})
    story.start(b"true")
    story.event("gap", reason="a call was lost")
    story.end()
    story.finish()
    shutil.copytree(folder / "good/clean", folder / "bad/altered")
    with open(folder / "bad/altered/policy.json", "a") as policy:
        policy.write(" ")
    (folder / "bad/empty").mkdir()
    (folder / "bad/ruined.twk").write_bytes((folder / "good/stray.twk").read_bytes()[:500])
    (folder / "notes.txt").write_text("not a record")
    return folder


def lay_out_survey(folder, words="done"):
    """A small kind of study: two planned attempts, of which one has a record, and a stated token sum."""
    order_task(folder / "first")
    (folder / "survey.json").write_text(json.dumps({"tokens": [3, 4], "sum": 7, "words": words, "cut": ""}))
    (folder / "made.html").write_text("<script>alert(1)</script>")
    return folder


def _read_survey(folder):
    said = json.loads((folder / "survey.json").read_bytes())
    if sum(said["tokens"]) != said["sum"]:
        raise TracewakeError("the tokens do not add up")
    words = said["words"]
    first = {
        "facts": (NamedFact(words, words),),
        "transcript": (TranscriptMessage(words, words),),
        "outcome": words,
    }
    return Study(
        title=words,
        label="Scripted: no model ran.",
        shortfall=said["cut"],
        conditions=(
            StudyCondition(words, words, (NamedFact("Tokens", str(said["sum"])),)),
            StudyCondition("plain"),
        ),
        cases=(
            StudyCase(
                name=words, condition=words, record="first", files=("survey.json", "made.html"), **first
            ),
            StudyCase(name="second", condition="plain", absence="the server was down", outcome="error"),
        ),
    )


SURVEY = FolderKind("survey", lambda folder: (folder / "survey.json").exists(), _read_survey)


def command(*arguments):
    """The command line, in this process."""
    return CliRunner().invoke(_tracewake, list(map(str, arguments)), catch_exceptions=False)


def exported(source, form, out, *options):
    result = command("export", source, "--format", form, "--out", out, *options)
    assert result.exit_code == 0, result.stderr
    return out
