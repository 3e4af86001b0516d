"""What a teacher may write in a lesson, and what they are told when it is wrong."""

import pytest

from tracewake.controls._lessons import find_lesson
from tracewake.controls._lessons.document import MAX_BYTES, MAX_SCENES, LessonError, LessonScene, load_lesson
from tracewake.records import TracewakeError

HEAD = 'version = 1\ntitle = "Café"\nrecord = "runs/one"\n'
SCENE = '[[scene]]\nevent = "op:remove"\ncaption = """\nIt is\n  gone.\n\nOr is it?\n"""\n'


def load(folder, source):
    (folder / "lesson.toml").write_bytes(source.encode() if isinstance(source, str) else source)
    return load_lesson(folder / "lesson.toml")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_lesson_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    lesson = load(tmp_path, (HEAD + SCENE).replace("\n", newline).encode(encoding))
    assert (lesson.title, lesson.record, lesson.reference) == ("Café", tmp_path / "runs/one", None)
    assert lesson.scenes == (LessonScene("op:remove", 1, "It is gone.\nOr is it?"),)


def test_a_windows_path_leads_to_the_same_record(tmp_path):
    assert load(tmp_path, HEAD.replace('"runs/one"', r"'runs\one'")).record == tmp_path / "runs/one"


BAD = {
    "empty": ("", '"version" is missing'),
    "newer": ("version = 2\nslides = 3", '"version" is 2, and this Tracewake reads version = 1'),
    "true for 1": (HEAD.replace("= 1", "= true"), '"version" must be a number'),
    "no-break space": (HEAD.replace("= 1", "=\xa01"), r"'version =\xa01', where \xa0 is a no-break space"),
    "from a chat": (f"```toml\n{HEAD}```\n", "Markdown's fence"),
    "misspelt": (HEAD + 'refrence = "x"', '"refrence" is not a known key; the nearest is "reference"'),
    "misspelt heading": (HEAD + SCENE.replace("scene", "scenes"), 'the nearest is "scene"'),
    "misspelt in a scene": (HEAD + SCENE + SCENE + "nht = 2", 'scene 2: "nht" is not a known key'),
    "too low": (HEAD + SCENE + 'conclusion = "x"', "move it above the first [[scene]]"),
    "one bracket": (HEAD + '[scene]\nevent = "x"', "two brackets"),
    "no record": ('version = 1\ntitle = "x"', '"record" is missing'),
    "no caption": (HEAD + '[[scene]]\nevent = "x"', 'scene 1: "caption" is missing'),
    "a number for an event": (HEAD + "[[scene]]\nevent = 7", '"event" must be text in quotes'),
    "nth 0": (HEAD + SCENE + "nth = 0", '"nth" must be a whole number'),
    "unknown control": (HEAD + 'control = "idel"', 'the nearest is "idle"'),
    "twice": (HEAD + 'title = "again"\n', "line 4"),
    "JSON": ('{"version": 1}', "it looks like JSON"),
    "curly quotes": ("version = 1\ntitle = “x”", "straight quotes"),
    "Latin-1": (HEAD.encode("latin-1"), "line 2 is not UTF-8"),
    "NUL in a path": (HEAD.replace("runs/one", r"a\u0000b"), '"record" holds a control character'),
    "a backslash read as an escape": (HEAD.replace("runs/one", r"runs\two"), "separate names with /"),
    "deep": ("a = " + "[" * 100_000, "nested too deeply"),
    "huge": ("#" * (MAX_BYTES + 1), "larger than the limit"),
    "many": (HEAD + SCENE * (MAX_SCENES + 1), f"limit of {MAX_SCENES} scenes"),
    "long": (HEAD + f'intro = "{"x" * 5000}"', '"intro" is longer than the limit'),
}


@pytest.mark.parametrize("case", BAD)
def test_a_wrong_lesson_gets_a_message_with_its_file_and_the_cause(tmp_path, case):
    source, message = BAD[case]
    with pytest.raises(LessonError) as raised:
        load(tmp_path, source)
    assert str(raised.value).startswith(f"{tmp_path}/lesson.toml: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("write-than-delete", 'the nearest control is "write-then-delete"'),
        ("missing.toml", "cannot read the lesson missing.toml: No such file"),
        ("idle", "idle has no shipped lesson, and cannot be traced here: no ptrace"),
    ],
)
def test_a_name_that_leads_to_no_lesson_says_why(name, message):
    def refuse(control):
        raise TracewakeError("no ptrace")

    with pytest.raises(LessonError, match=message):
        find_lesson(name, refuse)
