"""What could be evicted, in groups that go whole, and what each group costs."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import NamedTuple

from reconciler.model.pod import HEAD_GROUPS, Pod, with_claims
from reconciler.model.resources import Resources, total
from reconciler.model.workloads.batch import COMPLETION_INDEX
from reconciler.scheduler.moves.policy import Vacancies, movable_from
from reconciler.scheduler.preemption.budgets import Budgets
from reconciler.scheduler.preemption.grace import OVERDUE_SECONDS, grace_of, leaving_pods, lingers
from reconciler.state.allocations import Allocation
from reconciler.state.applications import Application
from reconciler.state.jobs.job import Job
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Underway
from reconciler.state.queues import Queue

_ELASTIC_LABELS = ("spark-role", "spark-app-selector", "ray.io/node-type")
_Spares = tuple[Hashable, int]  # a task group, and how many members it can spare


class PreemptionScope(NamedTuple):
    """What may be taken from one leaf queue."""

    floors: tuple[Queue, ...] = ()  # their guarantees protect it
    max_priority: float = math.inf
    reclaim: bool = False  # for a guarantee, which a disruption budget can only delay


class Protection(Enum):
    """What keeps a queue's pods from a preemptor."""

    POLICY = auto()
    OFFSET = auto()
    FENCE = auto()
    MIN_RUNTIME = auto()
    GUARANTEE = auto()
    BUDGET = auto()


class Protected(NamedTuple):
    by: Protection
    queue: str


ScopeOf = Callable[[Queue], PreemptionScope | Protection | None]


class Loss(IntEnum):
    """What a job loses with a group, the least first."""

    GRACE = 0  # its owner has deleted the pod already
    PLACEHOLDERS = 1  # of a gang that has not started
    SPARE = 2  # a plain pod, or a member above minMember
    WORKER = 3  # of an elastic gang, which goes on without it
    HEAD = 4  # the driver of an application that is no gang
    GANG = 5  # or any whole job


class Cost(NamedTuple):
    """What evicting a group costs, compared field by field. The lowest goes first."""

    overrides: int  # 1 for its queue's guarantee, 2 for a disruption budget
    unrecorded: bool  # no earlier leader chose it
    opted_out: bool
    for_good: bool  # its job cannot be requeued
    must_wait: bool  # it has not consented to a move, or has nowhere to go
    loss: Loss
    grace_minutes: int
    priority: int
    victims: int
    seniority: tuple[float, int]

    @property
    def grade(self) -> tuple[float, ...]:
        """Return the part of the cost that outweighs any number of victims."""
        return self[:8]


_OF_PLACEHOLDERS = Cost(0, True, False, False, False, Loss.PLACEHOLDERS, 0, 0, 0, (0, 0))


@dataclass(eq=False, slots=True)
class VictimGroup:
    """Pods and allocations that are evicted together or not at all."""

    app: Application
    scope: PreemptionScope
    cost: Cost
    pods: tuple[Pod, ...]  # to evict
    allocations: tuple[Allocation, ...]  # to take away, with their placeholders
    keys: tuple[Hashable, ...]  # of both, in the ledger
    charge: Resources
    spare_of: _Spares | None

    @property
    def patience(self) -> float:
        """Return for how long disruption budgets protect the group."""
        own = self.app.account.queue.spec.properties.budget_patience
        return own if self.scope.reclaim else math.inf


class Candidates:
    """The groups that could be evicted. It is valid until the cluster changes, or `expires`."""

    def __init__(self, state: LeaderState, underway: Underway, now: float) -> None:
        self.state, self.underway, self.budgets = state, underway, Budgets(state.cache)
        terminating = leaving_pods(state.cache, now)
        self.leaving = {pod.uid: pod for pod in (*terminating, *underway.condemned)}
        overdue = ((pod.gone_by or 0) + OVERDUE_SECONDS for pod in terminating)
        self.expires = min(
            [*overdue, *underway.spared.values(), *underway.guarded.values()], default=math.inf
        )
        self.with_young_pods: set[Queue] = set()
        self._now, self._cache = now, state.cache
        self._vacancies = Vacancies(state.cache, state.cache.nodes.free.copy())
        self._found: dict[tuple[Queue, PreemptionScope], list[VictimGroup]] = {}

    @cached_property
    def apps(self) -> dict[Queue, list[Application]]:
        by_leaf: dict[Queue, list[Application]] = {}
        for app in self._cache.apps:
            if app.usage:
                by_leaf.setdefault(app.account.queue, []).append(app)
        return by_leaf

    def in_queue(self, leaf: Queue, scope: PreemptionScope) -> list[VictimGroup]:
        if (leaf, scope) not in self._found:
            self._found[leaf, scope] = [
                group for app in self.apps[leaf] for group in self.of(app, scope, app.pods.values())
            ]
        return self._found[leaf, scope]

    def of(
        self, app: Application, scope: PreemptionScope, pods: Collection[Pod]
    ) -> Iterator[VictimGroup]:
        """Yield the groups that these pods of an application form. A pod can be in several."""
        spared = self.underway.spared

        def in_scope(pod: Pod) -> bool:
            return pod.priority <= scope.max_priority and pod.uid not in spared

        entries, leaving = self._cache.ledger.entries, self.leaving
        counted = (pod for pod in pods if pod.node and pod.uid in entries)
        bound = [pod for pod in counted if pod.uid not in leaving and not pod.permanent]
        for pod in bound:
            if pod.deleting and lingers(self._cache, pod, self._now) and in_scope(pod):
                yield self._alone(app, scope, Loss.GRACE, pod)
        running = [pod for pod in bound if pod.live]
        ripe = [pod for pod in running if in_scope(pod) and not self._is_young(app, pod)]
        gang, jobs = self.state.gangs.get(app), self._cache.jobs.of_pod
        if gang is None or gang.declaration is None:
            vital: dict[Job, None] = {}
            for pod in ripe:
                if (job := jobs[pod.uid]).running > 1 and job.is_vital(pod):
                    vital[job] = None
                else:
                    heads = len(running) > 1 and not app.implicit and _is_head(app, pod)
                    yield self._alone(app, scope, Loss.HEAD if heads else Loss.SPARE, pod)
            for job in vital:
                if all(map(in_scope, members := self._running_of(job, app))):
                    yield self._whole(app, scope, members, ())
            return
        allocations = tuple(gang.allocations)
        # A member with claims can wait for them for minutes, again and again.
        if any(
            s.sent or (s.member and gang.secured and not with_claims(s.occupant))
            for s in allocations
        ):
            return  # it is binding at this moment
        if not running:
            if allocations and all(in_scope(pod) for pod in pods if pod.pending):
                yield self._whole(app, scope, (), allocations)
            return
        groups, counts = gang.declaration.groups, Counter(pod.ours.group for pod in running)
        elastic = is_elastic(app, running)
        indivisible = any(pod.ours.member and pod.ours.member.indivisible for pod in running)
        for pod in () if indivisible else ripe:
            name = pod.ours.group
            if _is_head(app, pod) and (elastic or name not in groups):
                continue
            if jobs[pod.uid].is_vital(pod) or pod.labels.get(COMPLETION_INDEX) == "0":
                continue
            spare = counts[name] - (groups[name].min_members if name and name in groups else 0)
            if spare > 0:
                yield self._alone(app, scope, Loss.SPARE, pod, spare_of=((app, name), spare))
            if elastic:
                yield self._alone(app, scope, Loss.WORKER, pod)
        # A gang is as old as its oldest member, or one new pod now and then would keep it young.
        if ripe and all(map(in_scope, running)):
            # Workers go before their head, which would otherwise take them down unannounced.
            ordered = sorted(running, key=lambda pod: _is_head(app, pod))
            lost = dict.fromkeys(jobs[pod.uid] for pod in running if jobs[pod.uid].is_vital(pod))
            rest = [pod for job in lost for pod in self._running_of(job, app) if in_scope(pod)]
            yield self._whole(app, scope, list(dict.fromkeys(ordered + rest)), allocations)

    def _running_of(self, job: Job, app: Application) -> list[Pod]:
        """Return the job's pods that run in that application's queue, with its head last."""
        apps, entries = self._cache.apps.of_pod, self._cache.ledger.entries
        pods = (
            pod
            for pod in job.live_pods()
            if pod.uid in entries and pod.uid not in self.leaving and not pod.permanent
            if apps[pod.uid].account.queue is app.account.queue
        )
        return sorted(pods, key=lambda pod: pod.is_head)

    def _is_young(self, app: Application, pod: Pod) -> bool:
        """Return whether `preemption.min-runtime` still protects the pod.

        An opportunistic pod has given up that protection, or it could delay a promised start.
        """
        leaf = app.account.queue
        if not (min_runtime := leaf.spec.properties.min_runtime) or is_opportunistic(pod):
            return False
        if young := self._now < (ripens := (pod.ours.bound_at or 0) + min_runtime):
            self.expires = min(self.expires, ripens)
            self.with_young_pods.add(leaf)
        return young

    def _could_move(self, pod: Pod) -> bool:
        return (
            pod.uid in self.state.moves.consenting
            and movable_from(self._cache, pod) <= self._now
            and self._vacancies.exist_for(pod)
        )

    def _alone(
        self,
        app: Application,
        scope: PreemptionScope,
        loss: Loss,
        pod: Pod,
        spare_of: _Spares | None = None,
    ) -> VictimGroup:
        cache, allows = self._cache, pod.ours.preemptible
        if allows is None:
            allows = cache.preemptible_classes.get(pod.priority_class)
        opted_out, minutes = pod.live and allows is False, (grace_of(cache, pod) + 59) // 60 or 1
        for_good = pod.live and cache.jobs.of_pod[pod.uid].why_not_requeued(pod) is not None
        seniority = -pod.created, -pod.sequence
        waits = pod.live and not self._could_move(pod)
        cost = Cost(0, True, opted_out, for_good, waits, loss, minutes, pod.priority, 1, seniority)
        charge = cache.ledger.charge_of(cache.ledger.entries[pod.uid])
        return VictimGroup(app, scope, cost, (pod,), (), (pod.uid,), charge, spare_of)

    def _whole(
        self,
        app: Application,
        scope: PreemptionScope,
        pods: Sequence[Pod],
        allocations: tuple[Allocation, ...],
    ) -> VictimGroup:
        """Return a gang's group. In each respect it costs as much as its dearest member."""
        ledger, loss = self._cache.ledger, Loss.GANG if pods else Loss.PLACEHOLDERS
        costs = [self._alone(app, scope, loss, pod).cost for pod in pods]
        cost = Cost._make(map(max, zip(*costs, strict=True))) if costs else _OF_PLACEHOLDERS
        keys = (
            *(pod.uid for pod in pods),
            *(allocation for allocation in allocations if allocation in ledger.entries),
        )
        charge = total(ledger.charge_of(ledger.entries[key]) for key in keys)
        return VictimGroup(
            app,
            scope,
            cost._replace(victims=len(pods)),
            tuple(pods),
            allocations,
            keys,
            charge,
            None,
        )


def is_opportunistic(pod: Pod) -> bool:
    """Return whether the pod is opportunistic, or was when it took reserved capacity."""
    return pod.ours.opportunistic or pod.ours.borrowed


def _is_head(app: Application, pod: Pod) -> bool:
    if pod.is_head:
        return True
    has_roles = "spark-role" in pod.labels or "ray.io/node-type" in pod.labels
    return not has_roles and pod is app.originator


def is_elastic(app: Application, pods: list[Pod]) -> bool:
    asked = {style.lower() for pod in pods if (style := pod.ours.gang_style)} & {"elastic", "rigid"}
    if asked:
        return asked == {"elastic"}
    if style := app.account.queue.spec.properties.gang_style:
        return style == "elastic"
    return any(
        pod.ours.group in HEAD_GROUPS or not pod.labels.keys().isdisjoint(_ELASTIC_LABELS)
        for pod in pods
    )
