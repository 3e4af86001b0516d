"""Tells which system files and toolchain files no tracee can change, replace or redirect."""

import os
import stat
from collections.abc import Callable
from functools import lru_cache

from tracewake.records._format.events import KERNEL_FILESYSTEMS
from tracewake.tracer._kernel import procfs
from tracewake.tracer._state.files import ResolvedFile

_MAX_CACHED_PATHS = 1 << 14


class FixedPaths:
    """In a sandbox they are on read-only mounts. In host mode only another user may write to them."""

    def __init__(self, is_runtime: Callable[[bytes], bool], is_host: bool) -> None:
        self._is_runtime, self._is_host, self._user = is_runtime, is_host, os.geteuid()
        self._may_write_anything = is_host and (procfs.own_capabilities() or not self._user)
        self.has_fixed_content = lru_cache(_MAX_CACHED_PATHS)(self._has_fixed_content)
        self._is_protected = lru_cache(_MAX_CACHED_PATHS)(self._check_with_parents)

    def is_system_path(self, path: bytes) -> bool:
        return path.startswith(b"/") and not path.startswith(KERNEL_FILESYSTEMS) and self._is_runtime(path)

    def may_have_fixed_way(self, name: bytes) -> bool:
        """A quick test that saves resolving most names for which `has_fixed_way` would be false."""
        return self.is_system_path(name) and self._is_protected(os.path.dirname(name))

    def _has_fixed_content(self, path: bytes) -> bool:
        """`path` must have no symlinks."""
        return self.is_system_path(path) and self._is_protected(path)

    def has_fixed_way(self, file: ResolvedFile) -> bool:
        """Whether the name by which this file was reached will lead to it, or to nothing, every time."""
        if file.named is None or b".." in file.named or not self.is_system_path(file.path):
            return False
        return all(self._is_protected(os.path.dirname(it)) for it in (file.path, *dict(file.links)))

    def _check_with_parents(self, path: bytes) -> bool:
        if self._may_write_anything or path.startswith(KERNEL_FILESYSTEMS):
            return False
        if path != b"/" and not self._is_protected(os.path.dirname(path)):
            return False
        try:
            if not self._is_host:
                return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
            found = os.stat(path)
        except FileNotFoundError:
            # The protected parent keeps it from being created. /proc adds " (deleted)" to a removed file.
            return not path.endswith(b" (deleted)")
        except OSError:
            return False
        # An access control list that lets anybody else write also sets the group's bit.
        return found.st_uid != self._user and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
