"""Resource arithmetic, in whole thousandths of a unit."""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import cache

_SUFFIXES = {
    **{suffix: Fraction(1000) ** n for n, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024**n for n, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"\s*([+-]?[\d.]+(?:[eE][+-]?\d{1,4})?)\s*([A-Za-z]*)\s*")


@cache
def quantity(text):
    match = _QUANTITY.fullmatch(str(text))
    if not match or match[2] not in _SUFFIXES:
        raise ValueError(f"{text!r} is not a quantity")
    return math.ceil(Fraction(match[1]) * _SUFFIXES[match[2]] * 1000)


def amounts(mapping):
    return Counter({name: quantity(text) for name, text in (mapping or {}).items()})


def show(amount):
    return str(amount / 1000 if amount % 1000 else amount // 1000)


def effective_requests(pod):
    """What the kubelet sets aside for the pod, its place in the pod count included."""
    spec, status = pod["spec"], pod.get("status", {})
    reported = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    # Only a kubelet reports sizes, and a pod with no node has none.
    reported = reported if spec.get("nodeName") else ()
    granted = {each["name"]: _requests(each) for each in reported if each.get("resources")}
    infeasible = any(each.get("reason") == "Infeasible" for each in status.get("conditions", ()))

    def size(container):
        has = granted.get(container.get("name"))
        if has is None:
            return _requests(container)
        return has if infeasible else has | _requests(container)

    total, peak = Counter(), Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            total += size(container)
        else:
            peak |= total + size(container)
    for container in spec["containers"]:
        total.update(size(container))
    total |= peak
    for name, amount in _requests(spec).items():
        total[name] = amount
    total.update(amounts(spec.get("overhead")), pods=1000)
    return +total


def _requests(holder):
    return amounts((holder.get("resources") or {}).get("requests"))
