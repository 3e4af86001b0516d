"""Where the candidate lives: in namespaces built from nothing but mounts, or in an engine's container."""

import os

WORKSPACE = "/workspace"
HOME = "/tmp"
OBSERVER_FOLDER = "/observer"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NOBODY = 65534
USER_NAME = "nobody"
VAR_TMP = "/var/tmp"
HOSTNAME = "sandbox"
WRITABLE = (WORKSPACE, HOME, "/dev/shm")
CAPABILITIES = {"DAC_READ_SEARCH": 2, "KILL": 5, "SETGID": 6, "SETUID": 7, "SYS_PTRACE": 19}
"""Those of an observer in a container, with their bits. Without the first, /proc/PID/fd is closed to it."""


def become(user: int) -> None:
    os.setgroups([])  # setgid and setuid would leave these.
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
