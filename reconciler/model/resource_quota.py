"""A namespace's ResourceQuota, and what a pod costs against it."""

from dataclasses import dataclass
from typing import NamedTuple

from reconciler.model.json import Json
from reconciler.model.quantity import parse_amount
from reconciler.model.resources import Resources
from reconciler.model.selectors import Requirement, Selector, matches
from reconciler.model.shape import Shape


class QuotaClass(NamedTuple):
    """All that decides what a pod costs, and under which quotas."""

    shape: Shape
    priority_class: str
    has_deadline: bool
    terminal: bool = False

    def cost(self, entry: str) -> int:
        """Return the amount that the pod adds to one entry of a quota, such as `limits.cpu`."""
        if entry == "count/pods":
            return 1
        if self.terminal:
            return 0
        amounts = self.shape.limits if entry.startswith("limits.") else self.shape.requests
        return amounts.get(resource_of(entry), 0)

    def scopes(self) -> dict[str, str]:
        sized = any(n in self.shape.requests or n in self.shape.limits for n in ("cpu", "memory"))
        return {
            "Terminating" if self.has_deadline else "NotTerminating": "",
            "NotBestEffort" if sized else "BestEffort": "",
            **({"PriorityClass": self.priority_class} if self.priority_class else {}),
        }


@dataclass(frozen=True, slots=True)
class ResourceQuota:
    namespace: str
    name: str
    hard: Resources
    scope: Selector

    def covers(self, pod: QuotaClass) -> bool:
        return matches(self.scope, pod.scopes())


def resource_of(entry: str) -> str:
    return entry.removeprefix("requests.").removeprefix("limits.")


def parse_resource_quota(obj: Json) -> ResourceQuota:
    spec = obj.get("spec", {})
    scope = [Requirement(name, "Exists", frozenset()) for name in spec.get("scopes", ())]
    scope += [
        Requirement(each["scopeName"], each["operator"], frozenset(each.get("values", ())))
        for each in spec.get("scopeSelector", {}).get("matchExpressions", ())
    ]
    hard = {
        entry: parse_amount(resource_of(entry), text)
        for entry, text in spec.get("hard", {}).items()
        # Kubernetes enforces an extended resource only as `requests.<name>`.
        if "/" not in entry or entry.startswith(("requests.", "count/"))
    }
    return ResourceQuota(obj["metadata"]["namespace"], obj["metadata"]["name"], hard, tuple(scope))
