"""Record the shipped lessons again, from real runs. `make records` calls this.

With the names of controls as arguments, the other records stay as they are.
"""

import os
import re
import shutil
import socket
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from tracewake.controls._catalog import TEACHABLE
from tracewake.controls._lessons import shipped_lessons, shipped_record
from tracewake.controls._runner import run_control
from tracewake.records import TracewakeError, open_record
from tracewake.records._record.pack import export
from tracewake.tracer import RunOptions
from tracewake.tui._teach.lesson_events import LessonEvents


def record(name: str, folder: Path) -> Path:
    # The header is sealed, so the kernel's build string must be left out before the run, not after.
    system = os.uname()
    anonymous = os.uname_result((system.sysname, "", "(release withheld)", "", system.machine))
    with mock.patch("os.uname", return_value=anonymous):
        outcome = run_control(TEACHABLE[name], RunOptions(out=folder / name))
    if not outcome.matches:
        raise TracewakeError(f"{name} did not give its declared verdict")
    pack = folder / shipped_record(name).name
    export(open_record(outcome.record), pack)
    refuse_private(pack, folder)
    return pack


def refuse_private(pack: Path, folder: Path) -> None:
    streams = open_record(pack).streams
    text = pack.read_bytes().decode("latin-1") + repr([list(stream) for stream in streams])
    system = os.uname()
    private = {Path.home(), Path(__file__).resolve().parents[1], folder, system.release, system.version}
    private |= {socket.gethostname(), "tracewake-control", "PRIVATE KEY"}
    for word in set(map(str, private)) - {"/", "localhost"}:
        if re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text):
            raise TracewakeError(f"{pack.name} would tell of this machine: it holds {word!r}")


def main() -> None:
    lessons = shipped_lessons()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["TRACEWAKE_HOME"] = str(folder / "home")  # A signing key that is thrown away.
        references = {name: lesson.reference.stem for name, lesson in lessons.items()}
        names = sys.argv[1:] or dict.fromkeys([*references.values(), *lessons])
        packs = {name: record(name, folder) for name in names}
        for name, lesson in lessons.items():
            reference = packs.get(references[name], lesson.reference)
            LessonEvents(replace(lesson, record=packs.get(name, lesson.record), reference=reference))
        # Nothing shipped is touched until every lesson has found its events in the new records.
        if not sys.argv[1:]:
            for old in shipped_record("reference").parent.glob("*.twk"):
                old.unlink()
        for name, pack in packs.items():
            shutil.copyfile(pack, shipped_record(name))
            print(f"{pack.name:<32}{pack.stat().st_size:>8,} bytes")


if __name__ == "__main__":
    try:
        main()
    except TracewakeError as error:
        sys.exit(f"record_lessons: {error}")
