"""The fields of pydantic models and msgspec structs, as JSON has them."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel

from manual.markdown import code, table
from manual.source import described, required, string_under

_SCALARS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    datetime: "string",
    NoneType: "null",
    Any: "any",
}


class Field(NamedTuple):
    key: str
    attribute: str
    annotation: Any


def fields_of(model: type[Any]) -> list[Field]:
    if issubclass(model, BaseModel):
        return [
            Field(f.alias or name, name, f.annotation) for name, f in model.model_fields.items()
        ]
    return [Field(each.encode_name, each.name, each.type) for each in msgspec.structs.fields(model)]


def models_in(annotations: Iterable[Any]) -> list[type]:
    """Return the models that these types are made of, each once, and before its own parts."""
    found: dict[type, None] = {}

    def visit(annotation: Any) -> None:
        if not _is_model(annotation):
            for part in get_args(annotation):
                visit(part)
        elif annotation not in found:
            found[annotation] = None
            for field in fields_of(annotation):
                visit(field.annotation)

    for each in annotations:
        visit(each)
    return list(found)


def type_name(annotation: Any) -> str:
    """Return the JSON type in words. A model links to its heading on the same page."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if _is_model(annotation):
        return f"[{annotation.__name__}](#{annotation.__name__.lower()})"
    if origin is Annotated:
        return type_name(parts[0])
    if origin is Literal:
        return code(*parts)
    if origin in (Union, UnionType):
        return " or ".join(type_name(each) for each in parts if each is not msgspec.UnsetType)
    if origin is tuple and parts[-1] is not ...:
        return f"({', '.join(map(type_name, parts))})"
    if origin in (list, tuple):
        return f"list of {type_name(parts[0])}"
    if origin is not None and issubclass(origin, Mapping):
        return f"map to {type_name(parts[1])}"
    return _SCALARS[annotation]


def model_sections(models: list[type], level: int, *, every_field: bool) -> Iterator[str]:
    """Yield a section for each model. With `every_field`, each field needs a description."""
    for model in models:
        yield f"{'#' * level} {model.__name__}"
        yield required(inspect.cleandoc(model.__doc__ or ""), model.__name__, "add a docstring")
        fields = fields_of(model)
        if (base := model.__mro__[1]) in models:
            yield f"It has the fields of {type_name(base)}, and these."
            fields = [field for field in fields if field not in fields_of(base)]
        if issubclass(model, msgspec.Struct) and model.__struct_config__.array_like:
            yield "It is an array of these fields, in this order."
        describe = described if every_field else string_under
        rows = (
            (code(key), type_name(annotation), describe(model, attribute) or "")
            for key, attribute, annotation in fields
        )
        yield table(("Field", "Type", "Description"), rows)


def _is_model(annotation: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, BaseModel | msgspec.Struct)
