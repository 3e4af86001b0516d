"""Recognises what copying, zipping or committing does to a record: added files, a top directory, CRLF."""

import hashlib
from collections.abc import Collection, Iterable

from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.records._support.text import printable

LINE_ENDS_CHANGED = (
    "its line ends were converted, as git's autocrlf does; put `* -text` in a .gitattributes above it and "
    "commit and check out the original again, or send it in one file from `tracewake export`"
)
_STRAY = lazy_regex(
    r"""(?ix) (\A|/) ( \.DS_Store | \._[^/]* | __MACOSX | (eh)?Thumbs\.db | desktop\.ini | \.directory
    | [^/]+(:|%3A)Zone\.Identifier | \.git(attributes|ignore|keep)? ) (/|\Z)"""
)
_MAX_NAMED = 10


def is_stray(name: str) -> bool:
    """Whether a file manager, an archiver or git added this file, or a folder above it."""
    return _STRAY.search(name) is not None


def stray_warnings(names: Iterable[str]) -> list[str]:
    """Return one warning that lists the stray files, or none. A stray directory is listed only once."""
    found = sorted({name[: stray.end()] for name in names if (stray := _STRAY.search(name))})
    more = f" and {len(found) - _MAX_NAMED:,} more" if found[_MAX_NAMED:] else ""
    listed = ", ".join(printable(name[:200]) for name in found[:_MAX_NAMED])
    return [f"added by a file manager, an archiver or git, and not used: {listed}{more}"] if found else []


def top_folder(names: Collection[str]) -> str:
    """Return "DIR/" if one directory holds all of an archive except its stray files, or else ""."""
    tops = {"".join(name.partition("/")[:2]) for name in names if not is_stray(name)}
    top = tops.pop() if len(tops) == 1 else ""
    return top if top.endswith("/") and top not in ("/", "../") else ""


def line_end_cause(content: bytes, digest: str) -> str:
    """Return a suffix for an error message if converting the line ends gives `digest`, or else ""."""
    unix = content.replace(b"\r\n", b"\n")
    forms = {unix, unix.replace(b"\n", b"\r\n")} - {content}
    return f": {LINE_ENDS_CHANGED}" * any(hashlib.sha256(it).hexdigest() == digest for it in forms)
