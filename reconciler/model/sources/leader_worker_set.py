"""A LeaderWorkerSet: each leader and its workers."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.model.declaration import TaskGroup
from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.shape import make_shape
from reconciler.model.sources.base import Api, Demand, Mark, Marked, Ref, Role, counted, role_of

_PREFIX = "leaderworkerset.sigs.k8s.io/"
SIZE = _PREFIX + "size"
_GROUP_KEY = _PREFIX + "group-key"
_LEADER, _WORKERS = "leader", "workers"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def mark_of(pod: Marked) -> Mark | None:
    name, group = (pod.labels.get(_PREFIX + key) for key in ("name", "group-index"))
    if not (name and group):
        return None
    revision = digest(pod.labels.get(_PREFIX + "template-revision-hash", ""))[:6]
    role = _LEADER if pod.labels.get(_PREFIX + "worker-index") == "0" else _WORKERS
    mark = Mark(f"{name}-{group}.lws-{revision}", role, Ref(API.kind, pod.namespace, name))
    return counted(mark, SIZE, pod.says(SIZE))


def sized(templates: Demand | None, size: int) -> Demand:
    """The size is the pods' own, as the object's may be that of a later revision."""
    roles = templates.roles if templates else {}
    leader, workers = roles.get(_LEADER, Role(1)), roles.get(_WORKERS, Role(0, later=True))
    return Demand({_LEADER: leader, _WORKERS: replace(workers, count=size - 1)})


def beside_leader(workers: TaskGroup, labels: Mapping[str, str], placement: Json) -> TaskGroup:
    """Under an exclusive topology the workers are sent to their leader's domain, which their
    template does not say. The rules that the operator gave the leader hold their room there."""
    if _GROUP_KEY not in labels:
        return workers
    shape = workers.shape
    affinity = dict(shape.placement.get("affinity") or {})
    for kind in ("podAffinity", "podAntiAffinity"):
        terms = ((placement.get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or ()
        if added := [*filter(_is_about_groups, terms)]:
            own = affinity.get(kind) or {}
            affinity[kind] = own | {_REQUIRED: [*(own.get(_REQUIRED) or ()), *added]}
    if not affinity:
        return workers
    ruled = shape.placement | {"affinity": affinity}
    return replace(
        workers,
        shape=make_shape(shape.requests, shape.limits, ruled, shape.host_ports),
        labels={**workers.labels, _GROUP_KEY: labels[_GROUP_KEY]},
    )


def _is_about_groups(term: Json) -> bool:
    expressions = (term.get("labelSelector") or {}).get("matchExpressions") or ()
    return any(each["key"] == _GROUP_KEY for each in expressions)


def _read(spec: Json) -> Demand:
    templates = spec["leaderWorkerTemplate"]
    worker = templates["workerTemplate"]
    leader = role_of(templates.get("leaderTemplate") or worker, 1)
    return Demand({_LEADER: leader, _WORKERS: role_of(worker, 0, later=True)})


API = Api("LeaderWorkerSet.leaderworkerset.x-k8s.io", "leaderworkersets", ("v1",), _read)
