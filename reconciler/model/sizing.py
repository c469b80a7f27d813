"""From what a source demands, and the pods that exist, to the groups of a declaration."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reconciler.model.declaration import TaskGroup
from reconciler.model.node import MAX_AMOUNT
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, excess, total
from reconciler.model.shape import Shape, make_shape
from reconciler.model.sources import job, jobset, kubeflow, leader_worker_set
from reconciler.model.sources.base import MEMBERS, Demand, Role
from reconciler.model.sources.counts import FAST_ADMISSION

_MAKERS = {("spark-role", "driver"), ("component", "jobmanager")}  # they create the other members
_MOST_GUESSED_SLOTS = 256
_ROUNDING = 0.1  # the share of minResources that operators' sums may be off by


def task_groups(
    demand: Demand, pods: Sequence[Pod], succeeded: Counter[str], begun_with: Mapping[str, int]
) -> dict[str, TaskGroup]:
    """`pods` are the live ones, in the order in which they count towards a quorum."""
    roles = {
        name: replace(role, count=role.count + role.done)
        if begun_with and not role.later
        else _still_to_run(role, succeeded[name])
        for name, role in demand.roles.items()
    }
    if not (roles or begun_with) and not any(p.owner and p.owner.kind == job.KIND for p in pods):
        demand = _rest_of(demand, succeeded)
    by_role: dict[str, list[Pod]] = {}
    for pod in pods:
        by_role.setdefault(_role(pod), []).append(pod)
    counts, unfilled = Counter({name: role.count for name, role in roles.items()}), 0
    if demand.quorum is not None and (not roles or demand.quorum < counts.total()):
        kept = begun_with and sum(begun_with.values()) <= demand.quorum
        counts = _share_out(demand.quorum, begun_with if kept else demand.minimums, pods)
        unfilled = demand.quorum - counts.total()
        for name, role in sorted(roles.items(), key=lambda each: not each[1].later):
            more = max(min(unfilled, role.count - counts[name]), 0)
            counts[name], unfilled = counts[name] + more, unfilled - more
        if unfilled:
            counts[MEMBERS] += unfilled
    groups = {}
    for name in dict.fromkeys((*counts, *by_role)):
        role, present = roles.get(name, Role(0)), by_role.get(name)
        like = present[-1] if present else _expected(role, pods[0])
        awaited = 0 if role.later else counts[name]
        marks = like.annotations if isinstance(like, TaskGroup) else {}
        groups[name] = TaskGroup(name, counts[name], like.shape, like.labels, marks, awaited, True)
    if not roles and (unfilled or demand.resources):
        base = groups.get(MEMBERS) or TaskGroup(MEMBERS, 0, pods[0].shape, {}, {}, 0, True)
        counted = [pod for name, each in by_role.items() for pod in each[: counts[name]]]
        spare = by_role.get(MEMBERS, [])[counts[MEMBERS] :]
        groups[MEMBERS] = _with_later_members(
            base, demand.resources, counted or pods[:1], spare, unfilled
        )
    return groups


def _expected(role: Role, first: Pod) -> TaskGroup | Pod:
    """What the pods of a role that has none yet will be like."""
    if role.like is None:
        return first
    return leader_worker_set.beside_leader(role.like, first.labels, first.shape.placement)


def _role(pod: Pod) -> str:
    return pod.ours.group or MEMBERS


def _still_to_run(role: Role, succeeded: int) -> Role:
    return replace(role, count=max(min(role.count, (role.runs or role.count) - succeeded), 0))


def _rest_of(demand: Demand, succeeded: Counter[str]) -> Demand:
    """Those that succeeded still count for a group that has not run to its end."""
    if not 0 < succeeded.total() < (demand.quorum or 0):
        return demand
    minimums = Counter(demand.minimums) - succeeded
    quorum = max((demand.quorum or 0) - succeeded.total(), minimums.total())
    return replace(demand, quorum=quorum, minimums=minimums, resources={})


def _share_out(quorum: int, minimums: Mapping[str, int], pods: Sequence[Pod]) -> Counter[str]:
    counts, seen = Counter(minimums), Counter[str]()
    left = quorum - counts.total()
    for role in map(_role, pods):
        seen[role] += 1
        if left > 0 and seen[role] > counts[role]:
            counts[role] += 1
            left -= 1
    return counts


def _with_later_members(
    group: TaskGroup, wanted: Resources, counted: Sequence[Pod], spare: list[Pod], unfilled: int
) -> TaskGroup:
    """Adds slots for the pods that will come only once these run, as far as we can tell of them."""
    first = counted[0]
    left = excess(wanted, total(pod.shape.requests for pod in counted))
    if unfilled:
        is_mpi = unfilled == 1 and kubeflow.MPI_LABEL in first.labels.items()  # for its launcher
        if not (is_mpi or any(map(_is_followed, counted))):
            return group
        shape = _share_of(left, unfilled, first) if left or is_mpi else group.shape
        return replace(group, awaited=group.awaited - unfilled, shape=shape)
    if all(amount <= _ROUNDING * wanted[name] for name, amount in left.items()) and not any(
        map(_is_followed, counted)
    ):
        return group
    if spare:  # one has come, so their size is known
        shape, labels = spare[0].shape, spare[0].labels
        ratios = (left.get(n, 0) / size for n, size in shape.requests.items() if n in wanted)
        more = round(min(ratios, default=0))
    else:
        more = _guess_count(left, first.shape.requests) if left else 0
        shape, labels = _share_of(left, more or 1, first), {}
    return (
        replace(group, min_members=group.min_members + more, shape=shape, labels=labels)
        if more
        else group
    )


def _is_followed(pod: Pod) -> bool:
    marks = pod.ours.marks
    return (
        jobset.holds_back_followers(marks)
        or marks.get(FAST_ADMISSION) == "true"
        or not _MAKERS.isdisjoint(pod.labels.items())
    )


def _guess_count(left: Resources, first: Resources) -> int:
    """One for each device if there are any, or else as many as are of the first pod's size."""
    if devices := [amount for name, amount in left.items() if "/" in name]:
        return math.gcd(*devices)
    sizes = {"cpu": 1000, "memory": 2**30, **first}
    count = max(math.ceil(amount / sizes.get(name, amount)) for name, amount in left.items())
    return min(count, _MOST_GUESSED_SLOTS)


def _share_of(left: Resources, count: int, first: Pod) -> Shape:
    size = {
        name: min(amount // count, MAX_AMOUNT) for name, amount in left.items() if amount >= count
    }
    # A driver's node selector is often not its executors'.
    tolerations = first.shape.placement.get("tolerations")
    return make_shape(
        {**size, "pods": 1}, size, {"tolerations": tolerations} if tolerations else {}
    )
