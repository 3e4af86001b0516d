"""What an output file or a request's body is expected to be."""

import difflib
import hashlib
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from tracewake.policy import _json
from tracewake.records._text import encode

_OTHER_KEYWORDS = """title description default examples deprecated readOnly writeOnly definitions id then
else minContains maxContains contentEncoding contentMediaType contentSchema exclusiveMinimum
exclusiveMaximum""".split()


class Schema:
    """A JSON Schema. It can refer to its own parts only, because reviewing fetches nothing."""

    def __init__(self, schema: Any) -> None:
        """Raises ValueError."""
        import jsonschema
        import referencing

        kind = jsonschema.Draft202012Validator
        try:
            if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
                kind = jsonschema.validators.validator_for(schema, kind)  # type: ignore[assignment]
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"at {error.json_path}, {error.message:.200}") from error
        _refuse_misspelt_keywords(schema, {*kind.VALIDATORS, *_OTHER_KEYWORDS})
        self._validator = kind(schema, registry=referencing.Registry())

    def objection(self, value: Any) -> str | None:
        from referencing.exceptions import Unresolvable

        try:
            error = next(self._validator.iter_errors(value), None)
        except Unresolvable as unresolvable:
            return f"the schema refers to {unresolvable.ref}, which is not inside it"
        except (RecursionError, ArithmeticError):
            return "the schema could not be applied to it"
        return None if error is None else f"{error.message:.200}"


def _refuse_misspelt_keywords(schema: Any, known: set[str]) -> None:
    """JSON Schema ignores a keyword that it does not know, and would then authorize too much."""
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict):
        return
    for keyword in schema:
        if keyword not in known and not keyword.startswith(("$", "x-")):
            nearest = difflib.get_close_matches(keyword, known, 1, 0)[0]
            raise ValueError(
                f'"{keyword}" is not a keyword; the nearest is "{nearest}" (start your own with x-)'
            )
    for part in DRAFT202012.subresources_of(schema):
        _refuse_misspelt_keywords(part, known)


@dataclass(frozen=True)
class Expectation:
    """Every part that is given must hold. With none, anything will do."""

    json: Any = UNSET
    schema: Schema | None = None
    text: str | None = None
    sha256: str | None = None

    @property
    def needs_content(self) -> bool:
        """False if a digest is enough to judge by."""
        return self.json is not UNSET or self.schema is not None

    def objection_to_digest(self, digest: str | None) -> str | None:
        if self.sha256 is not None and digest != self.sha256:
            return f"its SHA-256 is {digest}, not {self.sha256}"
        if self.text is not None and digest != hashlib.sha256(encode(self.text)).hexdigest():
            return f"its text is not {_json.brief(self.text)}"
        return None

    def objection_to_content(self, content: bytes) -> str | None:
        if not self.needs_content:
            return None
        try:
            value = _json.parse(content)
        except ValueError as error:
            return f"it is not JSON: {error}"
        if self.schema is not None and (objection := self.schema.objection(value)):
            return f"it does not fit the schema: {objection}"
        if self.json is not UNSET and not _json.same(value, self.json):
            return _json.difference(value, self.json)
        return None
