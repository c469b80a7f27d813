"""A LeaderWorkerSet: each leader and its workers."""

from dataclasses import replace

from reconciler.model.json import Json
from reconciler.model.meta import digest
from reconciler.model.sources.base import Api, Demand, Mark, Marked, Ref, Role, counted, role_of

_PREFIX = "leaderworkerset.sigs.k8s.io/"
SIZE = _PREFIX + "size"
_LEADER, _WORKERS = "leader", "workers"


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


def _read(spec: Json) -> Demand:
    templates = spec["leaderWorkerTemplate"]
    worker = templates["workerTemplate"]
    leader = role_of(templates.get("leaderTemplate") or worker, 1)
    return Demand({_LEADER: leader, _WORKERS: role_of(worker, 0, later=True)})


API = Api("LeaderWorkerSet.leaderworkerset.x-k8s.io", "leaderworkersets", ("v1",), _read)
