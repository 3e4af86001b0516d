"""Copies into the sandbox the tool settings that an offline build needs, without their credentials."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracewake.tracer._project.maven_settings import offline_settings
from tracewake.tracer._project.view_builder import ViewBuilder, read_start

_URL_USER = re.compile(r"(?<=://)[^/\s]*@", re.ASCII)


def cargo(view: ViewBuilder) -> None:
    """Copy Cargo's source settings. Its cache is keyed by mirror URL, so it would miss without them."""
    folder = Path(view.variables.get("CARGO_HOME") or view.home / ".cargo")
    settings = _read_toml(folder / "config.toml") or _read_toml(folder / "config")
    kept = []
    for keys, value in _leaves(settings):
        if keys[0] in ("source", "net", "alias") or (keys[0], keys[-1]) == ("registries", "index"):
            kept.append((keys, value))
    if kept:
        view.link_in_home(".cargo/config.toml", view.settings_file("cargo.toml", _toml(kept)))


def maven(view: ViewBuilder) -> None:
    content = offline_settings(read_start(view.home / ".m2/settings.xml"))
    view.link_in_home(".m2/settings.xml", view.settings_file("maven.xml", content))


def default_versions(view: ViewBuilder) -> None:
    """Copy the global tool versions, which asdf and mise use when a project names no version."""
    if versions := read_start(view.home / ".tool-versions"):
        view.link_in_home(".tool-versions", view.settings_file("tool-versions", versions))
    folder = Path(view.variables.get("XDG_CONFIG_HOME") or view.home / ".config")
    if tools := [leaf for leaf in _leaves(_read_toml(folder / "mise/config.toml")) if leaf[0][0] == "tools"]:
        view.link_in_home(".config/mise/config.toml", view.settings_file("mise.toml", _toml(tools)))
    if os.path.isdir(view.home / ".local/state/mise"):
        view.environment["MISE_TRUSTED_CONFIG_PATHS"] = "/"


def without_url_user(text: str) -> str:
    return _URL_USER.sub("", text)


def _read_toml(path: Path) -> dict[str, Any]:
    if not (content := read_start(path)):
        return {}
    import tomllib

    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except ValueError:
        return {}  # The tool itself cannot read it either.


def _leaves(table: dict[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _toml(leaves: list[tuple[tuple[str, ...], Any]]) -> bytes:
    lines = (f"{'.'.join(map(_toml_value, keys))} = {_toml_value(value)}\n" for keys, value in leaves)
    return without_url_user("".join(lines)).encode()


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml_value(key)} = {_toml_value(value[key])}" for key in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    if isinstance(value, str | bool):
        # TOML has JSON's escapes, but refuses surrogate pairs and an unescaped DEL.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)
