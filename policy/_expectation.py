"""What an output file or a request's body is expected to be."""

import hashlib
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from tracewake.policy import _json
from tracewake.records._text import encode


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
