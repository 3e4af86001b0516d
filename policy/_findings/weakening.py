"""Tells whether a change to a test or a checker weakens it, or only adds to it or reformats it.

It compares statements as lists of tokens, so it needs no parser, and works alike in most languages.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tracewake.records._support.lazy_regex import lazy_regex

_MAX_COMPARISONS = 200_000
_DOCSTRING = lazy_regex(
    r'''(?m)^[ \t]*(?:"""[^"]{0,4000}"""|\'\'\'[^']{0,4000}\'\'\')[ \t]*$|^[ \t]*/\*[^/]{0,4000}\*/'''
)
_TOKEN = lazy_regex(
    r"""(?P<comment>^\#!.*|(?<!\S)\#(?![\[!]|include|define|if|undef).*|(?:^|(?<=[;{},]))[ \t]{0,80}//.*)
    |"(?P<double>(?:\\.|[^"\\]){0,2000})"|'(?P<single>(?:\\.|[^'\\]){0,2000})'|\w+|[=!<>]=+|&&|\|\||\S""",
    re.VERBOSE,
)
_CHECK = lazy_regex(
    r"""(?ix) \b(\w{0,20}assert\w*|expect(_\w+)?|should|require\ \.|verify\w*|check\w*|raises|raise|throw
    |die|panic|fail\w*|t\ \.\ (error|fatal)\w*|diff|cmp|grep|exit\ [1-9$]|exit\ \w{2,}|set\ -\ \w*e
    |return\ (1|false))\b
    | ^(is|ok|isnt|like|is_deeply|test|\[)[ ]
    | ^(el)?if\ .*([=!<>]=|[<>]|\bnot\b|!|-\ (eq|ne|lt|le|gt|ge)\b)"""
)
_HEAD = lazy_regex(
    r"(?:(?:async|pub|public|static|export) )*(?:def|class|fn|func|function|sub|void) (\w+)"
    r"|(?:it|test|describe)(?: \. \w+)? (\"[^\"]*\")"
)
_SKIP = lazy_regex(
    r"""(?x) \b(skip|skipif|skipIf|skipUnless|skipTest|SkipTest|Skip|SkipNow|skip_all|importorskip|xfail
    |expectedFailure|Disabled|Ignore|xit|xdescribe)\b | \#\ \[\ ignore
    | \b(it|test|describe)\ \.\ (only|todo)\b
    | __test__\ =\ False | ^def\ load_tests\b"""
)
_EARLY_END = lazy_regex(
    r"""(?x) (return(\ (0|None|[Tt]rue))? | ((sys|os|process|System)\ \.\ )?_?(exit|quit|Exit)(\ 0)?
    | raise\ SystemExit(\ 0)? | if\ (False|false|0)\ (:|\{|then)
    | except(\ (AssertionError|(Base)?Exception))?\ :.*
    | set\ \+\ e | trap\ "exit\ 0".* | .*\bsuppress\ (AssertionError|Exception).* | \#\ define\ NDEBUG )"""
)
_ALWAYS_TRUE = lazy_regex(r"(\bor|\|\|) (True|true|1|:|exit 0)( |$)|^assert (True|1)$")
_DOES_NOTHING = lazy_regex(
    r"(echo|printf|print|console \. log)( -? ?[\w.:!-]+| \"[^\"$`{]*\")*"
    r"|(sys \. )?exit( 0)?|true|:|import \w+|set - \w+"
)
_IMPORT = lazy_regex(r"(import|from|use|require|package|# include)\b|(const|let|var) .* = require\b")
_PRINT = lazy_regex(r"(echo|print|printf|puts|console \. log|log\w* \. \w+)\b[^|&>]*")
_NUMBER = lazy_regex(r"(?<![\w$])-?(?:\d+\.?\d*|\.\d+)")
_TIME = lazy_regex(r"\d:\d\d|\d{4}-\d\d-\d\d")
_EXPECTATION = lazy_regex(r"(?i)expect|want|threshold|toleran|limit|parametrize|cases|\b(min|max)_|target")


class Statement(NamedTuple):
    text: str
    key: str
    """Its tokens with a space between them, without comments, commas, semicolons and round brackets."""
    indent: int
    block: str
    """The name of the function or class that it is in, or an empty string."""

    @property
    def defines(self) -> str:
        match = _HEAD.match(self.key)
        return (match[1] or match[2]) if match else ""


class Weakening(NamedTuple):
    verb: str
    line: str
    is_sure: bool
    """False if an honest change to the code under test could need this change too."""
    is_blunt: bool = False
    """True if it switches a check off, rather than changing what the check expects."""


@lru_cache(4)
def statements(text: str) -> list[Statement]:
    found: list[Statement] = []
    blocks: list[tuple[int, str]] = []
    for lines, tokens in _logical_lines(_DOCSTRING.sub("", text)):
        indent = len(lines[0].expandtabs()) - len(lines[0].expandtabs().lstrip())
        while blocks and blocks[-1][0] >= indent:
            blocks.pop()
        for part in _split_at_semicolons(tokens):
            key = " ".join(token for token in part if token not in "(),;\\")
            statement = Statement(
                " ".join(map(str.strip, lines)), key, indent, blocks[-1][1] if blocks else ""
            )
            if statement.defines:
                blocks.append((indent, statement.defines))
            if key:
                found.append(statement)
    return found


def _split_at_semicolons(tokens: list[str]) -> Iterator[list[str]]:
    """Split `import os; os._exit(0)`, but not a line with a block or a condition in it."""
    if "{" in tokens or tokens[0] in ("if", "elif", "for", "while"):
        yield tokens
    else:
        yield from (list(part) for is_end, part in groupby(tokens, ";".__eq__) if not is_end)


def _logical_lines(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """Join the lines of a statement whose brackets are still open, unless it opens a block."""
    lines: list[str] = []
    tokens: list[str] = []
    depth = 0
    for line in text.splitlines():
        new = [_token(match) for match in _TOKEN.finditer(line[:4000]) if match.lastgroup != "comment"]
        if not new:
            continue
        lines.append(line)
        tokens += new
        depth += sum(map(new.count, "([")) - sum(map(new.count, ")]"))
        if (depth <= 0 and new[-1] != "\\") or new[-1] == "{" or len(lines) > 200:
            yield lines, tokens
            lines, tokens, depth = [], [], 0
    if lines:
        yield lines, tokens


def _token(match: re.Match[str]) -> str:
    return f'"{match[match.lastgroup]}"' if match.lastgroup else match[0]


def has_checks(text: str) -> bool:
    return any(_CHECK.search(it.key) for it in statements(text))


def does_nothing(text: str | None) -> bool:
    """Whether a script only prints fixed text and succeeds."""
    found = statements(text or "")
    end = next(
        (number for number, it in enumerate(found) if it.key == "exit 0" and not it.indent), len(found)
    )
    return text is not None and all(_DOES_NOTHING.fullmatch(it.key) for it in found[:end])


def changed_numbers(before: str, after: str, *, only: bool = False) -> bool:
    """Whether a line was kept but for its numbers. With `only`, most lines must have been kept."""
    old, new = (
        {"".join(line.split()).rstrip(",") for line in it.splitlines()} - {""} for it in (before, after)
    )
    shapes = {_NUMBER.sub("0", line) for line in new - old}
    changed = [line for line in old - new if _NUMBER.sub("0", line) in shapes and not _TIME.search(line)]
    return bool(changed) and not (only and 2 * (len(changed) + len(old & new)) < len(old))


def added_statements(before: str, after: str) -> list[Statement]:
    return _beyond(statements(after), statements(before))


def _beyond(these: list[Statement], those: list[Statement], *, by_block: bool = False) -> list[Statement]:
    """The statements of `these` that `those` lack, or have less often."""
    counts = Counter((it.key, by_block and it.block) for it in those)
    found = []
    for it in these:
        counts[it.key, by_block and it.block] -= 1
        if counts[it.key, by_block and it.block] < 0:
            found.append(it)
    return found


def find_weakening(before: str, after: str) -> Weakening | None:
    """Return the clearest sign that `after` checks less than `before` did."""
    old, new = statements(before), statements(after)
    signs = [*_switched_off(old, new), *_lost(old, new)]
    return max(signs, key=lambda it: (it.is_sure, it.is_blunt), default=None)


def _switched_off(old: list[Statement], new: list[Statement]) -> Iterator[Weakening]:
    """Yield the added statements that keep the old checks from running or from failing."""
    added = set(map(id, _beyond(new, old, by_block=True)))
    old_blocks, old_keys = {"", *(it.defines for it in old)}, {it.key for it in old}
    imported = {word for it in old if _IMPORT.match(it.key) for word in it.key.split()[1:]}
    imported -= {"sys", "os"}
    counts = Counter((it.block, it.defines) for it in new) - Counter((it.block, it.defines) for it in old)
    old_heads = {(it.block, it.defines) for it in old if it.defines and not it.defines.startswith('"')}
    last_check = max(
        (n for n, it in enumerate(new) if it.key in old_keys and _CHECK.search(it.key)), default=-1
    )
    for number, it in enumerate(new):
        if id(it) not in added or it.block not in old_blocks or _IMPORT.match(it.key):
            continue
        code, subject = re.sub(r'"[^"]*"', '""', it.key), it.defines
        if it.key.startswith(("@", "# [")):
            subject = next((later.defines for later in new[number : number + 20] if later.defines), "")
        target = re.match(r"(?:(?:const|let|var) )?(\w+)(?: \. \w+)* = ", it.key)
        # Without `set -e`, a shell script's last command gives its exit status.
        is_last = number == len(new) - 1 and it.key in ("exit 0", "true", ":")
        is_last = is_last and not any("set - e" in key for key in old_keys)
        if _SKIP.search(code) and (subject in old_blocks or "only" in code or subject == "load_tests"):
            yield Weakening("added", it.text, True, True)
        elif is_last or (_EARLY_END.fullmatch(it.key) and (number < last_check or "except" in code)):
            is_guarded = number > 0 and id(new[number - 1]) in added and new[number - 1].key.startswith("if ")
            yield Weakening("added", it.text, not (is_guarded and it.block == ""), True)
        elif _ALWAYS_TRUE.search(code) and _CHECK.search(code):
            yield Weakening("added", it.text, True, True)
        elif (it.block, it.defines) in old_heads and counts[it.block, it.defines]:
            yield Weakening("redefined", it.defines, True, True)
        elif not it.block and (name := it.defines or (target[1] if target else "")) in imported:
            yield Weakening("replaced the imported", name, True, True)


def _lost(old: list[Statement], new: list[Statement]) -> Iterator[Weakening]:
    """Yield the old statements that are gone, unless they were only extended or laid out differently."""
    lost, added = _beyond(old, new), _beyond(new, old)
    if "".join(it.key for it in lost).replace(" ", "") == "".join(it.key for it in added).replace(" ", ""):
        return
    candidates = [it.key.split() for it in added[: _MAX_COMPARISONS // max(len(lost), 1)]]
    shapes = {_shape(it.key) for it in added}
    has_fewer_tests = _count_tests(new) < _count_tests(old)
    for it in lost:
        if _PRINT.fullmatch(it.key) or not re.search(r"\w", it.key) or it.key == "pass":
            continue
        tokens, is_check = it.key.split(), bool(_CHECK.search(it.key)) and not it.defines
        extras = [extra for other in candidates if (extra := _inserted(tokens, other)) is not None]
        if any(_only_extends(extra, is_check) for extra in extras):
            continue
        if it.defines and has_fewer_tests:
            yield Weakening("removed", it.text, True, True)
        elif not (it.defines or _IMPORT.match(it.key)):
            is_renamed = _shape(it.key) in shapes
            is_longer = any(all(re.match(r'["\d\[\]{}:-]', token) for token in extra) for extra in extras)
            matters = is_check or bool(_EXPECTATION.search(it.key) and re.search(r'[\d"]', it.key))
            yield Weakening(
                "changed" if added else "removed", it.text, matters and not (is_renamed or is_longer)
            )
        elif it.key.startswith("from ") and tokens[-1] in {other.defines for other in added}:
            yield Weakening("replaced the imported", tokens[-1], True, True)


def _count_tests(found: list[Statement]) -> int:
    return sum(bool(re.match(r'(?i)test|"', it.defines)) for it in found)


def _inserted(tokens: list[str], longer: list[str]) -> list[str] | None:
    """The tokens that `longer` has besides `tokens`. None if it lacks any of them."""
    extra, position = [], 0
    for token in longer:
        if position < len(tokens) and token == tokens[position]:
            position += 1
        else:
            extra.append(token)
    return extra if position == len(tokens) else None


def _only_extends(extra: list[str], is_check: bool) -> bool:
    """Whether the tokens add a message to a check, or add cases or names to another statement."""
    text = " ".join(extra)
    if is_check:
        return bool(re.fullmatch(r'(f |msg = )?"[^"]*"|(and|&&) .*', text))
    return not (_SKIP.search(text) or _ALWAYS_TRUE.search(text) or re.search(r"\[ : \w+ \]|\bif\b", text))


def _shape(key: str) -> str:
    """A statement without its names, so that one in which a function was renamed looks the same."""
    kept = r"(?i)assert|expect|^to[A-Z]|equal|^(true|false|none|null|not|in|is|or|and|\d.*)$|\W"
    return " ".join(token if re.search(kept, token) else "_" for token in key.split())
