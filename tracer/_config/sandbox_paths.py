"""The paths, user and capabilities inside a sandbox, whether namespaces or a container."""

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
"""A container observer's capabilities and their bits. DAC_READ_SEARCH lets it read /proc/PID/fd."""


def become(user: int) -> None:
    os.setgroups([])  # setresgid and setresuid would keep the supplementary groups.
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
