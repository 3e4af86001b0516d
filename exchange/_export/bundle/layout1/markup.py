"""Builds HTML. Every string is escaped, unless it is an `Html` such as `tag` returns."""

import base64
import hashlib
from collections.abc import Iterable
from functools import cache
from html import escape
from pathlib import Path

from tracewake.exchange._export.text import visible


class Html(str):
    __slots__ = ()


Content = str | None | Iterable["Content"]
_VOID = frozenset({"input", "meta"})
_LINES = frozenset("meta header section details tr li dd fieldset p h1 h2 h3 footer".split())


def tag(name: str, /, *children: Content, **attributes: str | int | bool | None) -> Html:
    """Build an element. `name` may end with classes, as in `td.number`. In attribute names `_` means `-`."""
    name, *classes = name.split(".")
    pairs = {"class": " ".join(filter(None, classes)) or None} | attributes
    given = {key: value for key, value in pairs.items() if value is not None and value is not False}
    start = name
    for key, value in given.items():
        start += f" {key.replace('_', '-')}" + ("" if value is True else f'="{_text(str(value))}"')
    rest = "" if name in _VOID else f"{_join(children)}</{name}>"
    return Html(f"<{start}>{rest}" + "\n" * (name in _LINES))


def document(title: str, *body: Content, rules: str = "") -> str:
    """Build a whole page, whose Content-Security-Policy allows its own style sheet and nothing else."""
    style = _style() + rules
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    csp = Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n')
    viewport = tag("meta", name="viewport", content="width=device-width, initial-scale=1")
    meta = (tag("meta", charset="utf-8"), csp, viewport)
    head = tag("head", meta, tag("title", f"{title} · Tracewake"), tag("style", Html(style)))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _join(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else _text(content)
    return "".join(map(_join, content or ()))


def _text(text: str) -> str:
    return escape(visible(text, "\n\t"))


@cache
def _style() -> str:
    return Path(__file__).with_name("style.css").read_text(encoding="utf-8")
