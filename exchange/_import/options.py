"""The options of `tracewake import`, which supply what a log may not show."""

import os
import posixpath
from dataclasses import dataclass

from tracewake.policy import Policy
from tracewake.records._format.model import DetailLevel


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    policy: Policy | None = None
    workspace: str | None = None
    cwd: str | None = None
    home: str | None = None
    detail: DetailLevel | None = None
    hash_only: bool = False

    def detail_for(self, policy: Policy) -> DetailLevel:
        default = DetailLevel.IO if DetailLevel.IO.includes(policy.needs_detail) else DetailLevel.ALL
        return self.detail or default


def folder(given: str) -> bytes:
    """Normalize a directory's path as the kernel would report it. The directory may be on another machine."""
    if os.name == "posix":
        given = os.path.realpath(given) if os.path.isdir(given) else os.path.abspath(given)
    return os.fsencode(posixpath.normpath("/" + given.replace(os.sep, "/").lstrip("/")))
