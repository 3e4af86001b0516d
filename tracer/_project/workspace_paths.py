"""Finds every path to the workspace's original files, since a read there would bypass /workspace rules."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tracewake.policy import Policy
from tracewake.policy._judging.rules import DENY, Permission, PolicyRules
from tracewake.policy._matching.paths import EXCEPT, PatternRoots
from tracewake.records._support.text import decode
from tracewake.tracer._config.sandbox_paths import HOME, WORKSPACE
from tracewake.tracer._kernel import tree
from tracewake.tracer._kernel.mount_table import own_table, parse_table

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_DEFAULT_ROOTS = PatternRoots(WORKSPACE, HOME)


class WorkspacePaths:
    def __init__(
        self, workspace: Path, own_policy: Policy | None = None, roots: PatternRoots = _DEFAULT_ROOTS
    ) -> None:
        self.top = workspace
        self.roots = roots
        """The paths of the workspace and the home in the sandbox."""
        self._policy = own_policy
        self.targets = {workspace: Path(roots.workspace)}
        """Maps each path to the workspace's files on this machine to their copy in the sandbox."""
        for path, original in _bind_mounts(workspace):
            is_apart = not (path.is_relative_to(workspace) or workspace.is_relative_to(path))
            is_kernel = any(map(path.is_relative_to, _KERNEL_FOLDERS))
            with suppress(OSError):
                if is_apart and not is_kernel and path.samefile(original):
                    self.targets[path] = roots.workspace / original.relative_to(workspace)

    def in_sandbox(self, path: Path) -> Path | None:
        """Return the path of this file's copy in the sandbox, or None if it is not a workspace file."""
        for top, target in self.targets.items():
            if path.is_relative_to(top):
                return target / path.relative_to(top)
        return None

    def other_names(self) -> Iterator[tuple[str, str]]:
        """For host mode: yield each part of the workspace that is bind-mounted elsewhere, and where."""
        for path, target in self.targets.items():
            if path != self.top:
                yield decode(bytes(self.top / target.relative_to(self.roots.workspace))), decode(bytes(path))

    def diverted(self, mounts: Iterable[Path], *, prefers_copy: bool) -> set[Path]:
        """Return the mounts inside the workspace that are dropped in favour of the workspace's copy.

        The user's policy may grant such a mount by its own path, so it stays unless it has a denied file.
        """
        inner = filter(self.in_sandbox, mounts)
        if self._policy is None:
            return set(inner) if prefers_copy else set()
        return {path for path in inner if self._holds_denied_file(path, self._policy)}

    def replacements(self, mounts: list[Path]) -> tuple[tuple[bytes, bytes | None], ...]:
        """Return the value of `SandboxSettings.workspace_paths`."""
        return tuple(
            (bytes(path), bytes(target) if self._may_link(path, mounts) else None)
            for path, target in self.targets.items()
        )

    def links(
        self, diverted: set[Path], mounts: list[Path], *, with_top: bool
    ) -> Iterator[tuple[bytes, bytes]]:
        """Symlinks from the paths that `#!` lines and the caller's flags name to the workspace's copy."""
        if self.top != Path(self.roots.workspace) and not self._may_link(self.top, []):
            return
        for path in (*([self.top] if with_top else ()), *sorted(diverted)):
            is_free = not path.is_relative_to(self.roots.workspace) and self._may_link(path, mounts)
            if is_free and (target := self.in_sandbox(path)):
                yield bytes(path), bytes(target)

    def _may_link(self, path: Path, mounts: list[Path]) -> bool:
        """Whether `path` can become a symlink. A mount or a denying rule at or below it would be bypassed."""
        denying = [] if self._policy is None else [*self._policy.deny, *_exceptions(self._policy.read)]
        needed = (*map(str, mounts), *denying, self.roots.workspace)
        return not any(Path(below).is_relative_to(path) for below in needed)

    def _holds_denied_file(self, path: Path, policy: Policy) -> bool:
        """Whether `deny` or a `!` pattern forbids reading any file in this part of the workspace."""
        rules, top = PolicyRules(policy, self.roots), bytes(path)
        copy = bytes(self.in_sandbox(path) or path)
        names = (copy + name[len(top) :] for name, *_ in tree.try_walk((top, path.stat())))
        findings = (rules.check(Permission.READ, name) for name in names)
        return any(found.rule == DENY or (found.pattern or "").startswith(EXCEPT) for found in findings)


def _exceptions(patterns: Iterable[str]) -> list[str]:
    return [pattern.removeprefix(EXCEPT) for pattern in patterns if pattern.startswith(EXCEPT)]


def _bind_mounts(workspace: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each path at which a mount may expose a part of the workspace, together with that part."""
    mounts = [
        (mount.device, Path(os.fsdecode(mount.root or b"/")), Path(os.fsdecode(mount.point or b"/")))
        for mount in parse_table(own_table(), b"").values()
    ]
    for device, root, point in mounts:
        if workspace.is_relative_to(point):
            part, place = workspace, root / workspace.relative_to(point)
        elif point.is_relative_to(workspace):
            part, place = point, root
        else:
            continue
        for other_device, other_root, other_point in mounts:
            if other_device == device and place.is_relative_to(other_root):
                yield other_point / place.relative_to(other_root), part
            elif other_device == device and other_root.is_relative_to(place):
                yield other_point, part / other_root.relative_to(place)
