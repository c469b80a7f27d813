"""A node, and the rules by which a pod chooses among nodes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.model.resources import Resources, parse_resources
from reconciler.model.selectors import (
    NODE_NAME_FIELD,
    Requirement,
    Selector,
    equalities,
    parse_node_term,
)

MAX_AMOUNT = 2**52
"""The amount of a resource. Requests are cut to this, and nodes to just below it, so that sums
cannot overflow 64 bits."""


FEATURES = "declaredFeatures"  # stands among a pod's placement fields for those that it needs


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement("", self.operator, frozenset([self.value])).accepts(taint.value)
        return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)


@dataclass(frozen=True, slots=True)
class Node:
    """A node, reduced to what placement reads. It compares equal while none of that changes."""

    name: str
    uid: str
    created: float
    labels: Mapping[str, str]
    taints: frozenset[Taint]
    allocatable: Resources
    seen: float = field(compare=False)
    features: tuple[str, ...] = ()  # that its kubelet declares


def parse_node(obj: Json, seen: float) -> Node:
    meta, spec = obj["metadata"], obj.get("spec", {})
    taints = {Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())}
    if spec.get("unschedulable"):
        taints.add(CORDON)
    allocatable = parse_resources(obj.get("status", {}).get("allocatable"))
    return Node(
        name=meta["name"],
        uid=meta["uid"],
        created=parse_time(meta["creationTimestamp"]),
        labels=meta.get("labels", {}),
        taints=frozenset(taints),
        allocatable={name: min(amount, MAX_AMOUNT - 1) for name, amount in allocatable.items()},
        features=tuple(obj.get("status", {}).get("declaredFeatures") or ()),
        seen=seen,
    )


class NodeRules(NamedTuple):
    """What a pod asks of a node itself, whatever runs there."""

    selector: Selector
    required: tuple[Selector, ...] | None  # any one term is enough
    preferred: tuple[tuple[int, Selector], ...]
    tolerations: tuple[Toleration, ...]
    features: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        terms = (self.selector, *(self.required or ()), *(term for _, term in self.preferred))
        return sum(map(len, terms)) + len(self.tolerations)

    @property
    def only_node(self) -> str | None:
        """Return the node that the rules name, in the form that the DaemonSet controller writes."""
        names = {
            name
            for term in self.required or ()
            for each in term
            if each.key == NODE_NAME_FIELD and each.operator == "In"
            for name in each.values
        }
        return names.pop() if len(names) == 1 else None


# Kubelets could have these before they declared anything.
OLDER_FEATURES = ("RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport")


def features_needed(spec: Json, containers: Iterable[Json]) -> list[str]:
    """Return the features that a kubelet must declare to get the pod, from Kubernetes 1.35."""
    needed = set()
    for container in containers:
        for rule in container.get("restartPolicyRules", ()):
            if rule.get("action") == "RestartAllContainers":
                needed.add("RestartAllContainersOnContainerExits")
        for mount in container.get("volumeMounts", ()):
            if mount.get("bindMountOptions"):
                needed.add("VolumeBindMountOptions")
    if spec.get("hostNetwork") and spec.get("hostUsers") is False:
        needed.add("UserNamespacesHostNetworkSupport")
    return sorted(needed)


def parse_node_rules(spec: Json) -> NodeRules:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return NodeRules(
        selector=equalities(spec.get("nodeSelector")),
        required=None
        if required is None
        else tuple(map(parse_node_term, required.get("nodeSelectorTerms") or ())),
        preferred=tuple(
            (each["weight"], parse_node_term(each["preference"]))
            for each in affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
        ),
        tolerations=tuple(
            Toleration(
                each.get("key", ""),
                each.get("operator") or "Equal",
                each.get("value", ""),
                each.get("effect", ""),
            )
            for each in spec.get("tolerations") or ()
        ),
        features=tuple(spec.get(FEATURES, ())),
    )
