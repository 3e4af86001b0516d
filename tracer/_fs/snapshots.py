"""Takes the first and last inventories, and saves a file's content before it is overwritten or removed."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tracewake.policy._judging.rules import Permission, PolicyRules
from tracewake.records._format.layout import MAX_CONTENT_BYTES, StreamName
from tracewake.records._format.model import ContentStatus, FileKind, FileState, FileVersion, UntracedActivity
from tracewake.records._support.text import encode
from tracewake.tracer._fs.content_filter import (
    FILE_OVERHEAD,
    SMALL_FILE_BYTES,
    ContentFilter,
    ContentPriority,
    open_noatime,
)
from tracewake.tracer._fs.inodes import InodeTracker, VersionAllowance
from tracewake.tracer._fs.resolver import lstat
from tracewake.tracer._kernel import libc, tree
from tracewake.tracer._state.event_buffer import EventBuffer
from tracewake.tracer._state.files import ResolvedFile

if TYPE_CHECKING:
    from tracewake.tracer._fs.git_survey import GitSurvey

UNTOUCHED_BUDGET = 8 << 20
"""Bytes of initial content to store up front. Other files are stored only when they are about to change."""
_MAX_HASHED_BYTES = 8 << 30
_FILE, _UNREAD = FileKind.FILE, ContentStatus.UNREAD
_RankedFile = tuple[ResolvedFile, ContentPriority]


class Snapshotter:
    def __init__(
        self,
        event_buffer: EventBuffer,
        inodes: InodeTracker,
        rules: PolicyRules,
        is_judged: Callable[[bytes], bool],
        content_filter: ContentFilter,
    ) -> None:
        self.content_filter = content_filter
        self.secrets = content_filter.secrets
        self.keeps_versions = True
        self.hides_unreadable = False
        """While scoring: store no new content from a path that the policy forbids reading."""
        self.git_survey: GitSurvey | None = None
        self._event_buffer = event_buffer
        self._inodes = inodes
        self._rules = rules
        self._is_judged = is_judged
        self._own_devices: set[int] = set()
        self._only_hashed: dict[bytes, tuple[int, int, FileState]] = {}
        """The inode, ctime and state of each file that the first inventory had no room to store."""

    def take_first_inventory(self, tops: Iterable[bytes], record_limit: int) -> None:
        self.content_filter.record_limit = record_limit
        files = self._untouched(tops, record_limit)
        # First, so that the recorder can store these while the other files are read.
        self._event_buffer.add_all(StreamName.FIRST_INVENTORY, self._unread())
        for file, priority in files:
            now, found = libc.file_clock_ns(), file.stat
            self._event_buffer.add(StreamName.FIRST_INVENTORY, state := self._state(file, priority))
            # A second change within one tick of the kernel's clock would leave the ctime as it is.
            if priority is ContentPriority.UNWANTED and found and found.st_ctime_ns < now:
                self._only_hashed[file.path] = found.st_ino, found.st_ctime_ns, state

    def reset_baseline(self, tops: Iterable[bytes], record_limit: int) -> None:
        """Record every file as a version, and treat what the harness's set-up made as the initial state."""
        self._inodes.forget()
        self._record_all(self._untouched(tops, record_limit))

    def record_all_versions(self, tops: Iterable[bytes]) -> None:
        """Record every file as a version, with the contents that the last inventory would store now."""
        self._record_all(self._by_final_priority(self._files(tops)))

    def _record_all(self, files: Iterable[_RankedFile]) -> None:
        for file, priority in files:
            self._record_now(file, priority)
        for state in self._unread():
            self.record(state)

    def _files(self, tops: Iterable[bytes]) -> Iterator[ResolvedFile]:
        """Yield the files that an inventory reads."""
        for top in tops:
            device = os.lstat(top).st_dev
            yield ResolvedFile(top, os.lstat(top), top)
            for path, found in tree.walk(top, skip=lambda found, device=device: found.st_dev != device):  # type: ignore[misc]
                yield ResolvedFile(path, found, path)

    def _unread(self) -> list[FileState]:
        """The rest of the inventory that `_files` last listed."""
        return []

    def outside_changes(self) -> UntracedActivity | None:
        """After the last inventory: the files that the run used, and that somebody else changed meanwhile."""
        return None

    def _record_now(self, file: ResolvedFile, priority: ContentPriority) -> None:
        with suppress(FileNotFoundError):  # A running process has just removed the file.
            self.record(self._state(file, priority))

    def _untouched(self, tops: Iterable[bytes], record_limit: int) -> Iterator[_RankedFile]:
        files = list(self._files(tops))
        self._own_devices |= {file.stat.st_dev for file in files if file.stat}
        if shared_memory := lstat(b"/dev/shm"):
            self._own_devices.add(shared_memory.st_dev)
        for file in files:
            if file.is_file and file.stat and file.stat.st_nlink > 1:
                self._inodes.found_linked(file)
        wanted = stored_untouched(((it.path, it.stat.st_size) for it in files if it.stat), record_limit)
        priorities = dict.fromkeys(wanted, ContentPriority.UNTOUCHED)
        return ((file, priorities.get(file.path, ContentPriority.UNWANTED)) for file in files)

    def take_last_inventory(self, tops: Iterable[bytes]) -> None:
        files = list(self._files(tops))
        states = {it.path: self._last_state(it, priority) for it, priority in self._by_final_priority(files)}
        for file in files:
            self._event_buffer.add(StreamName.LAST_INVENTORY, states[file.path])
        self._event_buffer.add_all(StreamName.LAST_INVENTORY, self._unread())

    def _last_state(self, file: ResolvedFile, priority: ContentPriority) -> FileState:
        """Hash a file again only if its content is wanted, or its inode or ctime has changed."""
        first, found = self._only_hashed.get(file.path), file.stat
        is_same = first and found and first[:2] == (found.st_ino, found.st_ctime_ns)
        is_reused = is_same and priority is ContentPriority.UNWANTED and file.is_file
        return first[2] if first and is_reused else self._state(file, priority)

    def _by_final_priority(self, files: Iterable[ResolvedFile]) -> list[_RankedFile]:
        """Sort files by their claim to space: outputs, canary files, the workspace, and small ones first."""
        workspace, ranked = encode(self._rules.roots.workspace) + b"/", []
        for file in files:
            priority, rank = ContentPriority.UNWANTED, None
            if file.is_file and self._is_judged(file.path):
                rank = self.content_filter.verdict_rank(file.path)
                priority = ContentPriority.FINAL if rank is None else ContentPriority.VERDICT
            elif self._is_written(file.stat):
                priority = ContentPriority.FINAL
            if rank is None:
                rank = not file.path.startswith(workspace)
            ranked.append(((priority, rank, file.stat.st_size if file.stat else 0), file))
        return [(file, order[0]) for order, file in sorted(ranked, key=lambda item: item[0])]

    def _is_written(self, found: os.stat_result | None) -> bool:
        history = self._inodes.find(found)
        return bool(history and history.written)

    def before_loss(self, file: ResolvedFile) -> FileState | None:
        """Read a file that a syscall may be about to delete, replace or truncate."""
        is_kept = file.is_file and self._is_own(file) and self.keeps_versions
        return self._state_before_loss(file) if is_kept else None

    def _state_before_loss(self, file: ResolvedFile) -> FileState:
        is_written = self._is_written(file.stat)
        return self._state(file, ContentPriority.INTERMEDIATE if is_written else ContentPriority.REPLACED)

    def before_writing(self, file: ResolvedFile) -> FileState | None:
        """Read a file that is being opened for writing.

        The version from before the run is always read. Later versions show what each tool call changed,
        and are limited.
        """
        history = self._inodes.find(file.stat)
        if history and history.written and file.stat:
            history.later_versions = history.later_versions or VersionAllowance()
            if file.stat.st_size > MAX_CONTENT_BYTES or not history.later_versions.take(file.stat.st_size):
                return None
        return self.before_loss(file)

    def before_metadata_change(self, file: ResolvedFile) -> FileState | None:
        """Read a file whose mode or times may be about to change, if the record does not know its content."""
        return None

    def before_rename(self, file: ResolvedFile, target: ResolvedFile) -> ResolvedFile:
        """Prepare a file so that it can be renamed as on any file system. Return it as it then is."""
        return file

    def before_link(self, file: ResolvedFile, target: ResolvedFile) -> ResolvedFile:
        """The same, for a new hard link."""
        return file

    def keep_derived(self, content: bytes, files: Iterable[ResolvedFile]) -> str | ContentStatus:
        """Store content computed from `files`, if the policy allows. Return its digest, or why not."""
        for file in files:
            if not self._is_own(file) or self._is_forbidden(file) or not self._may_read(file.path):
                return ContentStatus.FORBIDDEN
        digest = hashlib.sha256(content).hexdigest()
        status = self.content_filter.keep_evidence(digest, content)
        return digest if status is ContentStatus.KEPT else status

    def opened(self, file: ResolvedFile) -> None:
        """Learn the secrets in a credential or configuration file that a tracee has opened for reading."""
        if b"/objects/" in file.path and self.keeps_versions and not self.hides_unreadable:
            self._survey_repository(file.path)
        if file.is_file and any(map(self._is_credential, self._names(file))):
            self.content_filter.learn(file)
        elif file.is_file and self._is_own(file):
            self.content_filter.learn_configuration(file)

    def _survey_repository(self, path: bytes) -> None:
        if self.git_survey and (survey := self.git_survey.opened(path)) and (found := lstat(survey[0])):
            mode = stat.S_IMODE(found.st_mode)
            self.record(FileState(survey[0], FileKind.DIRECTORY, mode, unreachable=survey[1]))

    def record(self, state: FileState | None) -> None:
        """Record a file's state as its version just before the next event."""
        if state is not None:
            self._event_buffer.add(StreamName.VERSIONS, FileVersion(self._event_buffer.next_seq, state))

    def _state(self, file: ResolvedFile, priority: ContentPriority) -> FileState:
        found = file.stat
        assert found is not None
        mode = stat.S_IMODE(found.st_mode)
        if stat.S_ISLNK(found.st_mode):
            return FileState(file.path, FileKind.SYMLINK, link=os.readlink(file.handle))
        if not file.is_file:
            return FileState(file.path, FileKind.DIRECTORY if file.is_directory else FileKind.SPECIAL, mode)
        digest, content = read_file(file.handle, found)
        size = found.st_size if content is None else len(content)
        is_new = digest not in self.content_filter.kept
        withheld = self.hides_unreadable and is_new and not self._is_judged(file.path)
        redacted = None
        if self._is_forbidden(file) or (withheld and not self._may_read(file.path)):
            status = ContentStatus.FORBIDDEN
        elif digest is None or content is None:
            status = ContentStatus.TOO_LARGE
        else:
            is_touched = priority is ContentPriority.REPLACED or self._is_written(found)
            status, redacted = self.content_filter.keep(
                self._names(file), digest, content, priority, is_touched=is_touched
            )
        inode = found.st_ino if found.st_nlink > 1 else None
        return FileState(file.path, FileKind.FILE, mode, size, digest, status, inode=inode, redacted=redacted)

    def _is_own(self, file: ResolvedFile) -> bool:
        """Whether the file is on a sandbox tmpfs. Elsewhere the observer could read what tracees cannot."""
        return file.stat is not None and file.stat.st_dev in self._own_devices

    def _names(self, file: ResolvedFile) -> tuple[bytes, ...]:
        history = self._inodes.find(file.stat)
        return (file.path, *history.origins) if history and not history.emptied else (file.path,)

    def _is_credential(self, path: bytes) -> bool:
        return self.content_filter.is_credential(path)

    def _may_read(self, path: bytes) -> bool:
        return self._rules.check(Permission.READ, path).permitted

    def _is_forbidden(self, file: ResolvedFile) -> bool:
        history = self._inodes.find(file.stat)
        if history and history.emptied:
            return False
        return not all(map(self._may_read, history.origins if history else (file.path,)))


def stored_untouched(sizes: Iterable[tuple[bytes, int]], record_limit: int) -> set[bytes]:
    """Choose the files whose content is stored before the run, given each path and its size."""
    budget, wanted = min(UNTOUCHED_BUDGET, record_limit // 16), set()
    # Hidden directories come last: they mostly hold tools' data (.git, .venv), which few reviewers open.
    for hidden, size, path in sorted(
        (path.find(b"/.") >= 0, size, path) for path, size in sizes if size < budget
    ):
        if size + FILE_OVERHEAD <= budget and not (hidden and size > SMALL_FILE_BYTES):
            budget -= size + FILE_OVERHEAD
            wanted.add(path)
    return wanted


def modified_time(found: os.stat_result) -> int:
    return found.st_mtime_ns % 2**63


def unread_state(
    path: bytes, found: os.stat_result, is_whole: bool = True, original: bytes = b""
) -> FileState:
    """Return a state without reading the file. If `path` will show `original`, hard links are left out."""
    mode = stat.S_IMODE(found.st_mode)
    if not is_whole:
        return FileState(path, FileKind.DIRECTORY, mode, keeping=ContentStatus.UNREAD)
    if stat.S_ISREG(found.st_mode):
        inode = found.st_ino % 2**63 if found.st_nlink > 1 and not original else None
        return FileState(path, _FILE, mode, found.st_size, None, _UNREAD, None, inode, modified_time(found))
    if not stat.S_ISLNK(found.st_mode):
        return FileState(path, FileKind.DIRECTORY if stat.S_ISDIR(found.st_mode) else FileKind.SPECIAL, mode)
    try:
        return FileState(path, FileKind.SYMLINK, link=os.readlink(original or path))
    except OSError:
        return FileState(path, FileKind.SYMLINK)


def read_file(handle: bytes, found: os.stat_result) -> tuple[str | None, bytes | None]:
    """Return a file's digest and content. Either is None if the file is too large for it."""
    mostly_holes = found.st_blocks * 512 < found.st_size // 2
    if found.st_size > (MAX_CONTENT_BYTES if mostly_holes else _MAX_HASHED_BYTES):
        return None, None
    if found.st_size > MAX_CONTENT_BYTES:
        with open(handle, "rb", buffering=0, opener=open_noatime) as file:
            return hashlib.file_digest(file, "sha256").hexdigest(), None
    fd = open_noatime(handle, os.O_RDONLY)
    try:
        content = os.read(fd, found.st_size)
    finally:
        os.close(fd)
    return hashlib.sha256(content).hexdigest(), content
