"""A JobSet, which is also what Kubeflow Trainer makes. Each restart is a new gang."""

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
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def mark_of(pod: Marked) -> Mark | None:
    name, role = (pod.labels.get(_PREFIX + key) for key in ("jobset-name", "replicatedjob-name"))
    if not (name and role):
        return None
    run = digest(*(pod.labels.get(_PREFIX + key, "") for key in ("jobset-uid", "restart-attempt")))
    return Mark(f"{name}.jobset-{run[:6]}", role, Ref(API.kind, pod.namespace, name))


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
        # Under an exclusive topology, a Job's other pods are refused until its first is bound.
        annotations = (each["template"].get("metadata") or {}).get("annotations") or {}
        exclusive = EXCLUSIVE in annotations or EXCLUSIVE in spec["annotations"]
        roles[each["name"]] = role_of(
            job.get("template"),
            replicas * min(at_once, in_all),
            later=exclusive or (in_order and bool(roles)) or (stage, False) in needs,
            runs=replicas * in_all,
            stage=stage,
        )
    return Demand(roles)


API = Api("JobSet.jobset.x-k8s.io", "jobsets", ("v1alpha2",), _read)
