"""Kubernetes' selectors, tolerations and ports."""

from collections import Counter
from typing import NamedTuple

from tests.support.invariants.amounts import amounts

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


class Node(NamedTuple):
    name: str
    labels: dict
    taints: list  # those that keep pods out, a cordon's included
    allocatable: Counter


def read_node(obj):
    meta, spec = obj["metadata"], obj.get("spec", {})
    taints = [each for each in spec.get("taints") or () if each["effect"] != "PreferNoSchedule"]
    if spec.get("unschedulable"):
        taints.append(_CORDON)
    allocatable = amounts(obj.get("status", {}).get("allocatable"))
    return Node(meta["name"], meta.get("labels", {}), taints, allocatable)


def selects(selector, labels):
    if selector is None:
        return False
    return (selector.get("matchLabels") or {}).items() <= labels.items() and all(
        _holds(rule, labels) for rule in selector.get("matchExpressions") or ()
    )


def selects_node(selector, node):
    for term in selector.get("nodeSelectorTerms") or ():
        rules = [(rule, node.labels) for rule in term.get("matchExpressions") or ()]
        rules += [(rule, {"metadata.name": node.name}) for rule in term.get("matchFields") or ()]
        if rules and all(_holds(*each) for each in rules):
            return True
    return False


def required(spec, kind):
    affinity = (spec.get("affinity") or {}).get(kind) or {}
    return affinity.get("requiredDuringSchedulingIgnoredDuringExecution")


def hard_spreads(spec):
    constraints = spec.get("topologySpreadConstraints") or ()
    return [each for each in constraints if each["whenUnsatisfiable"] == "DoNotSchedule"]


def node_objections(spec, node):
    """Why the node is no place for a pod, whatever else is on it."""
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            yield f"its nodeSelector wants {key}={value}, and the node has {node.labels.get(key)}"
    if (selector := required(spec, "nodeAffinity")) and not selects_node(selector, node):
        yield "the node fails its required node affinity"
    for taint in node.taints:
        if not any(tolerates(each, taint) for each in spec.get("tolerations") or ()):
            yield f"it does not tolerate {taint['key']}:{taint['effect']}"
    for rule in (*hard_spreads(spec), *(required(spec, "podAffinity") or ())):
        if rule["topologyKey"] not in node.labels:
            yield f"the node lacks its topology key {rule['topologyKey']}"


def ports_clash(one, other):
    """Each is (address, protocol, port)."""
    addresses = {one[0], other[0]}
    return one[1:] == other[1:] and (len(addresses) == 1 or bool(addresses & {"", "0.0.0.0"}))


def _holds(rule, labels):
    value, values = labels.get(rule["key"]), rule.get("values") or ()
    match rule["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    try:
        difference = int(value) - int(values[0])
    except (TypeError, ValueError):
        return False
    return difference > 0 if rule["operator"] == "Gt" else difference < 0


def tolerates(toleration, taint):
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("key") not in (None, "", taint["key"]):
        return False
    same_value = toleration.get("value", "") == taint.get("value", "")
    return toleration.get("operator") == "Exists" or same_value
