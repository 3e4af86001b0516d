"""Tells whether the system's `ps` was asked to print environments.

procps 4.0 opens /proc/PID/environ of every process, even for a bare `ps`, and then prints none of them.
Without this exception, every run that lists processes would be rejected.
"""

import os
from itertools import pairwise

from tracewake.records._support.lazy_regex import lazy_regex
from tracewake.tracer._kernel import procfs
from tracewake.tracer._state.tasks import Tracee

_PROGRAMS = (b"/usr/bin/ps", b"/bin/ps")
_TAKES_A_VALUE = lazy_regex(rb"-?[A-Za-z]*[CGOUkopqt]|-[A-Za-z]*[gsu]|--(?i:sort|format|user|group|tty)")
_OPTION_E = lazy_regex(rb"-?[^-COUkopqt]*e")
_UNIX_OPTIONS = lazy_regex(rb"--.*|-[AFHLMNTZacdefjlmwy]*([CGOUopqt].*|[gsu])?")
_OTHER_BEHAVIOR = lazy_regex(rb"(\A|\0)(PS_FORMAT|PS_PERSONALITY|CMD_ENV|I_WANT_A_BROKEN_PS|LD_PRELOAD)=")


def is_ps_without_environments(task: Tracee) -> bool:
    directory = b"/proc/%d/" % task.tid
    try:
        if os.readlink(directory + b"exe") not in _PROGRAMS:
            return False
        if _OTHER_BEHAVIOR.search(procfs.read(directory + b"environ")):
            return False
        return not prints_environments(procfs.read(directory + b"cmdline").split(b"\0")[:-1])
    except OSError:
        return False


def prints_environments(argv: list[bytes]) -> bool:
    """Whether ps prints environments: BSD's `e` does, and so does `-e` if ps falls back to BSD syntax."""
    options = [arg for before, arg in pairwise([b"", *argv[1:]]) if not _TAKES_A_VALUE.fullmatch(before)]
    dashed = [arg for arg in options if arg.startswith(b"-")]
    as_bsd = set(options) - set(dashed) if all(map(_UNIX_OPTIONS.fullmatch, dashed)) else options
    return any(map(_OPTION_E.match, as_bsd)) or any(b"env" in arg for arg in argv[1:])
