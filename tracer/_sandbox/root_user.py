"""--as-root in namespace mode: the user namespace in which the command is UID 0.

That user namespace owns none of the sandbox's other namespaces, and the observer is outside it. So the
command's capabilities apply to the sandbox's files and users, but not to the mounts, the network or the
observer.
"""

import os
import pwd
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from tracewake.records import TracewakeError
from tracewake.tracer._kernel import libc
from tracewake.tracer._sandbox import id_mapping

ID_COUNT = 65536
FIRST_UNUSED_ID = 0x7FFD0000
"""If Tracewake runs as root, the real UID of the sandbox's root. It is above the ranges that useradd gives to
users, and that systemd gives to containers.
"""
_ID_KINDS = (("newuidmap", "/etc/subuid"), ("newgidmap", "/etc/subgid"))


class SandboxRoot(Struct, frozen=True):
    namespace: int
    """An fd of the command's user namespace, which all steps share."""
    owner: int
    """The UID and GID that the command's root has in the observer's user namespace."""
    has_other_users: bool

    def become(self) -> None:
        libc.syscall("setns", self.namespace, libc.CLONE_NEWUSER)
        os.close(self.namespace)
        if self.has_other_users:
            os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)


def create() -> SandboxRoot:
    """Create the command's user namespace. An ordinary user's observer first moves into one of its own."""
    if os.geteuid() == 0:
        # Inside a rootless container, only the container's own IDs exist.
        if not _has_ids(FIRST_UNUSED_ID, ID_COUNT):
            problem = "--as-root needs 65,536 unused UIDs, and this user namespace has too few"
            raise TracewakeError(f"{problem}; run Tracewake as an ordinary user, or use --isolation docker")
        owner, count = FIRST_UNUSED_ID, ID_COUNT
    elif ranges := subordinate_ids():
        _unshare_with_subordinate_ids(ranges)
        owner, count = 0, ID_COUNT
    else:
        id_mapping.unshare_as(0)
        owner, count = 0, 1
    # The kernel refuses a range that spans two ranges of the parent, such as one's own and subordinate IDs.
    id_map = b"0 %d 1\n" % owner + (b"1 %d %d\n" % (owner + 1, count - 1) if count > 1 else b"")
    return SandboxRoot(id_mapping.user_namespace(id_map, id_map), owner, count > 1)


def subordinate_ids() -> list[int] | None:
    """Return the caller's first subordinate UID and GID, or None if the caller cannot map enough of them."""
    names = {str(os.geteuid())}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    firsts = [_first_id(table, names) if shutil.which(program) else None for program, table in _ID_KINDS]
    return None if None in firsts else [first for first in firsts if first is not None]


def _first_id(table: str, names: set[str]) -> int | None:
    with suppress(OSError):
        for line in Path(table).read_text(errors="replace").splitlines():
            with suppress(ValueError):
                name, first, count = line.strip().split(":")
                if name in names and int(count) >= ID_COUNT - 1:
                    return int(first)
    return None


def _has_ids(first: int, count: int) -> bool:
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    return any(start <= first and first + count <= start + length for start, _, length in ranges)


def _unshare_with_subordinate_ids(firsts: list[int]) -> None:
    """Move into a new user namespace. Only newuidmap and newgidmap can map it, from the old one."""
    arguments = [
        [program, *map(str, (os.getpid(), 0, own, 1, 1, first, ID_COUNT - 1))]
        for (program, _), own, first in zip(_ID_KINDS, (os.geteuid(), os.getegid()), firsts, strict=True)
    ]
    start_reader, start_writer = os.pipe()
    error_reader, error_writer = os.pipe()
    helpers = []
    for argv in arguments:
        if (pid := os.fork()) == 0:
            try:
                os.close(start_writer)
                os.dup2(error_writer, 2)
                if os.read(start_reader, 1):
                    os.execvp(argv[0], argv)
            finally:
                os._exit(1)
        helpers.append(pid)
    os.close(start_reader)
    os.close(error_writer)
    with open(start_writer, "wb") as start:
        libc.syscall("unshare", libc.CLONE_NEWUSER)
        start.write(b"!" * len(helpers))
    with open(error_reader, errors="replace") as errors:
        said = errors.readline().strip()
        statuses = [os.waitpid(pid, 0)[1] for pid in helpers]
    if any(statuses):
        raise TracewakeError(f"--as-root cannot map your subordinate IDs: {said or 'newuidmap failed'}")
