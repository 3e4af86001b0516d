"""`make check-install`: installs the last commit in every supported way, outside the checkout, and uses it.

Give the interpreters as arguments. One such as conda-forge:3.14 is first installed with micromamba, mamba or
conda. It needs git and the package index, and changes nothing outside a temporary folder.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


class UserEnvironment:
    """A separate home and working directory, with a PATH that finds its own Tracewake first."""

    def __init__(self, folder: Path, tools: Path, top: Path) -> None:
        folder.mkdir()
        self.folder, self.bin = folder, folder / "bin"
        self.environment = os.environ | {
            "PATH": f"{self.bin}:{tools}:{os.environ['PATH']}",
            "TRACEWAKE_HOME": f"{folder}/home",
            "UV_TOOL_DIR": f"{folder}/uv",
            "UV_TOOL_BIN_DIR": str(self.bin),
            "UV_CACHE_DIR": f"{top}/cache",
            "UV_PYTHON_DOWNLOADS": "never",
            "CONDA_PKGS_DIRS": f"{top}/conda-packages",
            "CONDA_REGISTER_ENVS": "false",
            "MAMBA_ROOT_PREFIX": f"{top}/mamba",
            "PIPX_HOME": f"{folder}/pipx",
            "PIPX_BIN_DIR": str(self.bin),
            "PIPX_MAN_DIR": f"{folder}/man",
        }

    def run(self, *command: object, status: int = 0) -> str:
        words = list(map(str, command))
        done = subprocess.run(
            words, cwd=self.folder, env=self.environment, input="", capture_output=True, text=True
        )
        if done.returncode != status:
            print(done.stdout, done.stderr, file=sys.stderr, flush=True)
            sys.exit(f"{shlex.join(words)} exited with {done.returncode}")
        return done.stderr if status else done.stdout

    def interpreter(self, name: str) -> str:
        if (version := name.removeprefix("conda-forge:")) == name:
            return name
        conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        expect(conda, f"{name} needs micromamba, mamba or conda; to do without it, set PYTHONS")
        prefix, channel = (
            self.folder / f"conda-{version}",
            ("--override-channels", "--channel", "conda-forge"),
        )
        self.run(conda, "create", "--yes", "--prefix", prefix, *channel, f"python={version}")
        return f"{prefix}/bin/python"

    def install(self, installer: str, python: str, source: str) -> None:
        if installer == "pip":
            self.run(python, "-m", "venv", self.folder)
            self.run(self.bin / "pip", "install", source)
        else:
            self.run(*installer.split(), "install", "--python", python, source)

    def use(self, lessons: list[str]) -> str:
        tracewake = self.bin / "tracewake"
        version = self.run(tracewake, "--version").strip()
        self.run(tracewake, "demo")
        expect(any((self.folder / "home/runs").iterdir()), "the demo traced nothing")
        controls = json.loads(self.run(tracewake, "controls", "run", "--out", "controls", "--json"))
        for lesson in lessons:
            expect(self.run(tracewake, "teach", lesson), f"the lesson on {lesson} is empty")
        self.run(tracewake, "policy", "learn", "controls/reference", "--out", "draft.json")
        json.loads(self.run(tracewake, "policy", "schema"))
        # With the extra installed, `serve` gets far enough to complain of the missing file.
        serve = tracewake, "serve", "--guards", "missing.json"
        self.run(*shlex.split(self.run(*serve, status=2).partition("Install it with: ")[2]))
        expect("missing.json" in self.run(*serve, status=2), "the command for the extra did not install it")
        matched = f"{controls['matched']} of {controls['total']} controls"
        return f"{version}: the demo, {matched}, {len(lessons)} lessons and the command for an extra"


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        sys.exit(otherwise)


def main(pythons: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        tools = UserEnvironment(top / "tools", top, top)
        tools.run(sys.executable, "-m", "venv", tools.folder)
        tools.run(tools.bin / "pip", "install", "build", "pipx", "uv")
        pythons = [tools.interpreter(name) for name in pythons]
        tools.run("git", "clone", "--quiet", CHECKOUT, "clone")
        # This builds the wheel from the source archive, and so checks both.
        tools.run(tools.bin / "python", "-m", "build", "--outdir", "dist", "clone")
        sources = {"wheel": str(*tools.folder.glob("dist/*.whl")), "git": f"git+file://{tools.folder}/clone"}
        lessons = [
            tomllib.loads(path.read_text())["control"] for path in CHECKOUT.glob("controls/_lessons/*.toml")
        ]

        def attempt(python: str, installer: str, source: str) -> None:
            user = UserEnvironment(Path(tempfile.mkdtemp(dir=top)) / "user", tools.bin, top)
            user.install(installer, python, sources[source])
            way = f"{tools.run(python, '-VV').partition('(')[0].strip(' |')}, {installer}, {source}"
            print(f"{way}: {user.use(lessons)}", flush=True)

        # With two interpreters, this covers every pair from interpreter, installer and source.
        ways = [
            (python, installer, ("wheel", "git")[(row + column) % 2])
            for column, installer in enumerate(("uv tool", "pip"))
            for row, python in enumerate(pythons)
        ]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda way: attempt(*way), [*ways, (pythons[0], "pipx", "git")]))


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
