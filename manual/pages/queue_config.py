from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from manual.markdown import code, section, table
from manual.source import described, details, entries, entry, path_of
from reconciler.model.config import calendar, properties, schema, service
from reconciler.model.config.tree import Properties

_SCALARS = {"text": "string", "flag": "boolean", "count": "integer", "number": "number"}


def blocks() -> Iterator[str]:
    yield "# Queue config"
    yield (
        "The key `queues.yaml` of the ConfigMap `yunikorn-configs` has the [queues]"
        "(../concepts/queues.md), in YuniKorn's format. [`reconciler validate`]"
        "(commands.md#validate) checks it, and it has [limits](limits.md#the-config)."
    )
    yield details(schema)
    yield "## The queue file"
    yield from _sections([name for name in schema._SECTIONS if name not in schema._OF_CALENDAR])
    yield "## Queue properties"
    yield details(properties)
    yield from _properties()
    yield "## The calendar file"
    yield from _sections(list(schema._OF_CALENDAR))
    yield "## ConfigMap keys"
    yield details(service)
    found = entries(path_of(service), "_KEYS", vars(service))
    texts = {key: entry(found, key) for key in service._KEYS}
    texts[service.POLICY_GROUP] = described(service, "POLICY_GROUP")
    texts[calendar.KEY] = described(calendar, "KEY")
    yield from (section(3, key, text) for key, text in sorted(texts.items()))
    yield "## Keys with no effect"
    yield f"These ConfigMap keys of YuniKorn get one warning: {code(*service._UNUSED)}."
    yield (
        f"So do its queue properties {code(*properties._UNUSED)}: a pod that fits nowhere is tried "
        "again when something changes."
    )


def _sections(names: list[str]) -> Iterator[str]:
    found = entries(path_of(schema), "_SECTIONS", vars(schema))
    for name in names:
        keys = schema._SECTIONS[name].items()
        rows = ((code(key), _type_name(kind), entry(found, name, key)) for key, kind in keys)
        yield section(3, name, entry(found, name), table(("Key", "Type", "Description"), rows))


def _type_name(kind: schema._Type) -> str:
    if isinstance(kind, schema._ListOf):
        return f"list of {_type_name(kind.item)}"
    if isinstance(kind, schema._MapOf):
        return f"map to {_type_name(kind.value)}"
    return _SCALARS.get(kind) or f"[{kind}](#{kind})"


def _properties() -> Iterator[str]:
    found = entries(path_of(properties), "_PROPERTIES", vars(properties))
    for key, (attribute, _) in properties._PROPERTIES.items():
        value: Any = object()
        child = properties.inherited(replace(Properties(), **{attribute: value}))
        facts = "Children inherit it." if getattr(child, attribute) is value else ""
        facts += " A bad value is an error." * (key in properties._LIMITS)
        yield section(3, key, entry(found, key), facts.strip())
    yield section(3, properties._STATE_KEY, described(properties, "_STATE_KEY"))
