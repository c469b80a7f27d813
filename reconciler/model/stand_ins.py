"""What is read in place of an object that is set aside, so that what it uses still counts."""

from collections.abc import Container, Iterator
from itertools import islice

from reconciler.decoding.objects import UNREAD
from reconciler.model import keys
from reconciler.model.json import Json
from reconciler.model.limits import MAX_AMOUNTS, count_amounts
from reconciler.model.shape import PLACEMENT_FIELDS
from reconciler.model.sources.catalog import APIS

_KEPT = 64  # of a pod's labels, volumes and claims
_NAMING = (keys.APP_ID, keys.QUEUE, "applicationId", "queue", "spark-app-selector")
_RECORDS = (keys.RECORDED_FOR, keys.RECORDED_QUEUE, keys.RECORDED_USER, keys.BOUND_AS)
_CHARGING = (*_NAMING, keys.USER_INFO, *_RECORDS)
_SIDES = ("requests", "limits")
_UNUSED = (*PLACEMENT_FIELDS, "schedulingGates", "imagePullSecrets")


def stand_ins(kind: str, obj: Json, reason: str, offered: Container[str]) -> Iterator[Json]:
    """Yield lesser forms of the object, which say why, to try in turn. Most kinds have none.

    A pod with too many requests keeps those for resources that are `offered` by some node.
    """
    meta = obj["metadata"] | {UNREAD: reason}
    if kind == "Pod":
        yield (pod := _pod(obj | {"metadata": meta}, offered))
        annotations = _only(meta.get("annotations", {}), _CHARGING)
        yield pod | {"metadata": pod["metadata"] | {"annotations": annotations}}
    elif kind == "ResourceClaim":
        yield obj | {"metadata": meta, "spec": {"devices": {"requests": _requests(obj)}}}
    elif kind in APIS:
        yield obj | {"metadata": meta, "spec": {}, "status": {}}
    elif kind == "Namespace":
        yield obj


def _pod(obj: Json, offered: Container[str]) -> Json:
    def sized(container: Json) -> Json:
        size = {
            side: {name: amount for name, amount in amounts.items() if name in offered}
            for side, amounts in _only(container.get("resources", {}), _SIDES).items()
        }
        return container | {"resources": size}

    meta, labels = obj["metadata"], obj["metadata"].get("labels", {})
    spec = {name: value for name, value in obj["spec"].items() if name not in _UNUSED}
    claims = (
        v for v in spec.get("volumes", ()) if v.keys() & {"persistentVolumeClaim", "ephemeral"}
    )
    if count_amounts(spec) > MAX_AMOUNTS:
        for part in ("containers", "initContainers"):
            spec[part] = [*map(sized, spec.get(part, ()))]
    spec["volumes"] = list(islice(claims, _KEPT))
    spec["resourceClaims"] = spec.get("resourceClaims", [])[:_KEPT]
    labels = dict(islice(labels.items(), _KEPT)) | _only(labels, _NAMING)
    return obj | {"metadata": meta | {"labels": labels}, "spec": spec}


def _requests(claim: Json) -> list[Json]:
    """Return a claim's requests with only their names and classes, which decide its charge."""

    def bare(option: Json) -> Json:
        return _only(option, ("name", "deviceClassName", "adminAccess"))

    return [
        {"name": each["name"], "exactly": bare(each["exactly"])}
        if "exactly" in each
        else {"name": each["name"], "firstAvailable": [*map(bare, each.get("firstAvailable", ()))]}
        for each in claim.get("spec", {}).get("devices", {}).get("requests") or ()
    ]


def _only(fields: Json, names: tuple[str, ...]) -> Json:
    return {name: fields[name] for name in names if name in fields}
