"""Resolves a path or an fd to a file, in the model of the file system and as one task sees it."""

import re
from typing import NamedTuple

from tracewake.exchange._import.strace.model.context import LogContext
from tracewake.exchange._import.strace.model.fs_model import NameNode
from tracewake.exchange._import.strace.model.tasks import LoggedTask, OpenFile
from tracewake.exchange._import.strace.parse.arguments import AT_FDCWD, LoggedFd, NotInLogError
from tracewake.records._format.syscalls import FollowMode

_DELETED = b" (deleted)"
_MAX_SYMLINKS = 40
_MAGIC_LINK = re.compile(rb"/proc/(\d{1,7})(?:/task/\d+)?/(?:fd/(\d{1,10})|(cwd|root|exe)|map_files/[^/]+)\Z")


class ResolvedFile(NamedTuple):
    opened: OpenFile
    named: bytes | None = None
    links: tuple[tuple[bytes, bytes], ...] = ()
    assumed: tuple[NameNode, ...] = ()
    """The result is correct only if none of these names, nor any ancestor, is an undiscovered symlink."""

    @property
    def name(self) -> NameNode | None:
        return self.opened.name

    @property
    def path(self) -> bytes:
        return self.opened.name.path if self.opened.name else self.opened.label


class PathResolver:
    __slots__ = ("context", "names", "task")

    def __init__(self, context: LogContext, task: LoggedTask) -> None:
        self.context = context
        self.names = context.import_context.names
        self.task = task

    def descriptor(self, shown: LoggedFd) -> OpenFile:
        """Return an fd's open file. A path from -y comes from the kernel, so it overrides the fd table."""
        if shown.number == AT_FDCWD:
            return OpenFile(self.cwd(shown))
        table = self.task.descriptors
        opened = table.files.get(shown.number)
        if shown.label is None:
            if opened is None:
                raise NotInLogError(f"the log does not show what descriptor {shown.number} is")
            if table.shared and self.context.log.split and opened.stream is None:
                raise NotInLogError("threads in separate files share its descriptor; use strace -y")
            return opened
        if opened and (opened.stream is not None or self.agrees(opened, shown.label)):
            return opened
        return self.labelled(shown)

    def agrees(self, opened: OpenFile, label: bytes) -> bool:
        # Older versions of strace put " (deleted)" inside the label.
        if opened.name:
            return label in (opened.name.path, opened.name.path + _DELETED)
        return not label.startswith(b"/")

    def labelled(self, shown: LoggedFd) -> OpenFile:
        label = shown.label or b""
        if label.startswith(b"/memfd:") and (shown.deleted or label.endswith(_DELETED)):
            return OpenFile(label=label[1:].removesuffix(_DELETED))
        return OpenFile(self.names.lookup_real(label)) if label.startswith(b"/") else OpenFile(label=label)

    def cwd(self, shown: LoggedFd | None = None) -> NameNode:
        folder = self.task.cwd
        if shown and shown.label and not (folder.name and self.agrees(OpenFile(folder.name), shown.label)):
            if not (real := self.labelled(shown).name):
                raise NotInLogError("its working folder has no path")
            if folder.name:
                self.learn(folder.name, real)
            folder.name = real
        if folder.name is None:
            message = "the log does not show its working folder; use strace -y, or import with --cwd"
            raise NotInLogError(message)
        if shown and shown.label and not folder.name.file.not_symlink:
            folder.name.file.not_symlink = folder.name.file.directory = True
            self.names.lookup_real(folder.name.path)
        return folder.name

    def learn(self, named: NameNode, real: NameNode) -> None:
        """Note that the kernel resolved a name to another path, so one of its components is a symlink."""
        if named.file.not_symlink or named.path.startswith((b"/proc/", b"/dev/")):
            return
        named.file.leads_to = real.path
        same_ending = named.path.rpartition(b"/")[2] == real.path.rpartition(b"/")[2]
        for name in named.upwards() if same_ending else (named,):
            name.file.maybe_symlink = True

    def resolve(
        self, start: NameNode, text: bytes, last: FollowMode, root: NameNode | None = None
    ) -> ResolvedFile:
        """Walk a path as the kernel does, following the symlinks that are known."""
        root = root or self.names.root
        follow = last is FollowMode.FOLLOW or (last is FollowMode.KEEP and text.endswith(b"/"))
        here = root if text.startswith(b"/") else start
        pending, links, assumed, hops = _parts(text), [], [], 0
        while pending:
            if (part := pending.pop()) == b"..":
                assumed.append(here)
                here = here if here is root else here.parent or here
                continue
            step = self.names.child(here, part)
            file = step.file
            if not (pending or follow) or hops > _MAX_SYMLINKS:
                here = step
            elif step.path.startswith(b"/proc/") and (magic := self._magic(step.path)):
                links.append((self.as_self(step.path), ResolvedFile(magic).path))
                if not (pending and magic.name):
                    return ResolvedFile(magic, text, tuple(links))
                here = magic.name
            elif (way := self._own_folder(step.path) or file.leads_to or file.text) is None:
                here = step
            else:
                hops += 1
                if file.text:
                    links.append((step.path, file.text))
                    assumed.append(here)
                pending += _parts(way)
                here = root if way.startswith(b"/") else here
        assumed.append(here if follow else here.parent or here)
        return ResolvedFile(OpenFile(here), text, tuple(links), tuple(assumed))

    def as_self(self, path: bytes) -> bytes:
        """Replace the process's own /proc/PID with /proc/self, so that the path is the same in every run."""
        own = b"/proc/%d/" % self.task.process.pid
        return (b"/proc/self/" + path[len(own) :]).rstrip(b"/") if (path + b"/").startswith(own) else path

    def _own_folder(self, path: bytes) -> bytes | None:
        pid = self.task.process.pid
        if path == b"/proc/self":
            return b"%d" % pid
        return b"%d/task/%d" % (pid, self.task.tid) if path == b"/proc/thread-self" else None

    def _magic(self, path: bytes) -> OpenFile | None:
        if not (match := _MAGIC_LINK.match(path)):
            return None
        if match[3] == b"root":
            return OpenFile(self.names.root)
        owner = self.task if int(match[1]) == self.task.process.pid else self.context.tasks.get(int(match[1]))
        if owner and match[2] and (opened := owner.descriptors.files.get(int(match[2]))):
            return opened
        if owner and (name := {b"cwd": owner.cwd.name, b"exe": owner.process.executable}.get(match[3])):
            return OpenFile(name)
        raise NotInLogError("the log does not show where a link in /proc leads")


def _parts(text: bytes) -> list[bytes]:
    return [part for part in reversed(text.split(b"/")) if part not in (b"", b".")]
