"""A real daemon and a real engine for the tests and the soak."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from support import ORDINARY_USER, TRACEWAKE, as_user, wait_until
from support.requirements import require

GROUP, ALICE, BOB, REVIEWER = 54300, ORDINARY_USER, 54322, 54323


def need_root():
    require(os.geteuid() == 0, "the daemon needs root")


def need_engine():
    """Only an engine that was named on purpose is used."""
    require(os.environ.get("DOCKER_HOST"), "DOCKER_HOST is not set (.ci/engine starts an engine)")
    import docker

    return docker.from_env()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Daemon:
    def __init__(self, *options, inside=None):
        # A socket's path is short and must be open to others, and pytest's folders are neither.
        self._folder = tempfile.TemporaryDirectory(dir=inside)
        self.folder = Path(self._folder.name)
        self.folder.chmod(0o755)
        self.socket, self.state = self.folder / "socket", self.folder / "state"
        self._options = ["--group", GROUP, "--reviewer", REVIEWER, *options]
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self, prefix=()):
        command = [
            *prefix,
            *TRACEWAKE,
            "daemon",
            "--socket",
            self.socket,
            "--state",
            self.state,
            *self._options,
        ]
        with open(self.folder / "log", "ab") as log:
            starts = self.log.count("listening")
            self.process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stderr=log)
        wait_until(lambda: self.log.count("listening") > starts or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    def restart_with(self, *options):
        """Call it after `stop`."""
        self._options += options
        self.start()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(120)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def worker(self, run_id):
        line = wait_until(lambda: [x for x in self.log.splitlines() if f"{run_id}: for uid" in x])[0]
        return psutil.Process(int(line.split()[-1]))

    def record(self, run_id):
        return next(self.state.glob(f"runs/*/{run_id}"))

    def wait_idle(self):
        wait_until(lambda: not any((self.state / "tickets").iterdir()))

    def home(self, user):
        """A folder of that user's, with an empty `workspace` in it."""
        folder = self.folder / str(user)
        for path in (folder, folder / "workspace"):
            path.mkdir(exist_ok=True)
            os.chown(path, user, user)
        return folder

    def client(self, user, command, *arguments, groups=(GROUP,), **options):
        """Runs `tracewake COMMAND --daemon SOCKET ...` as an ordinary user, in that user's workspace."""
        words = [*as_user(user, *groups), *TRACEWAKE, *command.split(), "--daemon", self.socket, *arguments]
        return subprocess.run(
            list(map(str, words)),
            **{"input": "", "capture_output": True, "text": True} | options,
            cwd=self.home(user) / "workspace",
            env=os.environ | {"TRACEWAKE_HOME": str(self.home(user) / "home")},
        )

    def runs(self, user):
        return {run["run_id"]: run for run in json.loads(self.client(user, "runs", "--json").stdout)}
