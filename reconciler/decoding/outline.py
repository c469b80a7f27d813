"""The outline of an object that cannot be read whole: which one it is, and what it holds.

That is a pod's capacity on its node, and a claim's devices. Every field has a type of fixed depth,
and the decoder passes over all other fields without building them.

A new field of a pod that decides its charge goes here too, and such an annotation in
model/stand_ins.py.
"""

from typing import Any, TypedDict

import msgspec

from reconciler.decoding.objects import UNREAD


def _typed(fields: Any) -> Any:
    """The type that a literal stands for: a dict lists optional fields, and a list its item."""
    if isinstance(fields, dict):
        named = {name: _typed(each) for name, each in fields.items()}
        return TypedDict("Fields", named, total=False)  # type: ignore[operator]
    return list[_typed(fields[0])] if isinstance(fields, list) else fields  # type: ignore[misc]


def _strings(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), str)


_TEXTS = dict[str, str]
_HEAD = _strings("apiVersion kind") | {
    "metadata": _strings("namespace name uid resourceVersion creationTimestamp deletionTimestamp")
    | {
        "generation": int,
        "deletionGracePeriodSeconds": int,
        "labels": _TEXTS,
        "annotations": _TEXTS,
        "finalizers": [str],
        "ownerReferences": [_strings("apiVersion kind name uid") | {"controller": bool}],
    }
}

_SIZE = {"resources": {"requests": _TEXTS, "limits": _TEXTS}}
_CONTAINERS = [_strings("name image restartPolicy") | _SIZE]
_STATUSES = [_SIZE | {"name": str, "allocatedResources": _TEXTS}]
_POD_SPEC = _strings("schedulerName nodeName restartPolicy priorityClassName") | {
    **dict.fromkeys(("priority", "activeDeadlineSeconds", "terminationGracePeriodSeconds"), int),
    **_SIZE,
    "serviceAccountName": str,
    "overhead": _TEXTS,
    "containers": _CONTAINERS,
    "initContainers": _CONTAINERS,
    "volumes": [{"name": str, "persistentVolumeClaim": {"claimName": str}, "ephemeral": {}}],
    "resourceClaims": [_strings("name resourceClaimName resourceClaimTemplateName")],
}
_POD_STATUS = _strings("phase startTime") | {
    **_SIZE,
    "allocatedResources": _TEXTS,
    "conditions": [_strings("type status reason message") | {"lastTransitionTime": str | None}],
    "containerStatuses": _STATUSES,
    "initContainerStatuses": _STATUSES,
    "resourceClaimStatuses": [_strings("name resourceClaimName")],
}

_OPTION = _strings("name deviceClassName allocationMode") | {"count": int, "adminAccess": bool}
_CLAIM_SPEC = {
    "devices": {"requests": [{"name": str, "exactly": _OPTION, "firstAvailable": [_OPTION]}]}
}
_RESULT = _strings("request driver pool device shareID") | {
    "adminAccess": bool,
    "consumedCapacity": _TEXTS,
}
_CLAIM_STATUS = {
    "allocation": {"devices": {"results": [_RESULT]}},
    "reservedFor": [_strings("uid name resource apiGroup")],
}

_BODY = {"spec": _POD_SPEC | _CLAIM_SPEC, "status": _POD_STATUS | _CLAIM_STATUS}
_read_head = msgspec.json.Decoder(_typed(_HEAD)).decode
_read_outline = msgspec.json.Decoder(_typed(_HEAD | _BODY)).decode


def outline(text: bytes, reason: str) -> dict[str, Any]:
    """Return the outline of the object in the text. Raises ValueError if it has none."""
    try:
        found = _read_outline(text)
    except msgspec.ValidationError:  # another kind has other types under these names
        found = _read_head(text)
    return {**found, "metadata": {**found.get("metadata", {}), UNREAD: reason}}
