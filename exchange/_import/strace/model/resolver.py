"""Finds what a name or a descriptor leads to, in one task's view."""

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
    held: OpenFile
    named: bytes | None = None
    links: tuple[tuple[bytes, bytes], ...] = ()
    assumed: tuple[NameNode, ...] = ()
    """The way to it is right if none of these, nor a folder above them, is an unknown symlink."""

    @property
    def name(self) -> NameNode | None:
        return self.held.name

    @property
    def path(self) -> bytes:
        return self.held.name.path if self.held.name else self.held.label


class PathResolver:
    __slots__ = ("context", "task")

    def __init__(self, context: LogContext, task: LoggedTask) -> None:
        self.context = context
        self.task = task

    def descriptor(self, shown: LoggedFd) -> OpenFile:
        """What -y says is the kernel's word, and outranks what was tracked."""
        if shown.number == AT_FDCWD:
            return OpenFile(self.folder(shown))
        table = self.task.descriptors
        held = table.held.get(shown.number)
        if shown.label is None:
            if held is None:
                raise NotInLogError(f"the log does not show what descriptor {shown.number} is")
            if table.shared and self.context.log.split and held.stream is None:
                raise NotInLogError("threads in separate files share its descriptor; use strace -y")
            return held
        if held and (held.stream is not None or self.agrees(held, shown.label)):
            return held
        return self.labelled(shown)

    def agrees(self, held: OpenFile, label: bytes) -> bool:
        # Older versions of strace put the mark of a deleted file inside the label.
        if held.name:
            return label in (held.name.path, held.name.path + _DELETED)
        return not label.startswith(b"/")

    def labelled(self, shown: LoggedFd) -> OpenFile:
        label = shown.label or b""
        if label.startswith(b"/memfd:") and (shown.deleted or label.endswith(_DELETED)):
            return OpenFile(label=label[1:].removesuffix(_DELETED))
        return (
            OpenFile(self.context.import_context.names.real(label))
            if label.startswith(b"/")
            else OpenFile(label=label)
        )

    def folder(self, shown: LoggedFd | None = None) -> NameNode:
        folder = self.task.folder
        if shown and shown.label and not (folder.name and self.agrees(OpenFile(folder.name), shown.label)):
            if not (real := self.labelled(shown).name):
                raise NotInLogError("its working folder has no path")
            if folder.name:
                self.learn(folder.name, real)
            folder.name = real
        if folder.name is None:
            raise NotInLogError(
                "the log does not show its working folder; use strace -y, or import with --cwd"
            )
        if shown and shown.label and not folder.name.file.plain:
            folder.name.file.plain = folder.name.file.directory = True
            self.context.import_context.names.real(folder.name.path)
        return folder.name

    def learn(self, spelt: NameNode, real: NameNode) -> None:
        """The kernel took a name elsewhere, so there is a symlink on its way."""
        if spelt.file.plain or spelt.path.startswith((b"/proc/", b"/dev/")):
            return
        spelt.file.leads_to = real.path
        same_ending = spelt.path.rpartition(b"/")[2] == real.path.rpartition(b"/")[2]
        for name in spelt.upwards() if same_ending else (spelt,):
            name.file.suspect = True

    def resolve(
        self, start: NameNode, text: bytes, last: FollowMode, root: NameNode | None = None
    ) -> ResolvedFile:
        """Walk a name as the kernel does, through the symlinks that are known."""
        names = self.context.import_context.names
        root = root or names.root
        follow = last is FollowMode.FOLLOW or (last is FollowMode.KEEP and text.endswith(b"/"))
        here = root if text.startswith(b"/") else start
        pending, links, assumed, hops = _parts(text), [], [], 0
        while pending:
            if (part := pending.pop()) == b"..":
                assumed.append(here)
                here = here if here is root else here.parent or here
                continue
            step = names.child(here, part)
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
        """A process's own folder in /proc has one name in every run."""
        own = b"/proc/%d/" % self.task.process.pid
        return (b"/proc/self/" + path[len(own) :]).rstrip(b"/") if (path + b"/").startswith(own) else path

    def _own_folder(self, path: bytes) -> bytes | None:
        if path == b"/proc/self":
            return b"%d" % self.task.process.pid
        return (
            b"%d/task/%d" % (self.task.process.pid, self.task.tid) if path == b"/proc/thread-self" else None
        )

    def _magic(self, path: bytes) -> OpenFile | None:
        if not (match := _MAGIC_LINK.match(path)):
            return None
        if match[3] == b"root":
            return OpenFile(self.context.import_context.names.root)
        owner = self.task if int(match[1]) == self.task.process.pid else self.context.tasks.get(int(match[1]))
        if owner and match[2] and (held := owner.descriptors.held.get(int(match[2]))):
            return held
        if (
            owner
            and match[3]
            and (name := owner.folder.name if match[3] == b"cwd" else owner.process.executable)
        ):
            return OpenFile(name)
        raise NotInLogError("the log does not show where a link in /proc leads")


def _parts(text: bytes) -> list[bytes]:
    return [part for part in reversed(text.split(b"/")) if part not in (b"", b".")]
