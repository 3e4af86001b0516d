import re
import subprocess
import sys
from pathlib import Path

from support import tracewake, write_files
from tracewake.policy import verify

PAGE = (Path(__file__).parents[2] / "docs/guides/sdk.md").read_text()


def test_the_examples_in_the_manual_run_and_print_what_it_shows(tmp_path):
    write_files(tmp_path / "project", {"notes.txt": "notes\n", "secret.txt": "made-up\n"})
    source = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    subprocess.run([sys.executable, "-Pc", source], cwd=tmp_path, check=True)
    assert [verify(path).ok for path in tmp_path.glob("*-record")] == [True] * 3
    shown = re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1]
    printed = tracewake("review", tmp_path / "report-record").stdout
    assert re.sub(r"event \d+", "", shown) in re.sub(r"event \d+", "", printed)
