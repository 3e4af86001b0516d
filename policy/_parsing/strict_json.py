"""Strict JSON parsing: duplicate keys, NaN, huge exponents and deep nesting are rejected."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any

from tracewake.records._support.text import truncate

MAX_DEPTH = 64


def parse(source: bytes | str) -> Any:
    """Parse JSON, or raise ValueError. Fractions become Decimal: floats would merge distinct numbers."""
    try:
        value = json.loads(source, object_pairs_hook=_object, parse_constant=_constant, parse_float=_number)
        too_deep = is_deeper(value, MAX_DEPTH)
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    return value


def is_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(is_deeper(item, depth - 1) for item in items)


def same(left: Any, right: Any) -> bool:
    """Equality as JSON Schema defines it: 3 is 3.0, but 1 is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def difference(found: Any, wanted: Any, where: str = "") -> str:
    """Describe the first difference between two unequal values."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in wanted:
            place = f"{where}.{key}" if where else key
            if key not in found:
                return f"{place} is missing"
            if not same(found[key], wanted[key]):
                return difference(found[key], wanted[key], place)
        unexpected = next(key for key in found if key not in wanted)
        return f"{where + '.' if where else ''}{unexpected:.60} was not asked for"
    return f"{where or 'the value'} is {brief(found)}, not {brief(wanted)}"


def brief(value: Any) -> str:
    text = str(value) if isinstance(value, Decimal) else json.dumps(value, default=float, ensure_ascii=False)
    return truncate(text, 60)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {brief(key)} appears twice")
        fields[key] = value
    return fields


def _constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _number(text: str) -> int | Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = None
    if number is None or abs(number.adjusted()) > 400:
        raise ValueError(f"the number {text:.20} is out of range")
    return int(number) if number == number.to_integral_value() else number
