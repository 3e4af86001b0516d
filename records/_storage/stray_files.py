"""What copying, zipping or committing does to evidence: stray files, a top folder, other line ends."""

import hashlib
import re
from collections.abc import Collection, Iterable

from tracewake.records._support.text import printable

LINE_ENDS_CHANGED = (
    "its line ends were converted, as git's autocrlf does; put `* -text` in a .gitattributes above it and "
    "commit and check out the original again, or send it in one file from `tracewake export`"
)
_STRAY = re.compile(
    r"""(?ix) (\A|/) ( \.DS_Store | \._[^/]* | __MACOSX | (eh)?Thumbs\.db | desktop\.ini | \.directory
    | [^/]+(:|%3A)Zone\.Identifier | \.git(attributes|ignore|keep)? ) (/|\Z)"""
)
_MAX_NAMED = 10


def is_stray(name: str) -> bool:
    """Whether a file manager, an archiver or git added this file, or a folder above it."""
    return _STRAY.search(name) is not None


def stray_warnings(names: Iterable[str]) -> list[str]:
    """One line that names them, if there are any. A stray folder stands for all that it holds."""
    found = sorted({name[: stray.end()] for name in names if (stray := _STRAY.search(name))})
    more = f" and {len(found) - _MAX_NAMED:,} more" if found[_MAX_NAMED:] else ""
    listed = ", ".join(printable(name[:200]) for name in found[:_MAX_NAMED])
    return [f"added by a file manager, an archiver or git, and not used: {listed}{more}"] if found else []


def top_folder(names: Collection[str]) -> str:
    """The one folder, with its slash, that holds all of an archive but its stray files. Else nothing."""
    tops = {"".join(name.partition("/")[:2]) for name in names if not is_stray(name)}
    top = tops.pop() if len(tops) == 1 else ""
    return top if top.endswith("/") and top not in ("/", "../") else ""


def line_end_cause(content: bytes, digest: str) -> str:
    """A clause for a message about a wrong digest, if the other kind of line end gives the right one."""
    unix = content.replace(b"\r\n", b"\n")
    forms = {unix, unix.replace(b"\n", b"\r\n")} - {content}
    return f": {LINE_ENDS_CHANGED}" * any(hashlib.sha256(it).hexdigest() == digest for it in forms)
