"""Detects races between tasks in `strace -ff` files whose timestamps are too coarse to order the lines."""

from collections.abc import Iterable

from tracewake.exchange._import.strace.model.tasks import LoggedTask

_MAX_USERS = 16


class CrossProcessOrder:
    """Tracks which tasks used and changed each path.

    Such files show only that a child ran after its fork and before its parent's wait. They are read depth
    first, so a task that has not ended is the current task or one of its ancestors.
    """

    def __init__(self) -> None:
        self._changers: dict[bytes, LoggedTask] = {}
        self._users: dict[bytes, list[LoggedTask]] = {}

    def use(self, task: LoggedTask, paths: Iterable[bytes]) -> bool:
        """Note a use of these paths, and return whether it is known to follow every change to them."""
        known = True
        for path in paths:
            users = self._users.get(path, [])
            if len(users) <= _MAX_USERS:
                self._users[path] = [user for user in users if not _is_earlier(user)] + [task]
            known &= _is_earlier(self._changers.get(path, task))
        return known

    def change(self, task: LoggedTask, path: bytes) -> bool:
        """Note a change to this path, and return whether it is known to follow every use of it."""
        self._changers[path] = task
        users = self._users.get(path, [])
        return len(users) <= _MAX_USERS and all(map(_is_earlier, users))


def _is_earlier(task: LoggedTask) -> bool:
    """Whether the lines read from this task are known to have happened before the current line."""
    while task.reaped and task.parent:
        task = task.parent
    return not task.ended
