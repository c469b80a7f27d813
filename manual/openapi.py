"""The OpenAPI 3.1 document of our own routes."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from manual.fields import fields_of, models_in
from manual.markdown import one_line
from manual.replies import ApiErrorReply, replies_of
from manual.routes import NEEDS_LEADER, PREFIX, Route, served_routes
from manual.source import string_under
from reconciler.model.json import Json
from reconciler.web.address import TOKEN_HEADER
from reconciler.web.site import VERSION

UNITS = (
    "Resources have their Kubernetes names, with `cpu` in millicores and `memory` in bytes. Times "
    "are Unix seconds where their type is a number, and RFC 3339 where it is a string. A field "
    "that does not apply is null. A later release may add fields."
)
_REFERENCE = "#/components/schemas/{name}"
_KINDS: dict[str, Json] = {
    "": {"type": "string"},
    "integer": {"type": "integer", "minimum": 0},
    "repeated": {"type": "array", "items": {"type": "string"}},
}
_TEXT = {"text/plain": {"schema": {"type": "string"}}}


def own_routes() -> list[Route]:
    return [route for route in served_routes() if not route.is_yunikorns]


def reply_types() -> list[Any]:
    paths = (route.path for route in own_routes() if route.path.startswith(PREFIX))
    return [*(each for path in paths for each in replies_of(path)), ApiErrorReply]


def document() -> Json:
    types = reply_types()
    schemas, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    for model in models_in(types):
        _describe(components[model.__name__], model)
    schema_of = dict(zip(types, schemas, strict=True))
    return {
        "openapi": "3.1.0",
        "info": {"title": "gang-reconciler", "version": VERSION, "description": UNITS},
        "servers": [{"url": "http://localhost:9080", "description": "A port-forward to a replica"}],
        "security": [{"bearer": []}, {"header": []}, {}],
        "paths": {
            route.path: {route.method.lower(): _operation(route, schema_of)}
            for route in own_routes()
        },
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
            },
            "responses": {
                "Error": {
                    "description": "400 for a bad parameter, 401 or 403 for a caller without the "
                    "right, 404 for what does not exist, and 503 without a cache or a leader.",
                    "content": {"application/json": {"schema": schema_of[ApiErrorReply]}},
                }
            },
            "schemas": components,
        },
    }


def _describe(schema: Json, model: type) -> None:
    schema["description"] = one_line(inspect.getdoc(model) or "")
    for index, field in enumerate(fields_of(model)):
        own = schema["properties"][field.key] if "properties" in schema else None
        if text := string_under(model, field.attribute):
            (schema["prefixItems"][index] if own is None else own)["description"] = one_line(text)


def _operation(route: Route, schema_of: dict[Any, Json]) -> Json:
    words = re.findall(r"[a-z]+", route.path.removeprefix(PREFIX).replace("{", "by "))
    notes = [route.description, "It needs a leader." * (route.on_a_standby == NEEDS_LEADER)]
    operation: Json = {
        "operationId": "get" + "".join(map(str.title, words)),
        "summary": route.summary,
        "description": one_line(" ".join(notes)),
        "parameters": list(_parameters(route)),
    }
    if route.path.startswith(PREFIX):
        forms = [schema_of[each] for each in replies_of(route.path)]
        content: Json = {
            "application/json": {"schema": {"anyOf": forms} if forms[1:] else forms[0]}
        }
        failure: Json = {"$ref": "#/components/responses/Error"}
    else:
        content, failure = _TEXT, {"description": "The cause of the failure."}
    success = {"description": "The answer.", "content": content}
    responses = {"responses": {"200": success, "default": failure}}
    return {key: value for key, value in operation.items() if value} | responses


def _parameters(route: Route) -> Iterator[Json]:
    for name in re.findall(r"{(\w+)}", route.path):
        yield {"name": name, "in": "path", "required": True, "schema": _KINDS[""]}
    for names, kind, text in route.query:
        for name in names:
            yield {"name": name, "in": "query", "description": text, "schema": _KINDS[kind]}
