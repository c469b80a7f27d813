"""A JobSet, and the TrainJob that Kubeflow Trainer makes one for. Each restart is a new gang."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.model.declaration import MAX_GROUPS
from reconciler.model.json import Json
from reconciler.model.limits import past
from reconciler.model.meta import digest
from reconciler.model.sources.base import (
    GangDemand,
    Membership,
    PodMeta,
    Ref,
    Role,
    SourceKind,
    parent_of,
    part_name,
    role_of,
    whole_number,
)
from reconciler.model.sources.exclusive import Exclusive, hashed
from reconciler.model.topology_requests import label_in

_PREFIX = "jobset.sigs.k8s.io/"
_EXCLUSIVE, _BY_SELECTOR = f"alpha.{_PREFIX}exclusive-topology", f"alpha.{_PREFIX}node-selector"
NAME = _PREFIX + "jobset-name"
KEYS = (_EXCLUSIVE, _BY_SELECTOR)


def membership_of(pod: PodMeta) -> Membership | None:
    name, role = pod.labels.get(NAME), pod.labels.get(_PREFIX + "replicatedjob-name")
    if not (name and role):
        return None
    run = digest(*(pod.labels.get(_PREFIX + key, "") for key in ("jobset-uid", "restart-attempt")))
    ref, part = Ref(API.kind, pod.namespace, name), pod.labels.get(_PREFIX + "job-index")
    return Membership(f"{name}.jobset-{run[:6]}", role, ref, part=part)


def delays_followers(annotations: Mapping[str, str]) -> bool:
    """Return whether a Job's other pods are refused until its first is bound."""
    return _EXCLUSIVE in annotations and _BY_SELECTOR not in annotations


def _read(spec: Json) -> GangDemand:
    meta = spec["metadata"]
    in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    roles: dict[str, Role] = {}
    # Jobs that wait for the same others to be complete are one stage.
    after: dict[str, frozenset[str]] = {}
    stages = {frozenset[str](): 0}
    for each in spec.get("replicatedJobs") or ():
        name, job = each["name"], each["template"]["spec"]
        needs = {need["name"]: need.get("status") for need in each.get("dependsOn") or ()}
        complete = frozenset(other for other, status in needs.items() if status == "Complete")
        after[name] = complete.union(*(after[other] for other in needs))
        later = (in_order and bool(roles)) or any(after[other] == after[name] for other in needs)
        replicas = whole_number(each.get("replicas"), "replicas", 1)
        at_once = whole_number(job.get("parallelism"), "parallelism", 1)
        in_all = whole_number(job.get("completions"), "completions", at_once)
        count, stage = min(at_once, in_all), stages.setdefault(after[name], len(stages))
        topology = _exclusive_topology(each["template"].get("metadata") or {}, meta)
        role = role_of(job.get("template"), count, later=later or bool(topology), stage=stage)
        if not (topology and replicas):
            roles[name] = replace(role, count=replicas * count, runs=replicas * in_all)
        elif excess := past(len(roles) + replicas, "Jobs with an exclusive topology", MAX_GROUPS):
            raise ValueError(f"it has {excess}")
        for index in range(replicas) if topology else ():
            key = hashed(meta["namespace"], f"{meta['name']}-{name}-{index}")
            roles[part_name(name, index)] = replace(
                role,
                runs=in_all,
                early=0 if later else 1,
                exclusive=Exclusive(_PREFIX + "job-key", key, topology),
            )
    return GangDemand(roles, parent=parent_of(spec, TRAIN_JOB.kind))


def _exclusive_topology(*metas: Json) -> str:
    annotations = (each.get("annotations") or {} for each in metas)
    return next(
        (label_in(_EXCLUSIVE, each[_EXCLUSIVE]) for each in annotations if delays_followers(each)),
        "",
    )


API = SourceKind("JobSet.jobset.x-k8s.io", "jobsets", ("v1alpha2",), _read)
# Only its annotations are read.
TRAIN_JOB = SourceKind(
    "TrainJob.trainer.kubeflow.org", "trainjobs", ("v1alpha1",), lambda spec: GangDemand()
)
