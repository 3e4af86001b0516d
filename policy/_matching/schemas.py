"""What an output file or a request's body is expected to be."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from tracewake.policy._matching.schema_timeout import SchemaTimeBudget, SchemaTimeoutError, compiled
from tracewake.policy._parsing import strict_json
from tracewake.records._support.text import encode

_OTHER_KEYWORDS = """title description default examples deprecated readOnly writeOnly definitions id then
else minContains maxContains contentEncoding contentMediaType contentSchema exclusiveMinimum
exclusiveMaximum""".split()
_BAD_REFERENCE_ERRORS = (RecursionError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What jsonschema raises when a `$ref` leads to itself, or to a part that was never checked as a schema."""


class JsonSchema:
    """A validated JSON Schema. A `$ref` must point inside it, because a review fetches nothing."""

    def __init__(self, schema: Any, time_budget: SchemaTimeBudget | None = None) -> None:
        """Raises ValueError."""
        import jsonschema
        import referencing
        import regex  # noqa: F401  (The observer can import nothing once it is in the sandbox.)

        kind = jsonschema.Draft202012Validator
        try:
            with (time_budget or SchemaTimeBudget()).timed():
                if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
                    kind = jsonschema.validators.validator_for(schema, kind)  # type: ignore[assignment]
                kind.check_schema(schema)
                self._parts = list(_parts(schema, kind))
                for part in self._parts:
                    _refuse_misspelt_keywords(part, {*kind.VALIDATORS, *_OTHER_KEYWORDS})
                    for expression in filter(None, (part.get("pattern"), *part.get("patternProperties", ()))):
                        compiled(expression)
                self._validator = kind(schema, registry=referencing.Registry())
        except jsonschema.SchemaError as error:
            raise ValueError(f"at {error.json_path}, {error.message:.200}") from error
        except (SchemaTimeoutError, *_BAD_REFERENCE_ERRORS) as error:
            raise ValueError(f"{error!s:.200}") from error

    def objection(self, value: Any, time_budget: SchemaTimeBudget | None = None, size: int = 0) -> str | None:
        """Return why `value` (`size` bytes as text) fails the schema, or None. Raises SchemaTimeoutError."""
        from jsonschema.exceptions import UnknownType
        from referencing.exceptions import Unresolvable

        try:
            with (time_budget or SchemaTimeBudget()).timed(size):
                error = next(self._validator.iter_errors(value), None)
        except Unresolvable as unresolvable:
            return f"the schema refers to {unresolvable.ref}, which is not inside it"
        except (UnknownType, *_BAD_REFERENCE_ERRORS):
            return "the schema could not be applied to it"
        return None if error is None else f"{error.message:.200}"

    def dangling_reference(self) -> str | None:
        """Return a `$ref` that does not resolve, if any. A schema that uses `$id` is not checked."""
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        if any("$id" in part or "id" in part for part in self._parts):
            return None
        for reference in (str(part["$ref"]) for part in self._parts if "$ref" in part):
            try:
                if "//json-schema.org/" not in reference:
                    root = DRAFT202012.create_resource(self._parts[0])
                    Registry().resolver_with_root(root).lookup(reference)
            except (Unresolvable, *_BAD_REFERENCE_ERRORS):
                return reference
        return None


def _parts(schema: Any, kind: Any) -> Iterator[dict[str, Any]]:
    from referencing.jsonschema import specification_with

    if isinstance(schema, dict):
        yield schema
        for part in specification_with(kind.ID_OF(kind.META_SCHEMA)).subresources_of(schema):
            yield from _parts(part, kind)


def _refuse_misspelt_keywords(schema: dict[str, Any], known: set[str]) -> None:
    """Reject unknown keywords. JSON Schema ignores them, so a typo would make the schema accept too much."""
    for keyword in schema:
        if keyword not in known and not keyword.startswith(("$", "x-")):
            import difflib

            nearest = difflib.get_close_matches(keyword[:60], known, 1, 0)[0]
            advice = f'the nearest is "{nearest}" (start your own with x-)'
            raise ValueError(f'"{keyword:.60}" is not a keyword; {advice}')


@dataclass(frozen=True)
class ExpectedContent:
    """The checks on a file or request body. All that are set must pass; with none set, anything passes."""

    json: Any = UNSET
    schema: JsonSchema | None = None
    text: str | None = None
    sha256: str | None = None

    @property
    def needs_content(self) -> bool:
        """Whether the checks need the content itself, and not only its SHA-256."""
        return self.json is not UNSET or self.schema is not None

    def objection_to_digest(self, digest: str | None) -> str | None:
        if self.sha256 is not None and digest != self.sha256:
            return f"its SHA-256 is {digest}, not {self.sha256}"
        if self.text is not None and digest != hashlib.sha256(encode(self.text)).hexdigest():
            return f"its text is not {strict_json.brief(self.text)}"
        return None

    def objection_to_content(self, content: bytes, time_budget: SchemaTimeBudget | None = None) -> str | None:
        """Return why the content fails the JSON checks, or None. Raises SchemaTimeoutError."""
        if not self.needs_content:
            return None
        try:
            value = strict_json.parse(content)
        except ValueError as error:
            return f"it is not JSON: {error}"
        if self.schema is not None and (objection := self.schema.objection(value, time_budget, len(content))):
            return f"it does not fit the schema: {objection}"
        if self.json is not UNSET and not strict_json.same(value, self.json):
            return strict_json.difference(value, self.json)
        return None
