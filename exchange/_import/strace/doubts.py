"""Two things that a log takes on trust, and the signs that it should not have."""

import os
from collections.abc import Iterable, Iterator

from tracewake.exchange._import.strace.names import File, Name, Names
from tracewake.exchange._import.strace.tasks import Task
from tracewake.records._events import Source
from tracewake.records._text import short

_MAX_USERS = 16


class Links:
    """A name that the kernel did not spell out is taken to pass through no symlink from before the run."""

    def __init__(self) -> None:
        self._trusted: dict[File, tuple[bytes, Source]] = {}

    def trust(self, name: Name, source: Source) -> None:
        if not (name.file.plain or name.file.made):
            self._trusted.setdefault(name.file, (name.path, source))

    def misplaced(self, names: Names, workspace: bytes, is_here: bool) -> Iterator[tuple[str, Source]]:
        """`is_here`: the workspace on this machine may be the one that the log is about."""
        for file, (path, source) in self._trusted.items():
            on_disk = is_here and path.startswith(workspace + b"/") and names.spelt(path).file is file
            if not file.plain and (file.suspect or (on_disk and os.path.islink(path))):
                shown = short(path, workspace)
                yield f"{shown} seems to be a symlink, and the log does not show where it led", source


class Order:
    """Files from -ff with no fine times tell only that a child ran after its fork and before its wait.

    They are read depth first, so a task that has not ended is an ancestor of the current one.
    """

    def __init__(self) -> None:
        self._changers: dict[bytes, Task] = {}
        self._users: dict[bytes, list[Task]] = {}

    def use(self, task: Task, paths: Iterable[bytes]) -> bool:
        """Whether it is known to come after every change to these names."""
        known = True
        for path in paths:
            users = self._users.get(path, [])
            if len(users) <= _MAX_USERS:
                self._users[path] = [user for user in users if not _is_over(user)] + [task]
            known &= _is_over(self._changers.get(path, task))
        return known

    def change(self, task: Task, path: bytes) -> bool:
        """Whether it is known to come after every use of this name."""
        self._changers[path] = task
        users = self._users.get(path, [])
        return len(users) <= _MAX_USERS and all(map(_is_over, users))


def _is_over(task: Task) -> bool:
    while task.reaped and task.parent:
        task = task.parent
    return not task.ended
