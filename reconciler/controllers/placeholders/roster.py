"""A gang's pods sorted by what they are doing, and the slots that each group still owes."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from reconciler.controllers.filing import check
from reconciler.controllers.placeholders.gang import Gang
from reconciler.model.declaration import TaskGroup
from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.records import Attempt
from reconciler.model.resources import Resources, describe, largest
from reconciler.model.shape import Template, make_shape
from reconciler.state.applications import Application
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Wait

AGE = attrgetter("created", "sequence")  # as Pod.age_order, without a call for each pod
RECENCY = attrgetter("number", "revision")  # of an attempt
_SENIORITY = attrgetter("created", "name")


@dataclass(slots=True)
class Roster:
    """Each list is in order of age.

    A pod with the gang's id but no gang annotation waits for the gang's start and shares its
    failure, but neither begins an attempt nor keeps one alive.
    """

    running: list[Pod] = field(default_factory=list)  # bound, not ending, and taking part
    bystanders: list[Pod] = field(default_factory=list)  # the same, but with no gang annotation
    ended: list[Pod] = field(default_factory=list)  # finished, or being deleted
    placeholders: list[Pod] = field(default_factory=list)
    pending: list[Pod] = field(init=False)
    joining: list[Pod] = field(init=False)  # pending, and taking part
    live: list[Pod] = field(init=False)  # running, and then joining
    # It hears of the gang's progress, and has its reservation and its victims on record.
    lead: Pod | None = field(init=False)
    record: Attempt | None = field(init=False)  # the latest on any of them

    def set_pending(self, pods: list[Pod]) -> None:
        self.pending, self.joining = pods, list(filter(takes_part, pods))
        self.live = self.running + self.joining
        everyone = pods + self.running + self.bystanders + self.ended + self.placeholders
        records = filter(None, [pod.ours.attempt for pod in everyone])
        self.record = max(records, key=RECENCY, default=None)
        first = self.running[0] if self.running else None
        # Names break ties, since a successor sees the pods of one second in another order.
        waiting = min(self.joining, key=_SENIORITY, default=None)
        self.lead = (
            first if first and not (waiting and waiting.created < first.created) else waiting
        )


@dataclass(slots=True)
class Slots:
    """One group's slots in which no member has been bound yet."""

    group: TaskGroup
    owed: int
    template: Template
    sample: Pod | None  # the member from which the template's size is taken
    members: list[Pod]  # those that take the slots
    blocked: list[tuple[Pod, Wait]]  # those that would, if a gate or a volume let them
    placeholders: list[Pod]

    @property
    def vacancies(self) -> int:
        return self.owed - len(self.members)

    @property
    def size(self) -> str:
        return size_digest((self.sample or self.group).shape.requests)


def take_roster(app: Application) -> Roster:
    roster, pending = Roster(placeholders=sorted(app.placeholders.values(), key=AGE)), []
    for pod in sorted(app.pods.values(), key=AGE):
        if not pod.live:
            roster.ended.append(pod)
        elif pod.node is None:
            pending.append(pod)
        elif takes_part(pod):
            roster.running.append(pod)
        else:
            roster.bystanders.append(pod)
    roster.set_pending(pending)
    return roster


def takes_part(pod: Pod) -> bool:
    return pod.has_gang_marks


def count_by_group(pods: Iterable[Pod]) -> defaultdict[str, int]:
    counts: defaultdict[str, int] = defaultdict(int)
    for pod in pods:
        counts[pod.ours.group or ""] += 1
    return counts


def size_digest(requests: Resources) -> str:
    return digest(describe(requests))


def owed_slots(
    state: LeaderState, gang: Gang, roster: Roster, ended: bool, now: float
) -> list[Slots]:
    """One entry for each declared group. An attempt that has `ended` owes nothing."""
    live = _by_group(sorted(roster.live, key=AGE))
    placeholders = _by_group(pod for pod in roster.placeholders if pod.live)
    result = []
    for name, group in gang.declaration.groups.items() if gang.declaration else ():
        owed = 0 if ended else max(group.min_members - gang.attempt.used.get(name, 0), 0)
        pods, standing = live.get(name, []), placeholders.get(name, [])
        gang.surplus[name] = max(owed - _still_to_run(state, roster, pods), 0) if owed else 0
        owed -= gang.surplus[name]
        sample = _sample(group, pods)
        members, blocked = _take_slots(state, pods, owed, now)
        template = _template(state, gang, group, sample, standing)
        result.append(Slots(group, owed, template, sample, members, blocked, standing))
    return result


def _still_to_run(state: LeaderState, roster: Roster, live: list[Pod]) -> int:
    """At most how many of a group's pods wait or can yet come, if its Job is near its end."""
    owner = live[0].owner if live else None
    job = state.cache.jobs.get(owner.uid) if owner else None
    if job is None or job.completions is None or any(pod.owner != owner for pod in live):
        return sys.maxsize
    seen = sum(pod.phase == "Succeeded" and pod.owner == owner for pod in roster.ended)
    if not (succeeded := max(job.succeeded, seen)):
        return sys.maxsize
    return max(job.completions - succeeded, len(live)) - sum(pod.node is not None for pod in live)


def _by_group(pods: Iterable[Pod]) -> dict[str | None, list[Pod]]:
    groups: dict[str | None, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(pod.ours.group, []).append(pod)
    return groups


def _sample(group: TaskGroup, members: list[Pod]) -> Pod | None:
    """Declared sizes are often wrong, so the first member that differs speaks for the rest."""
    if group.follows_members:
        return next((pod for pod in members if pod.shape is group.shape), None)
    differing = (pod for pod in members if pod.shape.requests != group.shape.requests)
    return next(differing, members[0] if members else None)


def _take_slots(
    state: LeaderState, pods: list[Pod], owed: int, now: float
) -> tuple[list[Pod], list[tuple[Pod, Wait]]]:
    seated, nominated, others, blocked = [], [], [], []
    for pod in pods if owed else ():
        seat = state.seats.of_pod.get(pod.uid)
        if pod.node is not None or (seat is not None and seat.group is None):
            continue
        if (wait := check(state, pod, now)) is not None:
            blocked.append((pod, wait))
        elif seat is not None:
            seated.append(pod)
        elif pod.nominated:
            nominated.append(pod)
        else:
            others.append(pod)
    members = (seated + nominated + others)[:owed]
    return members, blocked[: owed - len(members)]


def _template(
    state: LeaderState, gang: Gang, group: TaskGroup, sample: Pod | None, standing: list[Pod]
) -> Template:
    model = (sample or group).shape
    shape = model.bare or model
    if sample is None:
        # Admission can change a placeholder's size and rules, and will change the member's alike.
        declared, stored = gang.admitted.get(group.name, (shape, shape))
        staying = (pod.shape for pod in standing if pod.uid not in gang.leaving)
        stored = next(staying, stored if declared is shape else shape)
        gang.admitted[group.name] = shape, stored
        shape = make_shape(stored.requests, shape.limits, stored.placement, shape.host_ports)
        requests = shape.requests
    else:
        # Admission can make a placeholder bigger than we asked, as a LimitRange's defaults do.
        size = size_digest(shape.requests) if standing else None
        like = {p.shape for p in standing if p.ours.stands_for and p.ours.stands_for.size == size}
        requests = largest(each.requests for each in (shape, *like)) if like else shape.requests
    if requests != shape.requests:
        shape = make_shape(requests, shape.limits, shape.placement, shape.host_ports)
    shape = state.cache.devices.charging.for_members(gang.app.key.namespace, shape, model)
    template = gang.templates.get(group.name)
    if template is None or template.shape is not shape:
        labels = {**group.labels, **sample.labels} if sample else group.labels
        template = gang.templates[group.name] = Template(gang.app.key.namespace, labels, shape)
    return template
