"""A PodDisruptionBudget."""

from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.selectors import Selector, parse_label_selector


class Budget(NamedTuple):
    uid: str
    selector: Selector
    allowed: int  # how many evictions the API server would let through now
    guards_unready: bool  # else a pod that is not ready may go whatever is allowed


def parse_budget(obj: Json) -> Budget:
    meta, status = obj["metadata"], obj.get("status", {})
    current = status.get("observedGeneration", 0) >= meta.get("generation", 0)
    lenient = obj.get("spec", {}).get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    healthy = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return Budget(
        meta["uid"],
        parse_label_selector(obj.get("spec", {}).get("selector")),
        status.get("disruptionsAllowed", 0) if current else 0,
        not (lenient or healthy),
    )
