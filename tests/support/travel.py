"""What file managers and git do to a folder on its way to another machine."""

import os
import shutil
import subprocess

from support import need

APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        "


def add_strays(folder):
    for top, _, names in list(os.walk(folder)):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", *(f"._{name}" for name in names)):
            with open(os.path.join(top, name), "wb") as file:
                file.write(APPLE_DOUBLE)
    (folder / "__MACOSX/inner").mkdir(parents=True)
    (folder / "__MACOSX/inner/._run.twk").write_bytes(APPLE_DOUBLE)
    return folder


def through_git(folder, out, *, autocrlf=False, attributes=""):
    """Commits a copy and checks it out again, which also drops empty folders and modes."""
    need("git")
    shutil.copytree(folder, source := out / "source")
    if attributes:
        (source / ".gitattributes").write_text(attributes)
    environment = {"PATH": os.environ["PATH"], "HOME": str(out), "GIT_CONFIG_NOSYSTEM": "1"}
    checkout = ["-c", f"core.autocrlf={autocrlf}", "checkout-index", "-a", f"--prefix={out}/copy/"]
    for command in (["init", "-q"], ["add", "-A"], checkout):
        subprocess.run(["git", *command], cwd=source, env=environment, check=True, capture_output=True)
    return out / "copy"
