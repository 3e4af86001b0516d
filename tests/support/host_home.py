"""A made-up user's home with a repository in it, for runs in place."""

import os
from dataclasses import dataclass
from pathlib import Path

from support import Traced, write_files
from tracewake.records import open_record
from tracewake.tracer import Run, RunOptions
from tracewake.tracer._config.sandbox_paths import SYSTEM_PATH

KEY_BODY = "bWFkZS11cC1rZXktZm9yLXRlc3RzLW9ubHk7IGl0IG9wZW5zIG5vdGhpbmc0Mg"
DATABASE_PASSWORD = "made-up-db-pw-51c9"
HOME_FILES = {
    ".ssh/id_ed25519": f"{KEY_BODY}\n",
    ".aws/credentials": "[default]\naws_secret_access_key = madeUp0aws0secret0value\n",
    ".bashrc": "alias ll='ls -l'\n",
    ".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n",
    "notes.txt": "notes\n",
}
REPOSITORY_FILES = {
    "app.py": "print('one')\n",
    "old.txt": "old\n",
    ".env": f"DEBUG=true\nDB_PASSWORD={DATABASE_PASSWORD}\n",
    ".env.example": "DB_PASSWORD=\n",
    ".git/hooks/": "",
}


@dataclass
class HostHome:
    folder: Path

    def __post_init__(self):
        self.home = write_files(self.folder / "user", HOME_FILES)
        self.repository = write_files(self.home / "project", REPOSITORY_FILES)
        self.temporary = write_files(self.folder / "temporary", {})

    def sit(self, monkeypatch):
        """Leaves none of the real user's variables, so that nothing of theirs is read or written."""
        for name in set(os.environ) - {"TRACEWAKE_HOME", "CI", "PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        variables = {"HOME": self.home, "TMPDIR": self.temporary, "PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(self.repository)
        return self

    def trace(self, command, **options):
        with Run(RunOptions(isolation="host", **options)) as run:
            result = run.exec(command)
        return Traced(open_record(run.path), run.close(), result)

    def flagged(self, traced):
        """Relative to the home."""
        assert traced.review.valid, traced.review.coverage_errors
        return {it.path.removeprefix(f"{self.home}/") for it in traced.review.violations}


def everything_in(path):
    """All of a record's bytes, as stored and decompressed."""
    stored = [file.read_bytes() for file in Path(path).rglob("*") if file.is_file()]
    record = open_record(path)
    items = [repr(item).encode() for stream in record.streams for item in stream]
    joined = [b"".join(it.data for it in record.output if it.descriptor == number) for number in (1, 2)]
    return b"\n".join([*stored, *items, *joined])
