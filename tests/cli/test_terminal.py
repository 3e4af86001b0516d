"""An interactive program on a real terminal: size, Ctrl-C and Ctrl-Z."""

import os
import pty
import select
import shlex
import termios
import time

import pytest

from support import TRACEWAKE, need

pytestmark = pytest.mark.live

RUN = shlex.join([*TRACEWAKE, "run", "--"])


class Shell:
    def __init__(self, terminal):
        self.terminal = terminal
        self.unread = b""

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text.encode() not in self.unread:
            assert select.select([self.terminal], [], [], max(0, deadline - time.monotonic()))[0], self.unread
            self.unread += os.read(self.terminal, 4096)
        self.unread = self.unread.partition(text.encode())[2]


@pytest.fixture
def shell(tmp_path):
    need("bash")
    pid, terminal = pty.fork()
    if pid == 0:
        os.chdir(tmp_path)
        os.execvpe(
            "bash",
            ["bash", "--norc", "--noediting"],
            os.environ | {"PS1": "outer$ ", "NO_COLOR": "1", "HISTFILE": ""},
        )
    termios.tcsetwinsize(terminal, (30, 100))
    outer = Shell(terminal)
    outer.expect("outer$ ")
    yield outer
    os.close(terminal)
    os.waitpid(pid, 0)


def test_a_shell_inside_has_a_terminal_with_job_control(shell):
    shell.type(f"{RUN} env PS1='inner> ' bash --norc --noediting\n")
    shell.expect("\ninner> ")
    shell.type("stty size\n")
    shell.expect("30 100")
    shell.type("sh -c 'trap \"stty size; exit\" WINCH; echo wait$((1+1)); while :; do sleep 0.05; done'\n")
    shell.expect("wait2")
    termios.tcsetwinsize(shell.terminal, (40, 120))
    shell.expect("40 120")
    shell.type("sh -c 'echo go$((1+1)); exec cat'\n")
    shell.expect("go2")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("fg\nfirst\n")
    shell.expect("exec cat")
    shell.expect("first")
    shell.type("\x03")
    shell.expect("inner> ")
    shell.type("exit 0\n")
    shell.expect("Overall     ✓ accepted")


def test_ctrl_z_stops_the_whole_job_and_ctrl_c_makes_it_invalid(shell):
    shell.type(f"{RUN} sh -c 'echo go$((1+1)); exec tr a-z A-Z'\n")
    shell.expect("go2")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.expect("outer$ ")
    shell.type("fg\n")
    shell.expect("exec tr")
    shell.type("again\n")
    shell.expect("AGAIN")
    shell.type("\x03")
    shell.expect("interrupted with Ctrl-C")
    shell.expect("outer$ ")
    shell.type("echo status $?; stty -a\n")
    shell.expect("status 2")
    shell.expect(" icanon")
