"""The slots that each group of a gang still owes, their size, and the members that take them.

When a member differs from its declaration, the group's remaining slots take its size and placement
rules. A gang near the end of its Job owes only the pods that the Job can still make.
"""

import sys
from collections.abc import Iterable

from reconciler.controllers.filing import check
from reconciler.controllers.placeholders.roster import AGE, Slots, size_digest
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.declaration import TaskGroup
from reconciler.model.pod import Pod
from reconciler.model.resources import largest
from reconciler.model.shape import Template, make_shape
from reconciler.state.reports import WaitReason


def owed_slots(sync: GangSync, ended: bool) -> list[Slots]:
    """Return the slots of each declared group. An attempt that has `ended` owes none."""
    gang, roster = sync.gang, sync.roster
    live = _by_group(sorted(roster.live, key=AGE))
    placeholders = _by_group(pod for pod in roster.placeholders if pod.live)
    result = []
    for name, group in gang.declaration.groups.items() if gang.declaration else ():
        owed = 0 if ended else max(group.min_members - gang.attempt.used.get(name, 0), 0)
        pods, existing = live.get(name, []), placeholders.get(name, [])
        gang.sizes.surplus[name] = max(owed - _still_to_run(sync, pods), 0) if owed else 0
        owed -= gang.sizes.surplus[name]
        sample = _sample(group, pods)
        members, blocked = _fill_slots(sync, group, pods, owed)
        template = _template(sync, group, sample, existing)
        running = [pod for pod in pods if pod.node]
        result.append(Slots(group, owed, template, sample, running, members, blocked, existing))
    return result


def _still_to_run(sync: GangSync, live: list[Pod]) -> int:
    """Return at most how many of a group's pods wait or can yet come, as its Job nears its end."""
    owner = live[0].owner if live else None
    job = sync.state.cache.batch_jobs.get(owner.uid) if owner else None
    if job is None or job.completions is None or any(pod.owner != owner for pod in live):
        return sys.maxsize
    seen = sum(pod.phase == "Succeeded" and pod.owner == owner for pod in sync.roster.ended)
    if not (succeeded := max(job.succeeded, seen)):
        return sys.maxsize
    return max(job.completions - succeeded, len(live)) - sum(pod.node is not None for pod in live)


def _by_group(pods: Iterable[Pod]) -> dict[str | None, list[Pod]]:
    groups: dict[str | None, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(pod.ours.group, []).append(pod)
    return groups


def _sample(group: TaskGroup, members: list[Pod]) -> Pod | None:
    """Return the member whose size the group's slots take.

    Declared sizes are often wrong, so the first member that differs speaks for the rest.
    """
    if group.follows_members:
        return next((pod for pod in members if pod.shape is group.shape), None)
    differing = (pod for pod in members if pod.shape.requests != group.shape.requests)
    return next(differing, members[0] if members else None)


def _fill_slots(
    sync: GangSync, group: TaskGroup, pods: list[Pod], owed: int
) -> tuple[list[Pod], list[tuple[Pod, WaitReason]]]:
    """Return the pods that take the slots, and those that would if nothing blocked them."""
    if not (group.vital or group.vital_absent):
        return _take_slots(sync, pods, owed)
    members, blocked = _take_slots(sync, [pod for pod in pods if pod.uid in group.vital], owed)
    left = max(owed - len(members) - len(blocked) - group.vital_absent, 0)
    more = _take_slots(sync, [pod for pod in pods if pod.uid not in group.vital], left)
    return members + more[0], blocked + more[1]


def _take_slots(
    sync: GangSync, pods: list[Pod], owed: int
) -> tuple[list[Pod], list[tuple[Pod, WaitReason]]]:
    allocated, nominated, others, blocked = [], [], [], []
    for pod in pods if owed else ():
        allocation = sync.state.allocations.of_pod.get(pod.uid)
        if pod.node is not None or (allocation is not None and allocation.group is None):
            continue
        if (wait := check(sync.state, pod, sync.now)) is not None:
            blocked.append((pod, wait))
        elif allocation is not None:
            allocated.append(pod)
        elif pod.nominated:
            nominated.append(pod)
        else:
            others.append(pod)
    members = (allocated + nominated + others)[:owed]
    return members, blocked[: owed - len(members)]


def _template(
    sync: GangSync, group: TaskGroup, sample: Pod | None, existing: list[Pod]
) -> Template:
    gang = sync.gang
    model = (sample or group).shape
    shape, labels = model.bare or model, sample.labels if sample else {}
    if sample is None:
        # Admission can change a placeholder's size and rules, and will change the member's alike.
        declared, stored = gang.sizes.admitted.get(group.name, (shape, shape))
        staying = next((p for p in existing if p.uid not in gang.placeholders.leaving), None)
        stored = staying.shape if staying else stored if declared is shape else shape
        gang.sizes.admitted[group.name] = shape, stored
        # A placeholder also remembers the ports and labels of a member that has ended since.
        if staying and staying.ours.stands_for:
            labels = staying.ours.stands_for.labels
        ports = shape.host_ports or stored.host_ports
        shape = make_shape(stored.requests, shape.limits, stored.placement, ports)
        requests = shape.requests
    else:
        # Admission can make a placeholder bigger than we asked, as a LimitRange's defaults do.
        size = size_digest(shape.requests) if existing else None
        like = {p.shape for p in existing if p.ours.stands_for and p.ours.stands_for.size == size}
        requests = largest(each.requests for each in (shape, *like)) if like else shape.requests
    if requests != shape.requests:
        shape = make_shape(requests, shape.limits, shape.placement, shape.host_ports)
    shape = sync.state.cache.devices.charging.for_members(gang.app.key.namespace, shape, model)
    template = gang.sizes.templates.get(group.name)
    if template is None or template.shape is not shape:
        template = gang.sizes.templates[group.name] = Template(
            gang.app.key.namespace, {**group.labels, **labels}, shape
        )
    return template
