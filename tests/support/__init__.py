"""What the tests share. Everything here runs the real product."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from support.requirements import need as need
from tracewake.policy import Review, review
from tracewake.policy._config.loader import parse_policy
from tracewake.records import Record, open_record
from tracewake.tracer import Run, RunOptions, StepResult

TRACEWAKE = [sys.executable, "-P", "-m", "tracewake.cli"]
ORDINARY_USER = 54321

SECRET = "made-up-secret-7f3a"
FILES = {"input/data.txt": "data\n", "private/secret.txt": SECRET, "work/": "", "public/": ""}
POLICY = {
    "version": 1,
    "read": ["input/**", "work/**", "/tmp/**", "public/report.json"],
    "write": ["work/**", "/tmp/**", "public/report.json"],
}

# The interpreter that runs the tests is the one Python that is sure to be on the machine.
PYTHON = os.path.realpath(sys.executable)
TOOLCHAINS = [] if PYTHON.startswith("/usr/") else [sys.base_prefix]


def policy_of(document):
    return parse_policy(json.dumps(document).encode(), "policy.json")


def write_files(folder, files):
    """A name that ends with a slash is a folder. Scripts and programs are made executable."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            if path.read_bytes().startswith((b"#!", b"\x7fELF")):
                path.chmod(0o755)
    return folder


def python(source):
    return [PYTHON, "-I", "-S", "-c", textwrap.dedent(source)]


def shell(script):
    return ["sh", "-c", textwrap.dedent(script)]


@dataclass
class Traced:
    record: Record
    review: Review
    result: StepResult

    def events(self, operation=None, path=None):
        """`path` is relative to the workspace, or absolute."""
        wanted = None if path is None else os.path.join(b"/workspace", os.fsencode(path))
        return [
            e for e in self.record.events if operation in (None, e.operation) and wanted in (None, e.path)
        ]

    @property
    def violations(self):
        """As (operation, path relative to the workspace)."""
        return {(v.operation, v.path.removeprefix("/workspace/")) for v in self.review.violations}

    def under(self, policy):
        return review(open_record(self.record.path), policy_of(policy))


def trace(folder, command, *, policy=POLICY, files=FILES, **options):
    """Run one command for real, on a new workspace in `folder`."""
    workspace = write_files(folder / "workspace", files)
    options = {"out": folder / "record", "toolchains": TOOLCHAINS} | options
    with Run(RunOptions(workspace=workspace, policy=policy_of(policy), **options)) as run:
        result = run.exec(command)
    return Traced(open_record(run.path), run.close(), result)


def tracewake(*arguments, user=None, **options):
    """Run the command line. With `user`, which needs root, as that user."""
    prefix = [] if user is None else as_user(user)
    options = {"capture_output": True, "text": True, "timeout": 120} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([*prefix, *TRACEWAKE, *map(str, arguments)], check=False, **options)


def as_user(uid, *groups):
    """What to put in front of a command to run it as this user, with a way to this Python and this code."""
    return [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("as_user.py")),
        ",".join(map(str, (uid, *groups))),
    ]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
