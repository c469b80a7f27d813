"""Turning the API server's replies into objects, so that one bad object spoils no other.

The server keeps embedded JSON, such as a device's opaque parameters, as it was given: nested 10,000
deep, with half a surrogate pair, or with the number 1e999. It also stores objects that would take
tens of MiB once decoded. Each of those is returned as an outline (outline.py) that says why.
The modules for that are imported when first needed, so that commands start without NumPy.
"""

from contextlib import suppress
from typing import Any

import msgspec
import orjson

Json = dict[str, Any]

MAX_VALUES = 100_000
"""Values in any object. A ResourceSlice at all of Kubernetes' own limits has 30,000. An object is
also set aside if its JSON is nested over 1,024 deep, or has half a surrogate pair, invalid UTF-8 or
an infinite number."""
TOO_MANY_VALUES = f"over {MAX_VALUES:,} JSON values, which is the limit"
UNREAD = "unread"
"""The key in an outline's metadata that says why it is one. The API server stores no such key."""


class Page(msgspec.Struct):
    """Part of a list. Its items are left as text: decoded all at once, they would live long
    enough to set off the cycle collector."""

    metadata: Json
    items: list[msgspec.Raw] | None


class _Identity(msgspec.Struct):
    uid: str | None = None


class _Envelope(msgspec.Struct):
    """Tells an object, which has a UID, from a list or a watch event."""

    metadata: _Identity | None = None
    items: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_read_page = msgspec.json.Decoder(Page).decode


def decode(text: bytes) -> Json:
    """Return the object, list or watch event in the text. Raises ValueError if it is no JSON."""
    if not has_too_many_values(text):
        try:
            whole: Json = orjson.loads(text)
            return whole
        except orjson.JSONDecodeError as error:
            reason = f"JSON that cannot be read ({error.msg})"
    else:
        reason = TOO_MANY_VALUES
    from reconciler.decoding.outline import outline
    from reconciler.decoding.scanning import tamed

    tame = tamed(text)
    envelope = msgspec.json.decode(tame, type=_Envelope)
    if envelope.metadata is None:
        event = msgspec.json.decode(tame, type=_Event)
        return {"type": event.type, "object": outline(bytes(event.object), reason)}
    if envelope.metadata.uid is None and envelope.items:
        page, head = read_page(text), msgspec.json.decode(tame, type=dict[str, msgspec.Raw])
        fields = {name: orjson.loads(bytes(raw)) for name, raw in head.items() if name != "items"}
        return fields | {"items": [decode(bytes(item)) for item in page.items or ()]}
    return outline(tame, reason)


def read_page(text: bytes) -> Page:
    """Return a list's metadata, and the text of each item. Raises ValueError if it is no list."""
    with suppress(msgspec.DecodeError, RecursionError):
        return _read_page(text)
    from reconciler.decoding.scanning import tamed

    tame = tamed(text)
    page, end = _read_page(tame), 0
    originals = []
    for item in page.items or ():
        start = tame.index(item, end)
        end = start + len(item)
        originals.append(msgspec.Raw(text[start:end]))
    return Page(page.metadata, originals)


def has_too_many_values(text: bytes) -> bool:
    if len(text) < 2 * MAX_VALUES or sum(map(text.count, (b",", b"[", b"{"))) <= MAX_VALUES:
        return False
    from reconciler.decoding.scanning import has_more_values

    return has_more_values(text, MAX_VALUES)
