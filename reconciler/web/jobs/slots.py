"""A gang's slots, one by one: what is in each, or what it waits for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import repeat
from operator import attrgetter

from reconciler.model.declaration import TaskGroup
from reconciler.model.json import Json
from reconciler.model.pod import Pod
from reconciler.model.records import Attempt
from reconciler.model.sizing import task_groups
from reconciler.state.allocations import Allocation
from reconciler.state.applications import Application
from reconciler.state.cache import Cache
from reconciler.state.gangs import GangStatus
from reconciler.state.jobs.job import Job
from reconciler.web.jobs.members import status_of

_STATES = ("bound", "done", "placeholder", "held", "waiting", "released")


def groups_of(cache: Cache, job: Job, app: Application, gang: GangStatus | None) -> list[Json]:
    """Describe the slots of each task group.

    Without the leader's `gang`, they are worked out from the pods alone.
    """
    of_pod = cache.jobs.of_pod

    def is_of_this_gang(pod: Pod) -> bool:
        """Test a pod's job. Active jobs share their gang, and an ended one had its own."""
        other = of_pod.get(pod.uid)
        return other is job or (job.end is None and other is not None and other.end is None)

    placeholders = app.placeholders.values() if gang or job.end is None else ()
    present = filter(is_of_this_gang, app.pods.values())
    pods = sorted((*present, *placeholders), key=attrgetter("age_order"))
    if gang is None or gang.declaration is None:
        recorded = (pod.ours.attempt for pod in pods if pod.ours.attempt)
        attempt = max(recorded, key=attrgetter("number", "revision"), default=Attempt())
        gang, groups = GangStatus(attempt, None), _declared(cache, pods, attempt)
    else:
        groups = gang.declaration.groups
    pods_in: dict[str | None, list[Pod]] = defaultdict(list)
    allocations_in: dict[str | None, list[Allocation]] = defaultdict(list)
    for pod in pods:
        pods_in[pod.ours.group].append(pod)
    for allocation in gang.allocations:
        allocations_in[allocation.group].append(allocation)
    vacant = (
        "waiting" if (job.pending or job.running) and gang.attempt.outcome is None else "released"
    )
    return [
        _group(gang, each, pods_in[each.name], allocations_in[each.name], vacant)
        for each in groups.values()
    ]


def _declared(cache: Cache, pods: list[Pod], attempt: Attempt) -> Mapping[str, TaskGroup]:
    members = [pod for pod in pods if pod.ours.member and pod.live]
    if not (members and (member := members[0].ours.member)):
        declarations = (pod.ours.declaration for pod in pods)
        return next((each.groups for each in declarations if each and each.groups), {})
    demand = cache.sources.demand_of(member)
    if demand is None or demand.fault or member.fault:
        return {}
    succeeded = Counter(pod.ours.group or "" for pod in pods if pod.phase == "Succeeded")
    begun_with = Counter(attempt.used) | Counter(attempt.promised)
    groups = task_groups(demand, members, succeeded, begun_with)
    size = sum(each.min_members for each in groups.values())
    return groups if size <= cache.tuning.max_gang_members else {}


def _group(
    gang: GangStatus, group: TaskGroup, pods: list[Pod], allocations: list[Allocation], vacant: str
) -> Json:
    slots: list[tuple[str, str | None, str | None]] = []

    def fill(state: str, places: Iterable[tuple[str | None, str | None]]) -> None:
        free = range(group.min_members - len(slots))
        slots.extend((state, *place) for _, place in zip(free, places, strict=False))

    members = {pod.uid: pod for pod in pods if not pod.is_placeholder}
    placeholders = {pod.uid: pod for pod in pods if pod.is_placeholder and pod.node and pod.live}
    in_memory = [
        allocation for allocation in allocations if allocation.placeholder not in placeholders
    ]
    allocated = {allocation.member for allocation in allocations}
    ran = [pod for pod in members.values() if pod.node and not pod.live]
    ran = [p for p in ran if p.ours.attempt and p.ours.attempt.number == gang.attempt.number]

    fill("bound", ((pod.name, pod.node) for pod in members.values() if pod.node and pod.live))
    fill("done", ((pod.name, pod.node) for pod in ran))
    fill("done", repeat((None, None), gang.attempt.used.get(group.name, 0) - len(slots)))
    fill("placeholder", ((pod.name, pod.node) for pod in placeholders.values()))
    fill(
        "held",
        ((members[s.member].name if s.member in members else None, s.node) for s in in_memory),
    )
    waiting = (pod for uid, pod in members.items() if pod.pending and uid not in allocated)
    fill("waiting", ((pod.name, None) for pod in waiting))
    fill(vacant, repeat((None, None)))

    counts, endings = Counter(state for state, _, _ in slots), {p.name: status_of(p) for p in ran}

    def slot(state: str, pod: str | None, node: str | None) -> Json:
        ending = endings.get(pod or "", "deleted") if state == "done" else None
        return {"state": state, "pod": pod, "node": node, "ending": ending}

    return {
        "name": group.name,
        "minMember": group.min_members,
        "resources": (gang.templates.get(group.name) or group).shape.requests,
        "counts": {state: counts[state] for state in _STATES},
        "slots": (slot(*each) for each in slots),
    }
