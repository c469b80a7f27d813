"""Reading an AdmissionReview at a bounded cost. Its object has not been validated yet."""

from contextlib import suppress

import msgspec
import orjson

from reconciler.decoding.objects import TOO_MANY_VALUES, has_too_many_values
from reconciler.decoding.outline import outline
from reconciler.decoding.scanning import tamed
from reconciler.policy.webhooks.review import AdmissionRequest

_MOST_GROWTH_BYTES = 16 * 1024  # of an object that is too large already


class _Review(msgspec.Struct):
    request: dict[str, msgspec.Raw]


def read_review(body: bytes) -> tuple[AdmissionRequest, str | None]:
    """Return the request, and why it is denied unjudged. Raises ValueError if there is none."""
    if not has_too_many_values(body):
        with suppress(orjson.JSONDecodeError):
            return AdmissionRequest.model_validate(orjson.loads(body)["request"]), None
    # Of the kinds that we admit, only managedFields can have what `tamed` changes.
    texts = msgspec.json.decode(tamed(body), type=_Review).request
    new, old = (bytes(texts.get(name, b"")) for name in ("object", "oldObject"))
    small = {name: raw for name, raw in texts.items() if not has_too_many_values(bytes(raw))}
    request = AdmissionRequest.model_validate(
        {name: orjson.loads(bytes(raw)) for name, raw in small.items()}
    )
    if len(small) == len(texts):
        return request, None
    # One that is stored already must stay able to end, and to lose its finalizers.
    if old and len(new) <= len(old) + _MOST_GROWTH_BYTES:
        new_outline = outline(new, TOO_MANY_VALUES)
        if request.kind.kind == "Pod":
            request.object, request.old_object = new_outline, outline(old, TOO_MANY_VALUES)
            return request, None
        if "deletionTimestamp" in new_outline["metadata"]:
            request.object = None
            return request, None
    return request, f"it has {TOO_MANY_VALUES}"
