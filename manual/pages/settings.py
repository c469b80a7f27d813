from collections.abc import Iterator

from pydantic.fields import FieldInfo

from manual.markdown import code, section
from manual.source import described, details
from reconciler import settings
from reconciler.model.json import Json
from reconciler.model.tuning import Tuning
from reconciler.settings import PREFIX, Settings


def blocks() -> Iterator[str]:
    yield "# Settings"
    yield f"The scheduler is configured by environment variables. {details(settings)}"
    schemas, own = Settings.model_json_schema()["properties"], Settings.__annotations__
    for title, names in (
        ("The process", own),
        ("Scheduling", [name for name in Tuning.model_fields if name not in own]),
    ):
        yield f"## {title}"
        for name in names:
            facts = (_default(Settings.model_fields[name]), _allowed(schemas[name]))
            yield section(
                3, PREFIX + name.upper(), described(Settings, name), " ".join(filter(None, facts))
            )


def _default(field: FieldInfo) -> str:
    value = field.default
    if field.default_factory or value in (None, ""):
        return ""
    return f"Default: {code(str(value).lower() if isinstance(value, bool) else value)}."


def _allowed(schema: Json) -> str:
    rules = schema.get("anyOf", [schema])[0]
    if "enum" in rules:
        return f"One of {code(*rules['enum'])}."
    bounds = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most"}
    parts = [f"{words} {rules[key]:,}" for key, words in bounds.items() if key in rules]
    return f"{', and '.join(parts).capitalize()}." if parts else ""
