"""Namespace mode: moves the observer into new namespaces, as PID 1.

When PID 1 exits, for whatever reason, the kernel kills every other process in the namespace and frees the
sandbox's files. So no run can leave a process or a directory behind.
"""

import fcntl
import os
import signal
import socket
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from tracewake.records import TracewakeError
from tracewake.tracer._config.sandbox_paths import HOME, HOSTNAME, NOBODY
from tracewake.tracer._config.spec import RunSpec
from tracewake.tracer._ipc.channel import MessageChannel
from tracewake.tracer._ipc.messages import ObserverCommand, StartRun
from tracewake.tracer._kernel import libc
from tracewake.tracer._sandbox import id_mapping, root_user, rootfs, workspace_copy, workspace_transfer
from tracewake.tracer._sandbox.context import SandboxContext
from tracewake.tracer._sandbox.limit_monitor import LimitMonitor
from tracewake.tracer._sandbox.workspace_overlay import WorkspaceOverlay

_NAMESPACES = libc.CLONE_NEWNS | libc.CLONE_NEWPID | libc.CLONE_NEWIPC | libc.CLONE_NEWUTS
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1

_ADVICE_FOR_ROOT = "Root needs CAP_SYS_ADMIN for that, which a container lacks unless it is privileged"
_ADVICE_FOR_USERS = (
    "An ordinary user needs unprivileged user namespaces: check the sysctls user.max_user_namespaces, "
    "kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, and a container's "
    "seccomp profile; or run as root"
)


def enter(start: StartRun, recorder: MessageChannel[ObserverCommand]) -> SandboxContext:
    """Build the sandbox and fork. Only the child returns, inside the sandbox; the parent waits for it."""
    sandbox, spec = start.sandbox, start.spec
    is_root = os.geteuid() == 0
    destination = None if sandbox.export is None else os.open(sandbox.export, os.O_RDONLY | os.O_DIRECTORY)
    for cgroup in sandbox.cgroups:
        Path(os.fsdecode(cgroup), "cgroup.procs").write_bytes(b"0")
    monitor = LimitMonitor(sandbox.cgroups, spec)
    overlay = WorkspaceOverlay(start)
    overlay.survey()
    try:
        root = root_user.create() if spec.as_root else None
        if not (root or is_root):
            # In the new namespace the observer keeps its capabilities and the command has none. That stops
            # the command from reading the observer's memory and fds, although both have the same uid.
            id_mapping.unshare_as(NOBODY)
        user = (root.owner if root else NOBODY) if is_root else None
        mapped = id_mapping.mapped_mounts(sandbox.project.tools, user) if user else {}
        if user:
            overlay.map_owner(user)
        libc.syscall("unshare", _NAMESPACES | (0 if spec.network else libc.CLONE_NEWNET))
        if child := os.fork():
            recorder.wire.close()
            _wait_for(child)
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        socket.sethostname(HOSTNAME)
        rootfs.build(start, user, mapped, root, overlay)
        # The kernel forgets this setting when the file-system UID changes, as it does to mount overlays.
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        _set_up_network(spec)
    except OSError as error:
        advice = _ADVICE_FOR_ROOT if is_root else _ADVICE_FOR_USERS
        problem = f"the kernel refuses the sandbox's namespaces ({error.strerror})"
        raise TracewakeError(f"{problem}. {advice}") from error
    export = partial(workspace_copy.export, sandbox.workdir, destination)
    if sandbox.mode.copies_files:
        workspace_transfer.receive(recorder, start, user or NOBODY)
        for path in sandbox.copies:
            libc.make_read_only(os.fsdecode(path), recursive=False)
        export = partial(workspace_transfer.send_back, recorder.send, start)
    context = SandboxContext(sandbox.workdir, os.fsencode(HOME), user, export, monitor.passed)
    context = replace(context, layers=overlay.layers, note=overlay.note)
    return replace(context, become_root=root.become, root_fds=(root.namespace,)) if root else context


def _wait_for(child: int) -> NoReturn:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


def _set_up_network(spec: RunSpec) -> None:
    if spec.network:
        # The sandbox shares the host's network namespace, and with it sockets such as the X server's.
        with suppress(OSError):
            libc.block_outside_abstract_sockets()
        return
    if spec.as_root:
        # The sandbox's root has no capability over this network namespace, but expects to bind port 80.
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_bytes(b"0")
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
