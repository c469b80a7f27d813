"""A job's pods as roles, with what a replay needs in order to ask for the same again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from msgspec import structs

from reconciler.model import keys, topology_requests
from reconciler.model.declaration import Declaration
from reconciler.model.history import MAX_COUNT, RoleRecord, Tasks
from reconciler.model.pod import Pod
from reconciler.model.resources import format_resources
from reconciler.model.shape import PLACEMENT_FIELDS, Shape
from reconciler.state.cache import Cache
from reconciler.state.history.observed import Stay

MAX_ROLES = 16
"""Roles in a job's record. Further ones are left out."""
MAX_TASKS = 100
"""Entries in a role's `tasks`. Past that, neighbours are averaged."""
_OF_EVERY_POD = tuple(
    f"node.kubernetes.io/{each}" for each in ("not-ready", "unreachable", "memory-pressure")
)


def sort_into_roles(
    known: Sequence[RoleRecord], stays: Iterable[Stay], declared: Declaration | None
) -> tuple[list[RoleRecord], list[list[Stay]]]:
    """Return the known roles and the new ones, and the stays of each. There may be too many."""
    alike: dict[tuple[str, Shape], list[Stay]] = {}
    for stay in stays:
        alike.setdefault((stay.pod.ours.group or "", stay.pod.shape), []).append(stay)
    roles, members = list(known), [list[Stay]() for _ in known]
    for (name, shape), each in alike.items():
        role = _role(name, shape)
        if shape.pod_rules and shape.pod_rules.selectors:
            role = structs.replace(role, labels=dict(each[0].pod.labels))
        index = next((n for n, old in enumerate(roles[:MAX_ROLES]) if _is_like(old, role)), None)
        if index is None:
            roles.append(role)
            members.append(each)
        else:
            members[index] += each
            if not roles[index].members:
                roles[index] = structs.replace(role, minimum=roles[index].minimum)
    # A declared group takes capacity even if no pod comes for it.
    if declared is not None and declared.groups_text:
        for name in sorted(declared.groups.keys() - {role.name for role in roles}):
            roles.append(_role(name, declared.groups[name].shape))
            members.append([])
    return roles, members


def count_role(
    role: RoleRecord,
    stays: Sequence[Stay],
    members: int,
    declared: Declaration | None,
    submit: float | None,
) -> RoleRecord:
    """Return the role with its newest peak of `members` and, given a `submit`, its tasks."""
    members, minimum = max(members, role.members), role.minimum
    waiting = sum(stay.start is None and stay.end is None for stay in stays)
    if not members:
        waiting = waiting or len(stays) or role.waiting
    if declared is not None and role.name in declared.groups:
        minimum = min(max(minimum, declared.groups[role.name].min_members), MAX_COUNT)
    elif not minimum and any(stay.pod.ours.member for stay in stays):
        minimum = members  # only a leader knows what an operator's object asks for
    tasks = () if minimum or submit is None else _tasks(role.tasks, stays, submit)
    return structs.replace(role, members=members, minimum=minimum, waiting=waiting, tasks=tasks)


def annotations_of(cache: Cache, pod: Pod, declared: Declaration | None) -> dict[str, str]:
    """Return the annotations that would have a bare pod scheduled as this one is."""
    work, found = pod.ours, dict[str, str]()
    if work.member is not None:
        found |= _topology(
            w for each in cache.sources.topology_requests_of(pod) for w in each.requests
        )
    if work.annotations:
        found |= {
            key: text for key, text in work.annotations.items() if key in topology_requests.KEYS
        }
    if declared is not None and declared.parameters_text:
        found[keys.POLICY_PARAMETERS] = declared.parameters_text
    elif work.member is not None:
        found[keys.POLICY_PARAMETERS] = "gangSchedulingStyle=Wait"
    if work.gang_style:
        found[keys.GANG_STYLE] = work.gang_style
    if work.opportunistic:
        found[keys.OPPORTUNISTIC] = "true"
    if work.consent is not None:
        found[keys.MOVABLE] = str(work.consent.is_given).lower()
    of_class = cache.preemptible_classes.get(pod.priority_class)
    if (preemptible := of_class if work.preemptible is None else work.preemptible) is not None:
        found[keys.ALLOW_PREEMPTION] = str(preemptible).lower()
    return found


def _topology(asked: Iterable[topology_requests.TopologyRequest]) -> dict[str, str]:
    found = {}
    for request in asked:
        if isinstance(request.level, str) and not request.size:
            found[keys.REQUIRED_TOPOLOGY if request.required else keys.PREFERRED_TOPOLOGY] = (
                request.level
            )
        elif isinstance(request.level, str) and request.required:
            found |= {
                keys.SEGMENT_TOPOLOGY: request.level,
                keys.SEGMENT_SIZE: str(request.size),
            }
    return found


@lru_cache(maxsize=256)
def _role(name: str, shape: Shape) -> RoleRecord:
    placement = {field: shape.placement.get(field) for field in PLACEMENT_FIELDS}
    tolerations = placement["tolerations"] or ()
    placement["tolerations"] = [t for t in tolerations if t.get("key") not in _OF_EVERY_POD]
    return RoleRecord(
        requests=format_resources({n: a for n, a in shape.requests.items() if n != "pods"}),
        name=name,
        placement={field: value for field, value in placement.items() if value},
        host_ports=tuple((each.ip, each.protocol, each.port) for each in shape.host_ports),
    )


def _is_like(old: RoleRecord, new: RoleRecord) -> bool:
    is_only_declared = bool(old.name) and not (old.members or old.waiting)
    is_equal = (old.requests, old.placement) == (new.requests, new.placement)
    return old.name == new.name and (is_equal or is_only_declared)


def _tasks(known: Sequence[Tasks], stays: Sequence[Stay], submit: float) -> tuple[Tasks, ...]:
    """Return a role's tasks: the known ones that have ended, and these stays.

    Those that were running at the last story are among the stays again.
    """
    ended = Counter({(t.after, t.waited, t.ran): t.count for t in known if t.ran is not None})
    running = Counter[tuple[int, int, int]]()
    for stay in stays:
        if stay.start is not None:
            created = stay.pod.created
            ran = int((stay.end or stay.start) - stay.start)
            times = max(int(created - submit), 0), max(int(stay.start - created), 0), ran
            (running if stay.end is None else ended)[times] += 1
    return (
        *(Tasks(*each) for each in _within_bounds(ended)),
        *(Tasks(after, waited, None, n) for after, waited, _, n in _within_bounds(running)),
    )


def _within_bounds(counts: Counter[tuple[int, int, int]]) -> Iterator[tuple[int, int, int, int]]:
    """Yield each entry with its count or, of too many, means that keep the sum of the run times."""
    least = 1 if len(counts) <= MAX_TASKS else 2 * counts.total() / MAX_TASKS
    sums, pods = [0, 0, 0], 0
    for index, (times, count) in enumerate(sorted(counts.items()), 1):
        sums, pods = [old + new * count for old, new in zip(sums, times, strict=True)], pods + count
        if pods >= least or index == len(counts):
            after, waited, ran = (round(each / pods) for each in sums)
            yield after, waited, ran, pods
            sums, pods = [0, 0, 0], 0
