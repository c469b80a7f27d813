"""A LeaderWorkerSet: each leader and its workers."""

from collections import Counter
from dataclasses import replace

from reconciler.model.declaration import MAX_GROUPS
from reconciler.model.json import Json
from reconciler.model.memo import remembered
from reconciler.model.meta import digest, is_qualified_name
from reconciler.model.sources.base import (
    GangDemand,
    Membership,
    PodMeta,
    Ref,
    Role,
    SourceKind,
    Subgroups,
    counted,
    part_name,
    role_of,
)
from reconciler.model.sources.exclusive import Exclusive, hashed

_PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME, SIZE, GROUP_KEY = _PREFIX + "name", _PREFIX + "size", _PREFIX + "group-key"
SUBGROUP_KEY, _SUBGROUP_SIZE = _PREFIX + "subgroup-key", _PREFIX + "subgroup-size"
_SUBGROUP_TOPOLOGY = _PREFIX + "subgroup-exclusive-topology"
KEYS = (SIZE, _SUBGROUP_SIZE, _SUBGROUP_TOPOLOGY)
LEADER, _WORKERS = "leader", "workers"


def membership_of(pod: PodMeta) -> Membership | None:
    name, group = pod.labels.get(NAME), pod.labels.get(_PREFIX + "group-index")
    if not (name and group):
        return None
    revision = digest(pod.labels.get(_PREFIX + "template-revision-hash", ""))[:6]
    membership = Membership(
        f"{name}-{group}.lws-{revision}",
        LEADER if pod.labels.get(_PREFIX + "worker-index") == "0" else _WORKERS,
        Ref(API.kind, pod.namespace, name),
        part=pod.labels.get(_PREFIX + "subgroup-index"),
    )
    if (topology := pod.says(_SUBGROUP_TOPOLOGY)) and is_qualified_name(topology):
        size = counted(membership, _SUBGROUP_SIZE, pod.says(_SUBGROUP_SIZE)).minimum
        membership = membership._replace(
            subgroups=Subgroups(f"{name}-{group}", size, topology) if size else None
        )
    return counted(membership, SIZE, pod.says(SIZE))


def sized(templates: GangDemand | None, size: int, subgroups: Subgroups | None) -> GangDemand:
    """Return the demand of one group of this size.

    The size is the pods' own, as the object's may be that of a later revision.
    """
    demand = templates if templates and not templates.fault else GangDemand()
    workers = demand.roles.get(_WORKERS, Role(0, later=True))
    roles = {
        LEADER: demand.roles.get(LEADER, Role(1, least=1)),
        _WORKERS: replace(workers, count=size - 1),
    }
    if subgroups and size // subgroups.size < MAX_GROUPS:
        for name, (count, exclusive) in _parts(size, subgroups).items():
            roles[name] = replace(workers, count=count, exclusive=exclusive)
    return replace(demand, roles=roles)


@remembered(256)
def _parts(size: int, subgroups: Subgroups) -> dict[str, tuple[int, Exclusive]]:
    """Return each subgroup's number of workers and its exclusive placement, by role.

    The leader is one of the first subgroup, unless the workers alone fill them all.
    """
    leader, each, topology = subgroups
    leaders = 1 if size % each == 0 else 0
    total = size - 1 + leaders
    counts = Counter({n: min(each, total - n * each) for n in range(-(-total // each))})
    counts[0] -= leaders
    return {
        part_name(_WORKERS, n): (count, Exclusive(SUBGROUP_KEY, hashed(leader, n), topology))
        for n, count in counts.items()
    }


def _read(spec: Json) -> GangDemand:
    templates = spec["leaderWorkerTemplate"]
    worker = templates["workerTemplate"]
    leader = role_of(templates.get("leaderTemplate") or worker, 1, least=1)
    return GangDemand({LEADER: leader, _WORKERS: role_of(worker, 0, later=True)})


API = SourceKind("LeaderWorkerSet.leaderworkerset.x-k8s.io", "leaderworkersets", ("v1",), _read)
