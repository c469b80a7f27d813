"""A gang's pods, sorted by what they are doing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from reconciler.model.declaration import TaskGroup
from reconciler.model.incarnation import left_over
from reconciler.model.meta import digest
from reconciler.model.pod import Pod
from reconciler.model.records import Attempt
from reconciler.model.resources import Resources, format_resources
from reconciler.model.shape import Template
from reconciler.model.sources.base import Ref, Stored
from reconciler.state.applications import Application
from reconciler.state.reports import WaitReason

AGE = attrgetter("created", "sequence")  # as Pod.age_order, without a call for each pod
RECENCY = attrgetter("number", "revision")  # of an attempt
_SENIORITY = attrgetter("created", "name")


@dataclass(slots=True)
class Roster:
    """A gang's pods by what they are doing, each list in order of age.

    A pod with the gang's id but no gang annotation waits for the gang's start and shares its
    failure, but neither begins an attempt nor keeps one alive.
    """

    running: list[Pod] = field(default_factory=list)  # bound, not ending, and taking part
    bystanders: list[Pod] = field(default_factory=list)  # the same, but taking no part
    ended: list[Pod] = field(default_factory=list)  # finished, or being deleted
    placeholders: list[Pod] = field(default_factory=list)
    pending: list[Pod] = field(init=False)
    joining: list[Pod] = field(init=False)  # pending, and taking part
    live: list[Pod] = field(init=False)  # running, and then joining
    # It hears of the gang's progress, and has its reservation and its victims on record.
    lead: Pod | None = field(init=False)
    first_waiting: Pod | None = field(init=False)
    record: Attempt | None = field(init=False)  # the latest on any of them

    def set_pending(self, pods: list[Pod]) -> None:
        self.pending, self.joining = pods, list(filter(takes_part, pods))
        self.live = self.running + self.joining
        everyone = pods + self.running + self.bystanders + self.ended + self.placeholders
        records = filter(None, [pod.ours.attempt for pod in everyone])
        self.record = max(records, key=RECENCY, default=None)
        first = self.running[0] if self.running else None
        # Names break ties, since a successor sees the pods of one second in another order.
        waiting = self.first_waiting = min(self.joining, key=_SENIORITY, default=None)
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
    running: list[Pod]
    members: list[Pod]  # those that take the slots
    blocked: list[tuple[Pod, WaitReason]]  # those that would, if a gate or a volume let them
    placeholders: list[Pod]

    @property
    def vacancies(self) -> int:
        return self.owed - len(self.members)

    @property
    def size(self) -> str:
        return size_digest((self.sample or self.group).shape.requests)


def take_roster(app: Application, objects: Mapping[Ref, Stored]) -> Roster:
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
    if roster.running and pending and (old := left_over(roster.running, pending, objects)):
        roster.bystanders += [pod for pod in roster.running if pod.uid in old]
        roster.running = [pod for pod in roster.running if pod.uid not in old]
    roster.set_pending(pending)
    return roster


def takes_part(pod: Pod) -> bool:
    return pod.has_gang_metadata


def count_by_group(pods: Iterable[Pod]) -> defaultdict[str, int]:
    counts: defaultdict[str, int] = defaultdict(int)
    for pod in pods:
        counts[pod.ours.group or ""] += 1
    return counts


def size_digest(requests: Resources) -> str:
    """Return a digest of the requests. Placeholders store it, so its text must never change."""
    parts = (f"{name} {text}" for name, text in sorted(format_resources(requests).items()))
    return digest(", ".join(parts) or "nothing")
