"""All the sources of gangs, in their order of precedence, and what a pod's metadata comes to.

Where a pod declares a gang in several ways, YuniKorn's annotations win, then a pod group, and then
its workload. A group of one member does not cancel `gang-reconciler/gang`. Such a gang is an
application of its own, with an id such as `training.job-3fa2c1`.

A pod waits for a group that does not exist yet. Members that have succeeded count towards the
minimum, unless a whole minimum of them has. A pod's own queue and PriorityClass win over its
group's. A group cannot give a system priority, nor raise one where a ResourceQuota goes by
PriorityClass. The scheduler writes the status of a PodGroup that has pods of its own.

With a negative, unreadable or too large minimum, members that disagree on it, or a group in another
namespace, the pods wait with the reason `InvalidGang`. A pod with KAI's `pod-group-name` starts on
its own, with a warning. So does a pod that has no group, but has
`scheduling.volcano.sh/group-min-member`, `ray.io/gang-scheduling-enabled` or a LeaderWorkerSet's
size.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.decoding.objects import UNREAD
from reconciler.model import keys, topology_requests
from reconciler.model.config.findings import quote
from reconciler.model.declaration import MAX_GROUPS
from reconciler.model.json import Json
from reconciler.model.limits import past, too_many_values
from reconciler.model.sources import (
    coscheduling,
    counts,
    job,
    jobset,
    kubeflow,
    leader_worker_set,
    native,
    ray,
    volcano,
)
from reconciler.model.sources.base import (
    GangDemand,
    Member,
    Membership,
    PodMeta,
    SourceKind,
    Stored,
    counted,
)
from reconciler.model.sources.ignored import KEYS as IGNORED_KEYS
from reconciler.model.sources.ignored import ignored as ignored_anywhere

MAX_SPEC_VALUES = 30_000
"""Values in the spec of a PodGroup or of an operator's workload."""
APIS = {
    api.kind: api
    for api in (
        native.API,
        volcano.API,
        coscheduling.API,
        coscheduling.OLDER_API,
        jobset.API,
        jobset.TRAIN_JOB,
        leader_worker_set.API,
        *kubeflow.APIS,
        ray.CLUSTER,
        ray.JOB,
    )
}
_GROUPS = (
    native.membership_of,
    volcano.membership_of,
    coscheduling.membership_of,
    counts.membership_of,
)
_WORKLOADS = (
    jobset.membership_of,
    leader_worker_set.membership_of,
    kubeflow.membership_of,
    ray.membership_of,
    job.membership_of,
)
# Keys that ask for a gang, but do not say enough or belong to an API that we do not read.
_UNHEEDED = (
    "pod-group-name",  # KAI's
    "scheduling.volcano.sh/group-min-member",
    "ray.io/gang-scheduling-enabled",
    leader_worker_set.SIZE,
)
KEYS = frozenset(
    (
        keys.GANG,
        keys.RECOVERY_TIMEOUT,
        *jobset.KEYS,
        *volcano.KEYS,
        *coscheduling.KEYS,
        *counts.KEYS,
        *leader_worker_set.KEYS,
        *_UNHEEDED,
        *IGNORED_KEYS,
        *topology_requests.KEYS,
        topology_requests.RANK_OFFSET,
    )
)
"""The annotations that sources read."""
LABELS = KEYS | {jobset.NAME, leader_worker_set.NAME, kubeflow.NAME, ray.CLUSTER_NAME, ray.JOB_NAME}
"""The labels of which a pod with no such annotation needs one to concern a source."""
# On an operator's workload, these stand for all its pods. So does a topology.
_INHERITED = (
    *(keys.GANG, keys.RECOVERY_TIMEOUT, keys.GANG_STYLE),
    *(keys.OPPORTUNISTIC, keys.MOVABLE, keys.HOLD),
)
_NO_ANNOTATIONS: Mapping[str, str] = {}


def kept_annotations(annotations: Mapping[str, str], spec: Json) -> Mapping[str, str]:
    """Return the annotations and fields of a pod that sources read. It runs for every event."""
    names_volcano = spec.get("schedulerName") == volcano.SCHEDULER
    if KEYS.isdisjoint(annotations) and "schedulingGroup" not in spec and not names_volcano:
        return _NO_ANNOTATIONS
    kept = {key: value for key, value in annotations.items() if key in KEYS}
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        kept[native.FIELD] = name
    if names_volcano:
        kept[volcano.FIELD] = volcano.SCHEDULER
    return kept


def group_memberships(pod: PodMeta) -> Iterator[Membership]:
    """Return the pod's groups, those that somebody chose before those that Volcano has made."""
    found = filter(None, (read(pod) for read in _GROUPS))
    return iter(sorted(found, key=lambda each: each.automatic))


def workload_membership(pod: PodMeta) -> Membership | None:
    return next(filter(None, (read(pod) for read in _WORKLOADS)), None)


def membership(
    pod: PodMeta,
    group: Membership | None,
    workload: Membership | None,
    app_id: str | None,
    infer: bool,
) -> Member | None:
    if group is not None:
        return Member(group, workload, group.minimum, fault=group.fault)
    asked = pod.says(keys.GANG)
    if asked is None or asked.lower() == "false":
        inferred = workload and infer and asked is None
        return Member(None, workload, fault=workload.fault) if workload and inferred else None
    count, fault = read_gang_annotation(asked)
    if workload is not None:
        return Member(None, workload, count, True, fault or workload.fault)
    name = app_id or (pod.owner and f"{pod.owner.name}-{pod.owner.uid[-6:]}")
    if not (fault or (name and count)):
        fault = (
            f"{keys.GANG} finds 0 workloads to take a size from. Outside a Job, JobSet, "
            "LeaderWorkerSet, Kubeflow job or RayCluster, give it the number of members, on pods "
            "with one owner or application id"
        )
    return Member(
        Membership(f"{name or 'unnamed'}.gang", automatic=not app_id), None, count, fault=fault
    )


def read_gang_annotation(text: str) -> tuple[int | None, str | None]:
    """Return the minimum that the annotation gives, if any, and its fault."""
    if text.lower() in ("true", "false"):
        return None, None
    if count := counted(Membership(""), keys.GANG, text).minimum:
        return count, None
    return None, f'{keys.GANG} is {quote(text)}, and must be "true", "false" or a number above 0'


def ignored(pod: PodMeta) -> tuple[str, ...]:
    """Return warnings of other schedulers' keys that do nothing, in a gang or out of one."""
    return ignored_anywhere(pod) + volcano.unread(pod)


def unheeded(pod: PodMeta, *, alone: bool) -> tuple[str, ...]:
    """Return the warnings for a pod that is in no gang."""
    notes = ignored(pod) + tuple(
        f"{each.said_by} keeps it beside no other pod, since it has no application id or owner"
        for each in topology_requests.read_topology_requests(pod.annotations).requests[:1]
        if alone
    )
    if (pod.says(keys.GANG) or "").lower() == "false":
        return notes
    return notes + tuple(
        f'{key} makes no gang here, so the pod starts on its own. Add {keys.GANG}: "true", or the '
        "number of members, to the pods' annotations"
        for key in _UNHEEDED
        if pod.says(key) not in (None, "1", "false")
    )


def _demand_of(api: SourceKind, obj: Json) -> GangDemand:
    meta, spec = obj["metadata"], obj.get("spec") or {}
    if not (excess := meta.get(UNREAD) or too_many_values(spec, "its spec", MAX_SPEC_VALUES)):
        demand = api.read({**spec, "metadata": meta, "status": obj.get("status") or {}})
        topologies = sum(len(each.requests) for each in demand.topology_requests)
        excess = (
            past(len(demand.roles), "roles", MAX_GROUPS)
            or past(len(demand.resources), "resources", MAX_GROUPS)
            or past(topologies, "topology constraints", MAX_GROUPS)
        )
    if excess:
        raise ValueError(f"it has {excess}")
    return demand


def read_object(api: SourceKind, obj: Json) -> Stored:
    meta = obj["metadata"]
    try:
        demand = _demand_of(api, obj)
    except ValueError as error:
        demand = GangDemand(fault=str(error)[:300])
    except (KeyError, TypeError, AttributeError) as error:  # a CRD's schema may check nothing
        demand = GangDemand(fault=f"a field is missing or of the wrong type ({error!s:.100})")
    if (
        own := topology_requests.read_topology_requests(meta.get("annotations") or {})
    ) is not topology_requests.NO_TOPOLOGY_REQUESTS:
        demand = replace(demand, topology_requests=(*demand.topology_requests, own))
    said = PodMeta.by(meta)
    if inherited := {key: text for key in _INHERITED if (text := said.says(key))}:
        demand = replace(demand, annotations=inherited)
    if demand.queue is None and (queue := said.says(keys.QUEUE)):
        demand = replace(demand, queue=queue)
    status = (obj.get("status") or {}) if api.status else {}
    version, generation = meta["resourceVersion"], meta.get("generation", 0)
    return Stored(obj["apiVersion"], meta["uid"], version, generation, demand, status)
