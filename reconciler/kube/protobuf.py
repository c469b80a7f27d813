"""Adding to an object's metadata in Kubernetes' protobuf encoding, with no other byte changed.

A patch goes through JSON, which rewrites the spacing, order and escapes of embedded raw JSON, such
as a ResourceClaim's opaque parameters. Where those are immutable, the API server then refuses it.
Protobuf merges a message that is given twice, so the new metadata only has to be appended.
"""

from collections.abc import Iterator, Mapping
from typing import Any

MEDIA = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_OBJECT = 2  # the numbers of fields: in the envelope,
_METADATA = 1  # in an object,
_UID, _VERSION, _ANNOTATIONS, _FINALIZERS = 5, 6, 12, 14  # and in its metadata
_LENGTH_DELIMITED = 2


def with_metadata(encoded: bytes, meta: Mapping[str, Any]) -> bytes:
    """`meta` has a uid and a resourceVersion, and perhaps annotations and finalizers to add."""
    if not encoded.startswith(_MAGIC):
        raise ValueError("it is not in the protobuf encoding")
    added = _field(_UID, meta["uid"].encode()) + _field(_VERSION, meta["resourceVersion"].encode())
    for key, value in meta.get("annotations", {}).items():
        added += _field(_ANNOTATIONS, _field(1, key.encode()) + _field(2, value.encode()))
    for finalizer in meta.get("finalizers", ()):
        added += _field(_FINALIZERS, finalizer.encode())
    return _MAGIC + b"".join(
        _field(number, content + _field(_METADATA, added) if number == _OBJECT else content)
        for number, content in _fields(encoded.removeprefix(_MAGIC))
    )


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _fields(envelope: bytes) -> Iterator[tuple[int, bytes]]:
    """All of an envelope's fields have a length."""
    while envelope:
        tag, envelope = _read_varint(envelope)
        length, envelope = _read_varint(envelope)
        if tag & 7 != _LENGTH_DELIMITED or length > len(envelope):
            raise ValueError("its envelope is malformed")
        yield tag >> 3, envelope[:length]
        envelope = envelope[length:]


def _read_varint(data: bytes) -> tuple[int, bytes]:
    value = 0
    for index, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    raise ValueError("its envelope is cut short")
