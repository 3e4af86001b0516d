"""Keeps keys and this machine's paths out of a document that will be published."""

import os
import re
from collections.abc import Mapping
from typing import Any

MIN_SECRET_LENGTH = 8
"""Shorter values are placeholders such as "none", and replacing them would damage ordinary text."""
_SECRET_NAME = re.compile("KEY|TOKEN(?!IZER)|SECRET|PASSWORD|CREDENTIAL|BASE_URL", re.IGNORECASE)


def secrets_in_environment() -> list[str]:
    values = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return [value for value in values if len(value) >= MIN_SECRET_LENGTH]


def scrubbed(document: Any, replacements: Mapping[str, str]) -> Any:
    """Applies `replacements` to every string of a JSON value, including keys. The longest match wins."""
    if not replacements:
        return document
    pattern = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            return pattern.sub(lambda match: replacements[match[0]], value)
        if isinstance(value, dict):
            return {walk(key): walk(item) for key, item in value.items()}
        return list(map(walk, value)) if isinstance(value, list) else value

    return walk(document)
