"""as_user.py UID[,GROUP...] COMMAND...: run a command as an ordinary user.

The interpreter and the checkout may lie under root's closed home. In a mount namespace of its own,
this covers each closed folder with an open one that holds only them.
"""

import os
import sys
from pathlib import Path

from tracewake.tracer._kernel import libc

uid, *groups = map(int, sys.argv[1].split(","))
needed = {Path(path).resolve() for path in (sys.prefix, sys.base_prefix, Path(__file__).parents[2])}
closed = {path: [p for p in path.parents if not p.stat().st_mode & 0o001] for path in needed}
if any(closed.values()):
    libc.syscall("unshare", libc.CLONE_NEWNS)
    libc.mount("none", "/", None, libc.MS_REC | libc.MS_PRIVATE)
    handles = {path: os.open(path, os.O_PATH) for path in sorted(needed) if closed[path]}
    for top in {closed[path][-1] for path in handles}:
        libc.mount("tmpfs", str(top), "tmpfs", 0, "mode=755")
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        libc.mount(f"/proc/self/fd/{handle}", str(path), None, libc.MS_BIND | libc.MS_REC)
os.setgroups(groups)
os.setgid(uid)
os.setuid(uid)
os.execvp(sys.argv[2], sys.argv[2:])
