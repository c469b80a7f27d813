"""Exclusive placement, as the webhooks of JobSet and LeaderWorkerSet will give it to a pod.

The template does not show it, so the slots of members that come later are given its rules here.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from reconciler.model.declaration import TaskGroup
from reconciler.model.json import Json
from reconciler.model.shape import make_shape

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Exclusive(NamedTuple):
    """Pods with this value of the label share a domain, and those with another keep out of it."""

    label: str
    value: str
    topology: str


def hashed(*parts: str | int) -> str:
    """Return the value that both operators give the label: the SHA-1 of a path."""
    return hashlib.sha1("/".join(map(str, parts)).encode(), usedforsecurity=False).hexdigest()


def exclusive_by(label: str, labels: Mapping[str, str], placement: Json) -> Exclusive | None:
    """Return the exclusive placement that a pod has been given under this label."""
    terms = ((placement.get("affinity") or {}).get("podAffinity") or {}).get(_REQUIRED) or ()
    for term in terms if label in labels else ():
        expressions = (term.get("labelSelector") or {}).get("matchExpressions") or ()
        if any(each["key"] == label for each in expressions):
            return Exclusive(label, labels[label], term["topologyKey"])
    return None


def placed_exclusively(like: TaskGroup, exclusive: Exclusive) -> TaskGroup:
    label, value, topology = exclusive
    expressions = {
        "podAffinity": [{"key": label, "operator": "In", "values": [value]}],
        "podAntiAffinity": [
            {"key": label, "operator": "Exists"},
            {"key": label, "operator": "NotIn", "values": [value]},
        ],
    }
    shape = like.shape
    affinity = dict(shape.placement.get("affinity") or {})
    for kind, each in expressions.items():
        own = affinity.get(kind) or {}
        term = {"labelSelector": {"matchExpressions": each}, "topologyKey": topology}
        affinity[kind] = own | {_REQUIRED: [*(own.get(_REQUIRED) or ()), term]}
    placement = shape.placement | {"affinity": affinity}
    return replace(
        like,
        shape=make_shape(shape.requests, shape.limits, placement, shape.host_ports),
        labels={**like.labels, label: value},
    )
