"""A record in one file: a ZIP archive without compression, which is read in place and never extracted."""

import hashlib
import io
import os
import re
import shutil
import stat
import struct
import zipfile
from collections.abc import Container, Iterator
from pathlib import Path

from tracewake.records._errors import RecordError
from tracewake.records._format import layout
from tracewake.records._record.reader import Record
from tracewake.records._storage.store import DirectoryStore, RecordStore, blocks, digest_of
from tracewake.records._storage.stray_files import is_stray, top_folder

MAX_MEMBERS = 300_000
MAX_PACK_BYTES = 64 << 30
_MAX_INDEX_BYTES = 48 << 20
_COMMENT_PREFIX = b"tracewake-pack 1 sha256:"
_DIGEST_LENGTH = 64
_INDEX_ENTRY = b"PK\x01\x02"
_END = b"PK\x05\x06"
_END_BYTES = 22
LOCAL_HEAD = struct.Struct("<4s22xHH")
_REZIPPED = "if another tool zipped it, unzip it and name the record that comes out"
_NAME = re.compile(r"[\w-][\w.-]{0,127}(/([\w-][\w.-]{0,127})?)?", re.ASCII)


class PackStore:
    """A `RecordStore` that reads a pack. The archive is untrusted, so every member is validated."""

    def __init__(self, path: Path, max_members: int | None = None) -> None:
        path = path.resolve()
        self._folder, self._name = DirectoryStore(path.parent), path.name
        self._members: dict[str, tuple[int, int]] = {}
        self._strays: list[str] = []
        self._size = self._folder.size(path.name) or 0
        _check_limit(self._size, MAX_PACK_BYTES, "bytes")
        try:
            with SizeLimitedReader(io.FileIO(path), max_members) as file, zipfile.ZipFile(file) as archive:
                self._comment = archive.comment
                names = [member.orig_filename for member in archive.infolist()]
                top = top if (top := top_folder(names)) + layout.HEADER in names else ""
                for name, member in zip(names, archive.infolist(), strict=True):
                    if is_stray(name):
                        self._strays.append(name)
                    elif name != top:
                        self._add_member(name.removeprefix(top), member, file)
        except (zipfile.BadZipFile, struct.error, ValueError, NotImplementedError, OverflowError) as error:
            raise RecordError("it is neither a record's folder nor a whole pack") from error
        except OSError as error:
            raise RecordError(error.strerror or str(error)) from error
        if len(self._members) == 1 and layout.HEADER not in self._members:
            raise RecordError(f"it holds only {min(self._members)}; {_REZIPPED}")
        if sum(size for _, size in self._members.values()) > self._size:
            raise RecordError("its members overlap")

    def _add_member(self, name: str, member: zipfile.ZipInfo, file: io.BufferedReader) -> None:
        if not _NAME.fullmatch(name):
            problem = f"it has a member named {name!r:.100}, which is no plain name inside a record"
            raise RecordError(f"{problem}; {_REZIPPED}")
        expected_type = stat.S_IFDIR if member.is_dir() else stat.S_IFREG
        if stat.S_IFMT(member.external_attr >> 16) not in (0, expected_type):
            raise RecordError(f"its member {name} is a link or a special file")
        if name in self._members:
            raise RecordError(f"it has two members named {name}")
        _check_limit(member.file_size, _size_limit(name), f"bytes in {name}")
        if member.compress_type != zipfile.ZIP_STORED or member.compress_size != member.file_size:
            raise RecordError(f"its member {name} is compressed; {_REZIPPED}")
        file.seek(member.header_offset)
        magic, *lengths = LOCAL_HEAD.unpack(file.read(LOCAL_HEAD.size))
        start = member.header_offset + LOCAL_HEAD.size + sum(lengths)
        if magic != b"PK\x03\x04" or start + member.file_size > self._size:
            raise RecordError(f"its member {name} is not where the index says")
        self._members[name] = start, member.file_size

    def size(self, name: str) -> int | None:
        return self._members[name][1] if name in self._members else None

    def read(self, name: str, offset: int, length: int) -> bytes:
        if name not in self._members:
            raise RecordError(f"cannot read {name}: it is not in the pack")
        start, size = self._members[name]
        if offset >= size:
            return b""
        return self._folder.read(self._name, start + offset, min(length, size - offset))

    def names(self) -> Iterator[str]:
        return iter([*self._members, *self._strays])

    def damage(self) -> str | None:
        """Check the archive's SHA-256, stored in its zip comment. An archive from another tool has none."""
        if self._comment:
            digest = digest_of(self._folder, self._name, 0, self._size - _DIGEST_LENGTH)
            whole = self._comment == _COMMENT_PREFIX + digest.encode()
        else:
            whole = self._folder.read(self._name, self._size - _END_BYTES, len(_END)) == _END
        cause = "the pack was changed after it was made, outside the record's files"
        if self._strays:
            cause += f": {self._strays[0]!r:.100} was added; unzip it and name the folder"
        return None if whole else cause


def export(
    record: Record, out: Path, *, packed: bool = True, attachments: bool = True, left_out: Container[str] = ()
) -> None:
    """Copy a record to a new path, as a pack or a folder. `left_out` names attachments."""
    if record.growing:
        raise RecordError(f"the record {record.path} is still being written")
    if os.path.lexists(out):
        raise RecordError(f"{out} already exists, and is never overwritten")
    if out.resolve().is_relative_to(record.path.resolve()):
        raise RecordError(f"{out} is inside the record, and would break its seal")
    if damage := record.store.damage():
        raise RecordError(damage)
    names = [name for name in _files(record.store, attachments) if name not in left_out]
    (_write_pack if packed else _write_folder)(record.store, names, out)


def _write_pack(store: RecordStore, names: list[str], out: Path) -> None:
    """Write a reproducible pack: the same record always gives the same bytes."""
    _check_limit(len(names), MAX_MEMBERS, "members")
    out.parent.mkdir(parents=True, exist_ok=True)
    # Mode 0600, because the record's directory is private too.
    with open(out, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = _COMMENT_PREFIX + bytes(_DIGEST_LENGTH)
                for name in names:
                    member = zipfile.ZipInfo(name)
                    member.file_size = store.size(name) or 0
                    member.external_attr = (stat.S_IFREG | 0o644) << 16
                    _check_limit(member.file_size, _size_limit(name), f"bytes in {name}")
                    with archive.open(member, "w") as target:
                        target.writelines(blocks(store, name, 0, member.file_size))
            _check_limit(size := file.seek(0, os.SEEK_END), MAX_PACK_BYTES, "bytes")
            file.truncate(size - _DIGEST_LENGTH)
            file.seek(0)
            file.write(hashlib.file_digest(file, "sha256").hexdigest().encode())
            file.flush()
        except BaseException:
            out.unlink()
            raise


def _write_folder(store: RecordStore, names: list[str], out: Path) -> None:
    out.mkdir(mode=0o700, parents=True)
    try:
        for name in names:
            (out / name).parent.mkdir(exist_ok=True)
            with open(out / name, "xb") as file:
                file.writelines(blocks(store, name, 0, store.size(name) or 0))
    except BaseException:
        shutil.rmtree(out)
        raise


def _files(store: RecordStore, attachments: bool) -> list[str]:
    names = sorted(name for name in store.names() if name != f"{layout.CONTENTS}/" and not is_stray(name))
    for name in names:
        # Silently skipping the file would make an altered record verify as intact.
        if name.endswith("/") or not _NAME.fullmatch(name):
            raise RecordError(f"the record holds {name!r:.100}, which is no part of a record")
    return [name for name in names if attachments or not name.startswith(f"{layout.CONTENTS}/")]


def _size_limit(name: str) -> int:
    if name.startswith(f"{layout.CONTENTS}/"):
        return layout.MAX_CONTENT_BYTES
    return layout.MAX_DOCUMENT_BYTES if name.endswith(".json") else MAX_PACK_BYTES


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise RecordError(f"a pack with {count:,} {what} is past the limit of {limit:,}")


class SizeLimitedReader(io.BufferedReader):
    """Limits the zip index that zipfile may read, which it would otherwise load whatever its stated size."""

    def __init__(self, raw: io.FileIO, max_members: int | None = None) -> None:
        super().__init__(raw)
        self._max_members = max_members or MAX_MEMBERS

    def read(self, size: int | None = -1, /) -> bytes:
        _check_limit(size or 0, _MAX_INDEX_BYTES, "bytes of index")
        data = super().read(size)
        # Count the members here, before zipfile allocates an object for each.
        _check_limit(data.count(_INDEX_ENTRY), self._max_members, "members")
        return data
