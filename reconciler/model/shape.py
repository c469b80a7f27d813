"""Shapes: pods with equal requests and constraints share one, and all that is cached for it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Protocol
from weakref import WeakValueDictionary

import orjson

from reconciler.model.devices.needs import Needs
from reconciler.model.json import Json
from reconciler.model.limits import past, too_many_values
from reconciler.model.node import FEATURES, NodeRules, features_needed, parse_node_rules
from reconciler.model.pod_rules import HostPort, PodRules, parse_pod_rules, resolve_label_keys
from reconciler.model.requests import effective_limits, effective_requests, is_sidecar
from reconciler.model.resources import Resources

PLACEMENT_FIELDS = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
MAX_RULES = 1000
"""Requirements, tolerations and host ports of a pod, a task group or a template. Each costs a pass
over the nodes."""
MAX_POD_TERMS = 64
"""Its affinity terms and spread constraints about other pods. Each costs a pass over the pods. A
rule that must look at every pod, such as `NotIn` across all namespaces, takes longer the more pods
run."""
MAX_COMPARISONS = 32
"""Its requirements with `Gt` or `Lt`, which look at each value that a label has."""
MAX_RULE_VALUES = 20_000
"""Values in its placement rules, which is enough to list the nodes of the largest cluster. Also
namespaces times label values, summed over its terms about other pods."""
_MOST_SPECS = 10_000  # whose shapes are remembered; the others' are worked out again


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Shape:
    """A pod's requests and placement rules. It is interned, so equal ones are the same object."""

    requests: Resources
    limits: Resources
    node_rules: NodeRules
    pod_rules: PodRules | None
    host_ports: tuple[HostPort, ...]
    placement: Json  # the PLACEMENT_FIELDS as written, for a placeholder to copy
    excess: str | None = None  # the limit that its rules are past. It then has none of them.
    devices: Needs | None = None  # if so, `requests` has the fewest devices that it can be given
    bare: "Shape | None" = None  # without them
    most: Resources | None = None  # if it can be given more

    @property
    def charge(self) -> Resources:
        """Return what it needs of quotas before it has a node."""
        return self.most or self.requests


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    """A gang member that does not exist yet, as far as placement cares."""

    namespace: str
    labels: Mapping[str, str]
    shape: Shape


class Neighbour(Hashable, Protocol):
    """A pod, or one that is planned, as the rules of other pods see it."""

    @property
    def namespace(self) -> str: ...

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def shape(self) -> Shape: ...


_by_value: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
_by_spec: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
_with_devices: WeakValueDictionary[Hashable, Shape] = WeakValueDictionary()


_NO_RULES = parse_node_rules({})
_NOTHING: Json = {}


def _key(value: object) -> bytes:
    """Return a digest of the value, since what orjson returns keeps its whole buffer of 4 KiB."""
    return blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=16).digest()


def make_shape(
    requests: Resources, limits: Resources, placement: Json, host_ports: tuple[HostPort, ...] = ()
) -> Shape:
    key = _key((requests, limits, placement, [tuple(port) for port in host_ports]))
    shape = _by_value.get(key)
    if shape is None:
        shape = _by_value[key] = _new_shape(requests, limits or _NOTHING, placement, host_ports)
    return shape


def _new_shape(
    requests: Resources, limits: Resources, placement: Json, host_ports: tuple[HostPort, ...]
) -> Shape:
    if not (excess := too_many_values(placement, "placement rules", MAX_RULE_VALUES)):
        node_rules = parse_node_rules(placement) if placement else _NO_RULES
        pod_rules = parse_pod_rules(placement, host_ports) if placement or host_ports else None
        if not (excess := _excess_of(node_rules, pod_rules)):
            return Shape(requests, limits, node_rules, pod_rules, host_ports, placement or _NOTHING)
    ports = host_ports[:MAX_RULES]  # a bound pod uses them as it does its capacity
    return Shape(requests, limits, _NO_RULES, parse_pod_rules({}, ports), ports, _NOTHING, excess)


def _excess_of(node_rules: NodeRules, pod_rules: PodRules | None) -> str | None:
    terms = (*(node_rules.required or ()), *(term for _, term in node_rules.preferred))
    comparisons = sum(each.operator in ("Gt", "Lt") for term in terms for each in term)
    excess = past(
        node_rules.size + (pod_rules.size if pod_rules else 0), "placement rules", MAX_RULES
    ) or past(comparisons, "node requirements with Gt or Lt", MAX_COMPARISONS)
    if excess or pod_rules is None:
        return excess
    return past(len(pod_rules.selectors), "terms about other pods", MAX_POD_TERMS) or past(
        pod_rules.breadth, "namespaces times label values in its terms", MAX_RULE_VALUES
    )


def with_devices(bare: Shape, needs: Needs, least: Resources, most: Resources) -> Shape:
    key = bare, needs, frozenset(least.items()), frozenset(most.items())
    if (shape := _with_devices.get(key)) is None:
        shape = _with_devices[key] = replace(
            bare, requests=least, devices=needs, bare=bare, most=None if most == least else most
        )
    return shape


def placement_of(spec: Json, labels: Mapping[str, str]) -> Json:
    placement = {name: spec[name] for name in PLACEMENT_FIELDS if spec.get(name)}
    if "affinity" in placement or "topologySpreadConstraints" in placement:
        return resolve_label_keys(placement, labels)
    return placement


def with_pod_rules(placement: Json, rules: Json) -> Json:
    """Return the placement with these rules about other pods, and its own rules about nodes."""
    if "affinity" in rules and (own := (placement.get("affinity") or {}).get("nodeAffinity")):
        rules = rules | {"affinity": rules["affinity"] | {"nodeAffinity": own}}
    return placement | rules if rules else placement


def shape_of(spec: Json, status: Json, labels: Mapping[str, str]) -> Shape:
    """Return a pod's shape.

    It runs for every pod event, so a spec seen before costs one dump and one look-up.
    """
    placement = placement_of(spec, labels)
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    if features := features_needed(spec, containers):
        placement = placement | {FEATURES: features}
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    key = _key(
        (
            placement,
            len(spec["containers"]),
            [(c["name"], c.get("resources"), c.get("ports"), is_sidecar(c)) for c in containers],
            [(s["name"], s.get("resources"), s.get("allocatedResources")) for s in statuses],
            [
                c.get("reason")
                for c in status.get("conditions", ())
                if c["type"] == "PodResizePending"
            ],
            spec.get("resources"),
            spec.get("overhead"),
            spec.get("resources") and (status.get("resources"), status.get("allocatedResources")),
        )
    )
    shape = _by_spec.get(key)
    if shape is None:
        if len(_by_spec) >= _MOST_SPECS:
            _by_spec.clear()
        shape = _by_spec[key] = make_shape(
            effective_requests(spec, status), effective_limits(spec), placement, _host_ports(spec)
        )
    return shape


def _host_ports(spec: Json) -> tuple[HostPort, ...]:
    running = (*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"])
    return tuple(
        HostPort(port.get("hostIP") or "0.0.0.0", port.get("protocol") or "TCP", port["hostPort"])
        for container in running
        for port in container.get("ports", ())
        if port.get("hostPort")
    )
