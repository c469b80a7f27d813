"""Turning the API server's replies into objects, so that one bad object spoils no other.

The server keeps embedded JSON, such as a device's opaque parameters, as it was given: nested 10,000
deep, with half a surrogate pair, or with the number 1e999. It also stores objects that would take
tens of MiB once decoded. Each of those is returned as an outline (outline.py) that says why.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from reconciler.kube.outline import outline

Json = dict[str, Any]

MAX_VALUES = 100_000  # in one object. A ResourceSlice at all of Kubernetes' limits has 30,000.

_DEEPEST_KEPT = 32  # by `_tamed`: deeper than any field of an outline
_CHUNK_BYTES = 1 << 20
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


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
    if len(text) < 2 * MAX_VALUES or not _has_too_many_values(text):
        try:
            whole: Json = orjson.loads(text)
            return whole
        except orjson.JSONDecodeError as error:
            reason = f"JSON that cannot be read ({error.msg})"
    else:
        reason = f"over {MAX_VALUES:,} JSON values, which is the limit"
    tame = _tamed(text)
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
    tame = _tamed(text)
    page, end = _read_page(tame), 0
    originals = []
    for item in page.items or ():
        start = tame.index(item, end)
        end = start + len(item)
        originals.append(msgspec.Raw(text[start:end]))
    return Page(page.metadata, originals)


def _has_too_many_values(text: bytes) -> bool:
    """A value is the first in its array or object, or else follows a comma."""
    if sum(map(text.count, (b",", b"[", b"{"))) <= MAX_VALUES:
        return False
    values = 0
    for _, chunk, outside in _chunks(text):
        marks = np.frombuffer(chunk, np.uint8)[outside].tobytes()
        values += sum(map(marks.count, (b",", b"[", b"{")))
        if values > MAX_VALUES:
            return True
    return False


def _tamed(text: bytes) -> bytes:
    """Return JSON of the same length, with deep parts blank and no escaped surrogate."""
    # Valid JSON has no NUL, so two can stand for an escaped backslash meanwhile.
    paired = text.replace(b"\\\\", b"\0\0").replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
    tame, depth = np.frombuffer(bytearray(paired.replace(b"\0", b"\\")), np.uint8), 0
    for start, chunk, outside in _chunks(text):
        steps = np.frombuffer(chunk.translate(_STEPS), np.int8) * outside
        depths = steps.cumsum(dtype=np.int32) + depth
        # An opening bracket counts where it stands, so the outermost pair of a deep part is kept.
        tame[start : start + len(chunk)][depths - (steps > 0) > _DEEPEST_KEPT] = ord(" ")
        depth = int(depths[-1])
    return tame.tobytes()


def _chunks(text: bytes) -> Iterator[tuple[int, bytes, NDArray[np.bool_]]]:
    """Yield each chunk's offset, its bytes, and which of them are in no string."""
    unescaped, in_string = text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), False
    for start in range(0, len(text), _CHUNK_BYTES):
        chunk = unescaped[start : start + _CHUNK_BYTES]
        inside = np.logical_xor.accumulate(np.frombuffer(chunk, np.uint8) == ord('"')) ^ in_string
        in_string = bool(inside[-1])
        yield start, chunk, ~inside
