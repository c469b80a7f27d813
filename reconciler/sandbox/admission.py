"""The checks that a kubelet makes before it runs a pod.

They share no arithmetic with the scheduler, so that they can catch its mistakes.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from reconciler.model.json import Json
from reconciler.sandbox.objects import labels_of, name_of

_Exact = dict[str, Fraction]

_QUANTITY = re.compile(r"(.*?)([KMGTPE]i|[numkMGTPE]?)")
_MOST = Decimal("1e40")  # the API server stores larger numbers than can be printed
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


@dataclass(frozen=True)
class Rejection:
    reason: str
    message: str


def admit(pod: Json, node: Json, used: Counter[str]) -> Rejection | None:
    """Return why the node's kubelet would fail this pod, given what its other pods use."""
    allocatable = _rounded(_exact(node["status"].get("allocatable")))
    for resource, amount in effective_request(pod).items():
        if "/" in resource and resource not in allocatable:
            continue  # a kubelet ignores extended resources that its node does not list
        if amount and used[resource] + amount > allocatable[resource]:
            return Rejection(
                f"OutOf{resource}",
                f"The node has too little {resource}: "
                f"requested {amount}, used {used[resource]}, capacity {allocatable[resource]}",
            )
    if not _selects(pod["spec"], node):
        return Rejection("NodeAffinity", "The node does not match the pod's selector or affinity")
    return None


def effective_request(pod: Json) -> Counter[str]:
    """Return what the pod takes from its node: millicores of cpu, whole units of the rest."""
    spec = pod["spec"]
    sidecars: _Exact = {}
    start_up: _Exact = {}
    for container in spec.get("initContainers", ()):
        with_this = _sum([sidecars, _container_request(pod, container)])
        start_up = _largest([start_up, with_this])
        if container.get("restartPolicy") == "Always":
            sidecars = with_this
    running = _sum([sidecars, *(_container_request(pod, each) for each in spec["containers"])])
    request = _largest([running, start_up]) | _requests(spec)
    return _rounded(_sum([request, _exact(spec.get("overhead")), {"pods": Fraction(1)}]))


def _container_request(pod: Json, container: Json) -> _Exact:
    """Return a container's request. During a resize, that is the larger of its sizes."""
    status = pod.get("status", {})
    sizes = [
        size
        for each in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        if each["name"] == container["name"]
        for size in (_requests(each), _exact(each.get("allocatedResources")))
        if size
    ]
    infeasible = any(
        (condition["type"], condition.get("reason")) == ("PodResizePending", "Infeasible")
        for condition in status.get("conditions", ())
    )
    return _largest(sizes if sizes and infeasible else [*sizes, _requests(container)])


def _requests(holder: Json) -> _Exact:
    return _exact(holder.get("resources", {}).get("requests"))


def _exact(quantities: Mapping[str, str] | None) -> _Exact:
    """Parse quantities as the API server returns them, which are always well formed."""
    return {
        resource: Fraction(min(Decimal(match[1]), _MOST)) * _SUFFIXES[match[2]]
        for resource, text in (quantities or {}).items()
        if (match := _QUANTITY.fullmatch(text))
    }


def _rounded(amounts: _Exact) -> Counter[str]:
    return Counter(
        {name: math.ceil(value * (1000 if name == "cpu" else 1)) for name, value in amounts.items()}
    )


def _sum(parts: Iterable[_Exact]) -> _Exact:
    total: _Exact = {}
    for part in parts:
        total |= {name: total.get(name, 0) + value for name, value in part.items()}
    return total


def _largest(parts: Iterable[_Exact]) -> _Exact:
    most: _Exact = {}
    for part in parts:
        most |= {name: max(most.get(name, value), value) for name, value in part.items()}
    return most


def _selects(spec: Json, node: Json) -> bool:
    if not spec.get("nodeSelector", {}).items() <= labels_of(node).items():
        return False
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return required is None or any(matches(term, node) for term in required["nodeSelectorTerms"])


def matches(term: Json, node: Json) -> bool:
    """Return whether the node meets a node selector term. An empty term matches nothing."""
    labels = labels_of(node)
    verdicts = [
        *(_meets(rule, labels.get(rule["key"])) for rule in term.get("matchExpressions", ())),
        *(_meets(rule, name_of(node)) for rule in term.get("matchFields", ())),
    ]
    return bool(verdicts) and all(verdicts)


def _meets(rule: Json, value: str | None) -> bool:
    operator: str = rule["operator"]
    values = rule.get("values", ())
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        excess = int(value or "") - int(values[0])
    except ValueError:
        return False
    return excess > 0 if operator == "Gt" else excess < 0
