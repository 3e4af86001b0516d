"""Mounts an overlay, for the workspace and for a writable system."""

import os
import stat

from tracewake.tracer._kernel import libc


def mount(layer: str, target: str, *, is_privileged: bool) -> None:
    """`layer` has the directories lower, upper and work."""
    # In a user namespace, overlayfs can use only user.* attributes, and then cannot rename directories.
    options = "redirect_dir=on,index=off,metacopy=off" if is_privileged else "userxattr"
    # With xino, inode numbers are so large that JavaScript rounds different files' numbers to the same.
    options += f",xino=off,lowerdir={layer}/lower,upperdir={layer}/upper,workdir={layer}/work"
    libc.mount("overlay", target, "overlay", libc.MS_NOSUID | libc.MS_NODEV, options)


def make_whiteout(path: bytes | str) -> None:
    """Make the entry of an upper layer that overlayfs takes for a deleted file."""
    os.mknod(path, stat.S_IFCHR, 0)
