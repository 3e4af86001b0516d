"""Packs a bundle into a ZIP archive, and unpacks an untrusted one."""

import io
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tracewake.exchange._export.bundle.files import is_safe, names_in
from tracewake.records import TracewakeError
from tracewake.records._record.pack import LOCAL_HEAD, MAX_MEMBERS, MAX_PACK_BYTES, SizeLimitedReader
from tracewake.records._support.text import size

MAX_RATIO = 50
FREE_BYTES = 64 << 20
"""An archive may unpack to this much, and MAX_RATIO times its own size more."""
_MAX_DESCRIPTOR = 24
"""The size of a ZIP data descriptor, which may follow a member's data. No hidden member fits in so little."""
_UNICODE_PATH_FIELD = 0x7075
_BROKEN = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError, OverflowError)


def pack(folder: Path, file: IO[bytes]) -> None:
    """Write `folder` as a ZIP archive. The same files always give the same bytes."""
    sizes = {name: 0 if name.endswith("/") else (folder / name).stat().st_size for name in names_in(folder)}
    _require_within_limits(len(sizes), sum(sizes.values()))
    # If the evidence compresses so well that `unpack` would take it for a zip bomb, store it uncompressed.
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        file.truncate(file.seek(0))
        with zipfile.ZipFile(file, "w") as archive:
            for name, length in sizes.items():
                member = zipfile.ZipInfo(name)
                if member.is_dir():
                    member.external_attr = (stat.S_IFDIR | 0o755) << 16
                    archive.writestr(member, b"")
                    continue
                member.external_attr = (stat.S_IFREG | 0o644) << 16
                member.file_size, member.compress_type = length, method
                with open(folder / name, "rb") as source, archive.open(member, "w") as target:
                    shutil.copyfileobj(source, target)
        if sum(sizes.values()) <= FREE_BYTES + MAX_RATIO * file.tell():
            return


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with SizeLimitedReader(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            yield archive
    except _BROKEN as error:
        raise TracewakeError(f"it is not a whole ZIP archive ({error!s:.200})") from error


def unpack(path: Path, folder: Path) -> None:
    """Unpack an archive into `folder`. Nothing is written until the whole index has been checked."""
    with opened(path) as archive:
        members = archive.infolist()
        total = sum(member.file_size for member in members)
        _require_within_limits(len(members), total)
        if total > (limit := FREE_BYTES + MAX_RATIO * path.stat().st_size):
            raise TracewakeError(f"it unpacks to {size(total)}, past the limit of {size(limit)} for its size")
        if total > shutil.disk_usage(folder).free:
            raise TracewakeError(f"it unpacks to {size(total)}, and {folder.parent} lacks room; set TMPDIR")
        _require_plain(members)
        _require_contiguous(archive)
        for member in members:
            try:
                _extract(archive, member, folder / member.filename)
            except (FileExistsError, NotADirectoryError) as error:
                raise TracewakeError(f"its member {member.filename:.200} collides with another") from error


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    (path if member.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
    if not member.is_dir():
        with archive.open(member) as source, open(path, "xb") as target:
            shutil.copyfileobj(source, target)  # zipfile stops at the size that the index gives.


def _require_within_limits(members: int, total: int) -> None:
    if members > MAX_MEMBERS or total > MAX_PACK_BYTES:
        limits = f"{MAX_MEMBERS:,} files and {size(MAX_PACK_BYTES)}"
        raise TracewakeError(f"{members:,} files of {size(total)} are past a bundle's limit of {limits}")


def _require_plain(members: list[zipfile.ZipInfo]) -> None:
    seen = set()
    for member in members:
        name = member.orig_filename
        plain = stat.S_IFDIR if name.endswith("/") else stat.S_IFREG
        problems = {
            "has no plain name inside a bundle": not is_safe(name),
            "has a second name": _UNICODE_PATH_FIELD in _field_ids(member.extra),
            "is there twice": name in seen,
            "is a link or a special file": stat.S_IFMT(member.external_attr >> 16) not in (0, plain),
            "is compressed in another way than by deflate": member.compress_type
            not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
        }
        if problem := next((text for text, holds in problems.items() if holds), None):
            raise TracewakeError(f"its member {name!r:.200} {problem}")
        seen.add(name)


def _field_ids(extra: bytes) -> Iterator[int]:
    offset = 0
    while offset + 4 <= len(extra):
        kind, length = struct.unpack_from("<HH", extra, offset)
        yield kind
        offset += 4 + length


def _require_contiguous(archive: zipfile.ZipFile) -> None:
    """Refuse bytes between members, where a streaming unzipper could find a page that the index omits."""
    assert archive.fp
    gaps, end = [], 0
    for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
        gaps.append(member.header_offset - end)
        archive.fp.seek(max(member.header_offset, 0))
        _, *lengths = LOCAL_HEAD.unpack(archive.fp.read(LOCAL_HEAD.size))
        end = member.header_offset + LOCAL_HEAD.size + sum(lengths) + member.compress_size
    if not all(0 <= gap <= _MAX_DESCRIPTOR for gap in (*gaps, archive.start_dir - end)):
        raise TracewakeError("its members overlap, or have bytes between them that the index does not list")
