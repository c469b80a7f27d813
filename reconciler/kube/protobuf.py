"""Adding to an object's metadata in Kubernetes' protobuf encoding, with no other byte changed.

A patch goes through JSON, which rewrites the spacing, order and escapes of embedded raw JSON, such
as a ResourceClaim's opaque parameters. Where those are immutable, the API server then refuses it.
Protobuf merges a message that is given twice, so the new metadata only has to be appended.
"""

from collections.abc import Mapping
from typing import Any

from reconciler.decoding.protobuf import field, read_fields

MEDIA = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_OBJECT = 2  # the numbers of fields: in the envelope,
_METADATA = 1  # in an object,
_UID, _VERSION, _ANNOTATIONS, _FINALIZERS = 5, 6, 12, 14  # and in its metadata


def with_metadata(encoded: bytes, meta: Mapping[str, Any]) -> bytes:
    """`meta` has a uid and a resourceVersion, and perhaps annotations and finalizers to add."""
    if not encoded.startswith(_MAGIC):
        raise ValueError("it is not in the protobuf encoding")
    added = field(_UID, meta["uid"].encode()) + field(_VERSION, meta["resourceVersion"].encode())
    for key, value in meta.get("annotations", {}).items():
        added += field(_ANNOTATIONS, field(1, key.encode()) + field(2, value.encode()))
    for finalizer in meta.get("finalizers", ()):
        added += field(_FINALIZERS, finalizer.encode())
    return _MAGIC + b"".join(
        field(number, content + field(_METADATA, added) if number == _OBJECT else content)
        for number, (content,) in read_fields(encoded.removeprefix(_MAGIC)).items()
    )
