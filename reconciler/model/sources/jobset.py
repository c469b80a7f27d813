"""A JobSet, which is also what Kubeflow Trainer makes. Each restart is a new gang."""

from collections.abc import Mapping

from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.sources.base import (
    Api,
    Demand,
    Mark,
    Marked,
    Ref,
    Role,
    role_of,
    whole_number,
)

_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE, _BY_SELECTOR = f"alpha.{_PREFIX}exclusive-topology", f"alpha.{_PREFIX}node-selector"
KEYS = (_EXCLUSIVE, _BY_SELECTOR)


def mark_of(pod: Marked) -> Mark | None:
    name, role = (pod.labels.get(_PREFIX + key) for key in ("jobset-name", "replicatedjob-name"))
    if not (name and role):
        return None
    run = digest(*(pod.labels.get(_PREFIX + key, "") for key in ("jobset-uid", "restart-attempt")))
    return Mark(f"{name}.jobset-{run[:6]}", role, Ref(API.kind, pod.namespace, name))


def holds_back_followers(annotations: Mapping[str, str]) -> bool:
    """Whether a Job's other pods are refused until its first is bound."""
    return _EXCLUSIVE in annotations and _BY_SELECTOR not in annotations


def _read(spec: Json) -> Demand:
    in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    roles: dict[str, Role] = {}
    for each in spec.get("replicatedJobs") or ():
        job = each["template"]["spec"]
        replicas = whole_number(each.get("replicas"), "replicas", 1)
        at_once = whole_number(job.get("parallelism"), "parallelism", 1)
        in_all = whole_number(job.get("completions"), "completions", at_once)
        needs = [
            (roles[need["name"]].stage, need.get("status") == "Complete")
            for need in each.get("dependsOn") or ()
        ]
        stage = max((after + complete for after, complete in needs), default=0)
        annotations = (each["template"].get("metadata") or {}).get("annotations") or {}
        exclusive = any(map(holds_back_followers, (annotations, spec["annotations"])))
        roles[each["name"]] = role_of(
            job.get("template"),
            replicas * min(at_once, in_all),
            later=exclusive or (in_order and bool(roles)) or (stage, False) in needs,
            runs=replicas * in_all,
            stage=stage,
        )
    return Demand(roles)


API = Api("JobSet.jobset.x-k8s.io", "jobsets", ("v1alpha2",), _read)
