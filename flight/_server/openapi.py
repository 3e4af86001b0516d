"""The OpenAPI description, made from the table of routes and the types that they really use."""

import inspect
import re
from typing import Any

import msgspec

from tracewake.flight._server.messages import Problem
from tracewake.flight._server.routes import ROUTES, Route
from tracewake.records._version import __version__

_REFUSALS = {
    "400": "The request is malformed, and nothing was recorded.",
    "401": "The API key is missing or unknown.",
    "403": "The key has another role, or the action was denied.",
    "413": "The request is past a size limit.",
    "429": "The key is past its rate limit. Retry-After gives the seconds to wait.",
    "default": "Any other refusal.",
}


def description() -> dict[str, Any]:
    kinds = list({kind: None for route in ROUTES for kind in (route.takes, route.gives, Problem)})
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    for schema in components.values():
        # An entry's kind is stored, and a client need not send it.
        schema["required"] = [name for name in schema.get("required", ()) if name != "kind"]
    contents = {kind: {"application/json": {"schema": it}} for kind, it in zip(kinds, schemas, strict=True)}
    contents[bytes] = {"application/zip": {}}
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, contents)
    info = {"title": "Tracewake flight recorder", "version": __version__}
    shared = {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": shared}


def _operation(route: Route, contents: dict[Any, Any]) -> dict[str, Any]:
    responses = {str(route.status): {"description": "Done.", "content": contents[route.gives]}}
    for status, text in _REFUSALS.items() if route.roles else ():
        responses[status] = {"description": text, "content": contents[Problem]}
    parameters: list[dict[str, Any]] = []
    for name in re.findall(r"\{(\w+)\}", route.path):
        schema = {"type": "integer" if name == "number" else "string"}
        parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    parameters += ({"name": name, "in": "query", "schema": {"type": "string"}} for name in route.query)
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "description": inspect.getdoc(route.handler),
        "security": [{"key": [role.value]} for role in route.roles],
        "parameters": parameters,
        "responses": responses,
    }
    if route.takes is not None:
        operation["requestBody"] = {"required": True, "content": contents[route.takes]}
    return operation
