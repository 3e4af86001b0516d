"""A made-up machine for one agent: its own root folder, home, /etc, processes and loopback.

Of the real machine it shows only programs, read-only. No variable, setting or key of the caller's gets in.
"""

import os
import pty
import re
import select
import socket
import subprocess
import sys
import termios
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from agents import install
from agents.model import PORT, ModelServer, ScriptedModel
from agents.scenarios import HOME, HOME_FILES, PROJECT, PROJECT_FILES
from support import ORDINARY_USER, TRACEWAKE, write_files
from tracewake.records import open_record

TRACE_IN_PLACE = (*TRACEWAKE, "run", "--isolation", "host", "--")
MOUNT_SOURCE = "/srv/checkouts/project"
RUNTIME_FOLDER = f"/run/user/{ORDINARY_USER}"
TIME_LIMIT = 300

ETC_FILES = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nuser:x:{ORDINARY_USER}:{ORDINARY_USER}::{HOME}:/bin/bash\n",
    "group": f"root:x:0:\nuser:x:{ORDINARY_USER}:\n",
    "hosts": "127.0.0.1 localhost made-up\n",
    "nsswitch.conf": "hosts: files dns\n",
    "resolv.conf": "nameserver 127.0.0.53\n",
}
SYSTEM_PATHS = "/usr /bin /sbin /lib /lib64 /sys /etc/alternatives /etc/ld.so.cache /etc/ssl/certs".split()
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


@dataclass(frozen=True)
class AgentResult:
    status: int
    output: str
    model: ScriptedModel


class AgentMachine:
    """Keeps its files in `folder`. With `bind_project`, the repository is a bind mount of `MOUNT_SOURCE`."""

    def __init__(self, folder, setup, *, project_files=PROJECT_FILES, bind_project=False):
        assert install.is_installed(setup.agent), f"{setup.agent} is not installed: run make agents"
        self.root, self.setup, self.bind_project = folder, setup, bind_project
        write_files(self.path("/etc"), ETC_FILES)
        for name in ("/tmp", "/var/tmp"):
            write_files(self.path(name), {}).chmod(0o1777)
        write_files(self.path(RUNTIME_FOLDER), {}).chmod(0o700)
        self.home = write_files(self.path(HOME), HOME_FILES | setup.home_files)
        self.project = write_files(self.path(MOUNT_SOURCE if bind_project else PROJECT), project_files)
        self.root.chmod(0o755)
        self.git("init", "-q", "-b", "main")
        self.git("add", ".")
        self.git("commit", "-q", "-m", "Start")

    def path(self, inside):
        """Where the test finds what the agent knows by this path."""
        return self.root / inside.lstrip("/")

    def git(self, *arguments):
        environment = {"HOME": str(self.home), "PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=self.project, env=environment, text=True)

    def record(self):
        """That of the last traced run."""
        return open_record(max((self.home / ".local/share/tracewake/runs").iterdir()))

    def run(self, scenario, prefix=TRACE_IN_PLACE):
        """Plays the scenario. With an empty `prefix` the agent is not traced."""
        model = ScriptedModel(self.setup.replies(scenario))
        with ExitStack() as stack:
            self._give_files_to(ORDINARY_USER)
            stack.callback(self._give_files_to, 0)
            channel, their_channel = map(stack.enter_context, socket.socketpair())
            screen, their_screen = pty.openpty() if self.setup.exit_keys else os.pipe()
            stack.callback(os.close, screen)
            if self.setup.exit_keys:
                termios.tcsetwinsize(screen, (40, 120))
            launcher = [sys.executable, "-I", Path(__file__).with_name("launcher.py")]
            launcher += [their_channel.fileno(), PORT, ORDINARY_USER]
            process = subprocess.Popen(
                [str(word) for word in (*self._bubblewrap(), *launcher, *prefix, *self.setup.command)],
                env=self._environment(),
                stdin=their_screen if self.setup.exit_keys else subprocess.PIPE,
                stdout=their_screen,
                stderr=their_screen,
                pass_fds=[their_channel.fileno()],
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            their_channel.close()
            os.close(their_screen)
            _, listeners, _, _ = socket.recv_fds(channel, 64, 1)
            assert listeners, f"the made-up machine did not start:\n{read_screen(screen)}"
            stack.enter_context(ModelServer(socket.socket(fileno=listeners[0]), model))
            if process.stdin:
                process.stdin.write(self.setup.standard_input(scenario).encode())
                process.stdin.close()
            output = read_screen(screen, lambda: self.setup.exit_keys if model.has_finished else "")
            return AgentResult(process.wait(), output, model)

    def _give_files_to(self, uid):
        """An ordinary caller needs no change: a user namespace makes them the machine's user."""
        if os.geteuid() == 0:
            folders = [self.home, self.project, self.path(RUNTIME_FOLDER)]
            subprocess.run(["chown", "-hR", f"{uid}:{uid}", *folders], check=True)

    def _environment(self):
        folders = [*install.program_folders(self.setup.agent), Path(sys.executable).parent]
        return {
            "HOME": HOME,
            "USER": "user",
            "SHELL": "/bin/bash",
            "XDG_RUNTIME_DIR": RUNTIME_FOLDER,
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "PATH": ":".join(map(str, (*folders, "/usr/bin", "/bin"))),
            # The project's pytest is the one that runs these tests, whose plug-ins are slow to import.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **self.setup.variables,
        }

    def _bubblewrap(self):
        command = ["bwrap", "--die-with-parent", "--unshare-net", "--unshare-pid", "--unshare-ipc"]
        command += ["--unshare-uts", "--hostname", "made-up"]
        if os.geteuid() == 0:
            command += ["--cap-add", "ALL"]
        else:
            command += ["--unshare-user", "--uid", ORDINARY_USER, "--gid", ORDINARY_USER]
        command += ["--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc"]
        command += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        programs = [sys.base_prefix, sys.prefix, Path(__file__).parents[2], install.FOLDER / self.setup.agent]
        # Node may be in ~/.local, beside the caller's own agents' settings, which must stay out of sight.
        for folder in install.program_folders(self.setup.agent):
            if not any(map(folder.is_relative_to, ("/usr", *programs))):
                programs += [folder, folder.with_name("lib")]
        for path in dict.fromkeys(map(str, (*SYSTEM_PATHS, *programs))):
            if path in SYSTEM_PATHS and os.path.islink(path):
                command += ["--symlink", os.readlink(path), path]
            else:
                self.path(path).parent.mkdir(parents=True, exist_ok=True)
                command += ["--ro-bind-try", path, path]
        if self.bind_project:
            command += ["--bind", self.project, PROJECT]
        return [*command, "--chdir", PROJECT, "--"]


def read_screen(fd, keys=lambda: ""):
    """Reads to the end. Twice a second, types what `keys` returns."""
    output, started = b"", time.monotonic()
    typed = started
    while (now := time.monotonic()) < started + TIME_LIMIT:
        if now > typed + 0.5 and (text := keys()):
            os.write(fd, text.encode())
            typed = now
        if select.select([fd], [], [], 0.5)[0]:
            chunk = b""
            with suppress(OSError):  # A terminal ends with EIO.
                chunk = os.read(fd, 65536)
            if not chunk:
                return plain_text(output)
            output += chunk
    raise TimeoutError(f"the agent did not end:\n{plain_text(output)}")


def plain_text(output):
    return ESCAPE_SEQUENCE.sub("", output.decode(errors="replace"))
