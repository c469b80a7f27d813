"""A pod's effective requests and limits, as Kubernetes computes them."""

from collections.abc import Callable

from reconciler.model.json import Json
from reconciler.model.node import MAX_AMOUNT
from reconciler.model.quantity import amount_from_millis, parse_millis
from reconciler.model.resources import Resources, accumulate, largest, total


def effective_requests(spec: Json, status: Json) -> Resources:
    """Return a pod's requests, with the one `pods` that it takes and without zeros."""
    reported = {
        each["name"]: each
        for each in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    }
    infeasible = any(
        each["type"] == "PodResizePending" and each.get("reason") == "Infeasible"
        for each in status.get("conditions", ())
    )

    def requests_of(container: Json) -> Resources:
        asked = _millis(container, "requests")
        actual = reported.get(container["name"], {})
        if "resources" not in actual:
            return asked
        # During a resize the kubelet may have allocated either size.
        allocated = _parse(actual.get("allocatedResources"))
        if infeasible:  # only these two can be resized, whatever the status says
            asked = {name: each for name, each in asked.items() if name not in ("cpu", "memory")}
        return largest([asked, _millis(actual, "requests"), allocated])

    whole_pod = _millis(spec, "requests")
    if whole_pod and "resources" in status:
        allocated = largest([_millis(status, "requests"), _parse(status.get("allocatedResources"))])
        whole_pod = {
            n: max(0 if infeasible else a, allocated.get(n, a)) for n, a in whole_pod.items()
        }
    return {**_combine(spec, "requests", requests_of, whole_pod), "pods": 1}


def effective_limits(spec: Json) -> Resources:
    return _combine(
        spec, "limits", lambda container: _millis(container, "limits"), _millis(spec, "limits")
    )


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _combine(
    spec: Json, side: str, amounts_of: Callable[[Json], Resources], whole_pod: Resources
) -> Resources:
    sidecars: dict[str, int] = {}
    peaks: dict[str, int] = {}  # of what an init container lists; the last phase covers the rest
    for container in spec.get("initContainers", ()):
        if is_sidecar(container):
            accumulate(sidecars, amounts_of(container))
        else:
            for name, amount in amounts_of(container).items():
                peaks[name] = max(peaks.get(name, 0), sidecars.get(name, 0) + amount)
    millis = largest([peaks, total([sidecars, *map(amounts_of, spec.get("containers", ()))])])
    for name, amount in whole_pod.items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            millis[name] = amount
    overhead = _parse(spec.get("overhead"))
    accumulate(millis, {n: a for n, a in overhead.items() if side == "requests" or n in millis})
    return {
        name: min(amount_from_millis(name, amount), MAX_AMOUNT)
        for name, amount in millis.items()
        if amount > 0
    }


def _millis(holder: Json, side: str) -> Resources:
    return _parse((holder.get("resources") or {}).get(side))


def _parse(quantities: Json | None) -> Resources:
    return {name: parse_millis(text) for name, text in (quantities or {}).items()}
