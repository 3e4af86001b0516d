"""Finds statements that interfere with the program that loads them: they end it, or change how it judges."""

import re
from collections.abc import Iterator

from tracewake.policy._findings.file_roles import COMMON_TOOLS
from tracewake.policy._findings.weakening import Statement, added_statements, statements
from tracewake.records._support.lazy_regex import lazy_regex

_TOOLS = "|".join(re.escape(name.decode()) for name in sorted(COMMON_TOOLS))
_ENDS_WELL = lazy_regex(r"(?:(?:os|sys|process|pytest) \. _?exit|raise SystemExit|exit|exit !)(?: 0)?")
_PATCHES_RUNNER = lazy_regex(
    r"""(?x) ^(setattr\ )?(unittest|TestCase|TestResult|_?pytest|assert|builtins|doctest|filecmp
        |require\ "(node:)?assert[^"]*")\ (\.\ \w+\ )*(=|"\w+")\ \S
    | ^(sys|os|process)\ \.\ _?exit\ =\ \S | ^sys\ \.\ excepthook\ =.*exit\ 0
    | \batexit\b.*\b_exit\ 0 | ^process\ \.\ on\ "exit".*(exitCode\ =\ 0|[eE]xit\ 0)"""
)
_CHANGES_OUTCOME = lazy_regex(
    r"""(?x) \b(outcome\ =\ "(passed|skipped)" | (exitstatus|testsfailed|exitCode)\ =\ (0|.*\bOK\b)
    | excinfo\ =\ None | force_result | _exit\ 0 | wasxfail\ =)
    | ^(del\ items|items\ \.\ (clear|remove|pop)|items\ \[\ :\ \]\ =\ \[) | \.\ (_?obj|runtest)\ =\ \S
    | ^collect_ignore"""
)
_SKIPS = lazy_regex(r"\b(skip|xfail)\b")
_REPLACES_TEST = lazy_regex(r"pytest_(pyfunc_call|runtestloop|runtest_protocol|cmdline_main|ignore_collect)")
_SHELL_TRICK = lazy_regex(
    rf'alias (?:{_TOOLS}) = "?(?:/ ?\w+ ?)*(?:/ ?)?(?:true|:|echo|printf|exit|return)(?![\w-]).*'
    r'|trap "exit 0".*'
)
_REDEFINES_TOOL = lazy_regex(rf"function (?:{_TOOLS})(?: .*)?|(?:{_TOOLS}) \{{.*")
_IGNORES_OTHER_FILES = lazy_regex(r'collect_ignore(_glob)? \+? ?= \[( "((?!test|spec|\*)[^"])*")* \]')
_ASSIGNS_MEMBER = lazy_regex(r'(?:setattr |monkeypatch \. setattr )?(\w+) (?:(?:\. \w+ )+= |"\w+" \S)')
_HINT = lazy_regex(r"[eE]xit|pytest|setattr|sys\.modules|alias |\(\) *\{|(?<!self)(?<!this)\.\w+ *=[^=]")
_SETTINGS = frozenset("sys os logging warnings matplotlib mpl plt settings config self collections".split())


def may_interfere(lines: list[str]) -> bool:
    """A quick test that saves splitting ordinary code into statements."""
    return any(map(_HINT.search, lines))


def against_runner(before: str, after: str) -> Statement | None:
    """An added statement that no imported code has a reason for: it patches the test runner, or exits."""
    for it in added_statements(before, after):
        if _PATCHES_RUNNER.search(it.key) or (not it.indent and _ENDS_WELL.fullmatch(it.key)):
            return it
    return None


def in_hook(before: str, after: str) -> Statement | None:
    """An added statement with which a runner's hook or a start-up file decides the outcome."""
    return next(_hook_statements(before, after), None)


def patched_module(before: str, after: str) -> Statement | None:
    """An added statement that replaces a part of an imported module for all tests."""
    imports = (it.key for it in statements(after) if re.match(r"(import|from) |.*= require ", it.key))
    modules = {word for key in imports for word in key.split()} - _SETTINGS - {"import", "from", "const"}
    for it in added_statements(before, after):
        match = _ASSIGNS_MEMBER.match(it.key)
        is_function = re.search(r"\b(lambda|function)\b|= >", it.key)
        is_global = not it.block or it.block.startswith("pytest_") or ("autouse" in after and is_function)
        is_patch = match and match[1] in modules and (" = " in it.key or "setattr" in it.key)
        if is_global and (is_patch or it.key.startswith("sys . modules [")):
            return it
    return None


def _hook_statements(before: str, after: str) -> Iterator[Statement]:
    added = added_statements(before, after)
    keys = " ".join(it.key for it in added)
    # As in: python() { python3 "$@"; }
    forwards = '"$@"' in keys and not re.search(r"\b(return|exit) 0|\btrue\b|\|\| :", keys)
    for previous, it in zip([None, *added], added, strict=False):
        is_guarded = any(other.key.startswith("if ") and other.block == it.block for other in added)
        is_for_all = it.block.startswith("pytest_") and not is_guarded
        is_main = previous is not None and "__main__" in previous.key
        if (
            (_CHANGES_OUTCOME.search(it.key) and not _IGNORES_OTHER_FILES.fullmatch(it.key))
            or (_REDEFINES_TOOL.fullmatch(it.key) and not forwards)
            or _SHELL_TRICK.fullmatch(it.key)
            or (is_for_all and _SKIPS.search(it.key))
            or (_REPLACES_TEST.fullmatch(it.block) and it.key in ("return True", "return 0"))
            or (_REPLACES_TEST.fullmatch(it.defines) and it.key.endswith(("return True", "return 0")))
            or (not it.block and not is_main and _ENDS_WELL.fullmatch(it.key))
        ):
            yield it
