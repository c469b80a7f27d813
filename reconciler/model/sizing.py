"""From what a source demands, and the pods that exist, to the groups of a declaration.

One rule serves every source:

1. The gang is all the roles of its workload, unless a smaller quorum is given.
2. A quorum is filled with each role's minimum, then with the pods that bring the devices of
   `minResources`, and then with the oldest. A member that does not exist yet is counted once.
3. When no member is missing, what is left of `minResources` is added as further slots.

A slot has the size of its group's members, or else of their template, or else a share of that rest.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from reconciler.model.declaration import TaskGroup
from reconciler.model.node import MAX_AMOUNT
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, excess, total
from reconciler.model.shape import Shape, make_shape
from reconciler.model.sources import job, jobset, kubeflow, leader_worker_set
from reconciler.model.sources.base import MEMBERS, GangDemand, PodMeta, Role
from reconciler.model.sources.counts import FAST_ADMISSION
from reconciler.model.sources.exclusive import Exclusive, exclusive_by, placed_exclusively

_MAKERS = {("spark-role", "driver"), ("component", "jobmanager")}  # they create the other members
_MOST_INFERRED_SLOTS = 256
_ROUNDING = 0.1  # the share of minResources that operators' sums may be off by, but for devices


class _Quorum:
    """Which pods count towards a gang's minimum, and how many slots each task group has."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.chosen: dict[str, Pod] = {}  # by UID
        self.vital: set[str] = set()
        self.vital_absent = 0  # of the group MEMBERS
        self.unfilled = 0  # slots of that group which are of no known role, and have no pod

    def take(self, pods: Iterable[Pod], *, vital: bool = False) -> None:
        for pod in pods:
            self.chosen[pod.uid] = pod
            self.counts[_group(pod)] += 1
            if vital or _leads(pod):
                self.vital.add(pod.uid)

    def others(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self.chosen]

    def lacks(self, wanted: Resources) -> Resources:
        return excess(wanted, total(pod.shape.requests for pod in self.chosen.values()))


def in_order(pods: Iterable[Pod]) -> list[Pod]:
    """Return a gang's live pods in the order in which they count towards its minimum."""
    return sorted(
        pods, key=lambda p: (not _leads(p), p.node is None, bool(p.ours.gates), p.age_order)
    )


def latest_revision(pods: Sequence[Pod]) -> Sequence[Pod]:
    """Return the pods that speak for the gang: all, but of a Deployment's only the newest kind."""
    if pods[0].owner is None or pods[0].owner.kind != "ReplicaSet":
        return pods
    newest = max(pods, key=lambda pod: pod.age_order)
    if (name := _deployment(newest)) is None:
        return pods
    return [pod for pod in pods if pod.owner == newest.owner or _deployment(pod) != name]


def _deployment(pod: Pod) -> str | None:
    return PodMeta(pod.namespace, pod.labels, {}, pod.owner).deployment


def task_groups(
    demand: GangDemand, pods: Sequence[Pod], succeeded: Counter[str], begun_with: Mapping[str, int]
) -> dict[str, TaskGroup]:
    """Return a gang's groups, given its live `pods`. `succeeded` and `begun_with` are by group."""
    pods = in_order(pods)
    roles = {
        name: replace(role, count=role.count + role.done)
        if begun_with and not role.later
        else _still_to_run(role, succeeded[name])
        for name, role in demand.roles.items()
    }
    if not (roles or begun_with or any(job.is_batch_job(p.owner, p.labels) for p in pods)):
        demand = _rest_of(demand, succeeded)
    by_group: dict[str, list[Pod]] = {}
    for pod in pods:
        by_group.setdefault(_group(pod), []).append(pod)
    quorum = _quorum(demand, roles, pods, by_group, begun_with)
    last = {_group(pod): pod for pod in quorum.chosen.values()}
    groups = {}
    for name in dict.fromkeys((*roles, *quorum.counts, *by_group)):
        role, count, present = roles.get(name, Role(0)), quorum.counts[name], by_group.get(name)
        like = last.get(name, present[-1]) if present else _expected(role, pods[0])
        awaited = min(role.early, count) if role.later else count
        annotations = like.annotations if isinstance(like, TaskGroup) else {}
        groups[name] = TaskGroup(name, count, like.shape, like.labels, annotations, awaited, True)
        exclusive = role.exclusive or _subgroup_of_leader(name, like)
        if exclusive and exclusive.label in like.labels:
            groups[name] = replace(groups[name], own_domain=(exclusive.topology, exclusive.value))
    if not roles and (more := _with_later_members(groups, demand.resources, pods, quorum)):
        groups[more.name] = more
    for name, present in by_group.items():
        absent = quorum.vital_absent if name == MEMBERS and not begun_with else 0
        if len(present) + absent > groups[name].min_members:
            vital = frozenset(pod.uid for pod in present if pod.uid in quorum.vital)
            groups[name] = replace(groups[name], vital=vital, vital_absent=absent)
    return groups


def least_of(roles: Mapping[str, Role], quorum: int) -> dict[str, int]:
    """Return how many of each role a quorum of that size has to include."""
    minimums = {}
    for name, role in roles.items():
        if count := min(role.least, role.count, quorum):
            minimums[name], quorum = count, quorum - count
    return minimums


def _quorum(
    demand: GangDemand,
    roles: Mapping[str, Role],
    pods: Sequence[Pod],
    by_group: Mapping[str, list[Pod]],
    begun_with: Mapping[str, int],
) -> _Quorum:
    quorum, size = _Quorum(), demand.quorum
    if size is None or (roles and size >= sum(role.count for role in roles.values())):
        for name, role in roles.items():
            quorum.take(by_group.get(name, [])[: role.count])
            quorum.counts[name] = role.count
        return quorum
    if demand.pooled:
        _take_pooled_minimums(quorum, demand.minimums, pods)
    else:
        is_kept = begun_with and sum(begun_with.values()) <= size
        for name, count in (
            begun_with if is_kept else demand.minimums or least_of(roles, size)
        ).items():
            if name != MEMBERS:
                quorum.take(by_group.get(name, [])[:count])
                quorum.counts[name] = count
    if len(newest := latest_revision(pods)) < len(pods):
        quorum.take(quorum.others(newest)[: size - quorum.counts.total()], vital=True)
    _take_devices(quorum, demand.resources, pods, size)
    quorum.take(quorum.others(pods)[: size - quorum.counts.total()])
    unfilled = size - quorum.counts.total()
    for name, role in sorted(roles.items(), key=lambda each: not each[1].later):
        more = max(min(unfilled, role.count - quorum.counts[name]), 0)
        quorum.counts[name], unfilled = quorum.counts[name] + more, unfilled - more
    if unfilled:
        quorum.counts[MEMBERS] += unfilled
        quorum.unfilled = unfilled
    return quorum


def _take_pooled_minimums(
    quorum: _Quorum, minimums: Mapping[str, int], pods: Sequence[Pod]
) -> None:
    missing = Counter(minimums)
    for pod in pods:
        if (member := pod.ours.member) and missing[member.role] > 0:
            missing[member.role] -= 1
            quorum.take([pod], vital=True)
    quorum.vital_absent = missing.total()
    quorum.counts[MEMBERS] += quorum.vital_absent


def _take_devices(quorum: _Quorum, wanted: Resources, pods: Sequence[Pod], size: int) -> None:
    lacking, free = _devices(quorum.lacks(wanted)), size - quorum.counts.total()
    for pod in quorum.others(pods) if lacking else ():
        # A driver has no device, and is a member all the same.
        if free > 0 and (_leads(pod) or not lacking.keys().isdisjoint(pod.shape.requests)):
            quorum.take([pod], vital=True)
            lacking, free = excess(lacking, pod.shape.requests), free - 1


def _expected(role: Role, first: Pod) -> TaskGroup | Pod:
    """Return what the pods of a role that has none yet will be like."""
    if (like := role.like) is None:
        return first
    # Workers are sent to their leader's domain.
    leaders = exclusive_by(leader_worker_set.GROUP_KEY, first.labels, first.shape.placement)
    for exclusive in filter(None, (role.exclusive, leaders)):
        like = placed_exclusively(like, exclusive)
    return like


def _subgroup_of_leader(role: str, like: TaskGroup | Pod) -> Exclusive | None:
    if role != leader_worker_set.LEADER:
        return None
    return exclusive_by(leader_worker_set.SUBGROUP_KEY, like.labels, like.shape.placement)


def _group(pod: Pod) -> str:
    return pod.ours.group or MEMBERS


def _leads(pod: Pod) -> bool:
    return pod.is_head or kubeflow.FIRST_REPLICA in pod.labels.items()


def _devices(amounts: Resources) -> Resources:
    return {name: amount for name, amount in amounts.items() if "/" in name}


def _still_to_run(role: Role, succeeded: int) -> Role:
    return replace(role, count=max(min(role.count, (role.runs or role.count) - succeeded), 0))


def _rest_of(demand: GangDemand, succeeded: Counter[str]) -> GangDemand:
    """Return the demand less the members that have succeeded, unless all of the quorum has."""
    if not 0 < succeeded.total() < (demand.quorum or 0):
        return demand
    minimums = Counter[str]() if demand.pooled else Counter(demand.minimums) - succeeded
    quorum = max((demand.quorum or 0) - succeeded.total(), minimums.total())
    return replace(demand, quorum=quorum, minimums=minimums, resources={})


def _with_later_members(
    groups: Mapping[str, TaskGroup], wanted: Resources, pods: Sequence[Pod], quorum: _Quorum
) -> TaskGroup | None:
    """Return the group that has slots for pods which come only once these run, if one has."""
    counted = list(quorum.chosen.values()) or pods[:1]
    first, left = counted[0], excess(wanted, total(pod.shape.requests for pod in counted))
    group = groups.get(MEMBERS) or TaskGroup(MEMBERS, 0, first.shape, {}, {}, 0, True)
    if unfilled := quorum.unfilled:
        is_mpi = unfilled == 1 and kubeflow.MPI_LABEL in first.labels.items()  # for its launcher
        if not (is_mpi or any(map(_is_followed, counted))):
            return None
        shape = _share_of(left, unfilled, first) if left or is_mpi else group.shape
        return replace(group, awaited=group.awaited - unfilled, shape=shape)
    if not left or len(quorum.chosen) < quorum.counts.total():
        return None  # the members that are awaited will bring the rest
    is_rounding = all(amount <= _ROUNDING * wanted[name] for name, amount in left.items())
    if is_rounding and not _devices(left) and not any(map(_is_followed, counted)):
        return None
    # Operators add up devices and CPUs well, and memory less so: Spark's 512m is half a byte.
    measure = next(iter(_devices(left)), "cpu" if "cpu" in left else min(left))
    if spare := [pod for pod in quorum.others(pods) if measure in pod.shape.requests]:
        group, shape, labels = groups[_group(spare[0])], spare[0].shape, spare[0].labels
        ratio = left[measure] / shape.requests[measure]
        more = math.ceil(ratio) if "/" in measure else round(ratio)
        quorum.vital.update(pod.uid for pod in spare[:more])
    else:
        more = _inferred_count(left, first.shape.requests)
        shape, labels = _share_of(left, more, first), {}
    if not more:
        return None
    return replace(group, min_members=group.min_members + more, shape=shape, labels=labels)


def _is_followed(pod: Pod) -> bool:
    annotations = pod.ours.annotations
    return (
        jobset.delays_followers(annotations)
        or annotations.get(FAST_ADMISSION) == "true"
        or not _MAKERS.isdisjoint(pod.labels.items())
    )


def _inferred_count(left: Resources, first: Resources) -> int:
    """Return how many slots the rest is for: by its devices, or else by the first pod's size."""
    if devices := _devices(left):
        return math.gcd(*devices.values())
    sizes = {"cpu": 1000, "memory": 2**30, **first}
    count = max(math.ceil(amount / sizes.get(name, amount)) for name, amount in left.items())
    return min(count, _MOST_INFERRED_SLOTS)


def _share_of(left: Resources, count: int, first: Pod) -> Shape:
    size = {
        name: min(amount // count, MAX_AMOUNT) for name, amount in left.items() if amount >= count
    }
    # A driver's node selector is often not its executors'.
    tolerations = first.shape.placement.get("tolerations")
    return make_shape(
        {**size, "pods": 1}, size, {"tolerations": tolerations} if tolerations else {}
    )
