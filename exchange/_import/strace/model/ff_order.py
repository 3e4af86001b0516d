"""The order of the lines in files from -ff that have no fine times."""

from collections.abc import Iterable

from tracewake.exchange._import.strace.model.tasks import LoggedTask

_MAX_USERS = 16


class CrossProcessOrder:
    """Files from -ff with no fine times tell only that a child ran after its fork and before its wait.

    They are read depth first, so a task that has not ended is an ancestor of the current one.
    """

    def __init__(self) -> None:
        self._changers: dict[bytes, LoggedTask] = {}
        self._users: dict[bytes, list[LoggedTask]] = {}

    def use(self, task: LoggedTask, paths: Iterable[bytes]) -> bool:
        """Whether it is known to come after every change to these names."""
        known = True
        for path in paths:
            users = self._users.get(path, [])
            if len(users) <= _MAX_USERS:
                self._users[path] = [user for user in users if not _is_over(user)] + [task]
            known &= _is_over(self._changers.get(path, task))
        return known

    def change(self, task: LoggedTask, path: bytes) -> bool:
        """Whether it is known to come after every use of this name."""
        self._changers[path] = task
        users = self._users.get(path, [])
        return len(users) <= _MAX_USERS and all(map(_is_over, users))


def _is_over(task: LoggedTask) -> bool:
    while task.reaped and task.parent:
        task = task.parent
    return not task.ended
