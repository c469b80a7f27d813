"""What could be evicted, in units that go whole, and in the order in which we prefer them."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from reconciler.model.pod import Pod
from reconciler.policy.preemption.laws import Reach, ReachOf
from reconciler.state.applications import Application
from reconciler.state.leader import LeaderState
from reconciler.state.seats import Seat

_ELASTIC_LABELS = ("spark-role", "spark-app-selector", "ray.io/node-type")
_HEAD_GROUPS = ("spark-driver", "headgroup")
_HEAD_LABELS = {("spark-role", "driver"), ("ray.io/node-type", "head")}


class Harm(IntEnum):
    PLACEHOLDERS = 0  # of a gang that has not started
    SPARE = 1  # a plain pod, or a member above minMember
    WORKER = 2  # of an elastic gang, which goes on without it
    HEAD = 3  # the driver of an application that is no gang
    GANG = 4


class Cost(NamedTuple):
    """Lowest first: the least harm, then the lowest priority, then the least work lost."""

    unrecorded: bool
    opted_out: bool
    harm: Harm
    priority: int
    victims: int
    seniority: tuple[float, int]


@dataclass(slots=True, eq=False)
class Unit:
    app: Application
    reach: Reach
    harm: Harm
    pods: tuple[Pod, ...]  # to evict
    seats: tuple[Seat, ...] = ()  # to take away, with their placeholders
    spare_of: tuple[Hashable, int] | None = None  # a task group, and how many it can spare
    opted_out: bool = False
    recorded: bool = False  # an earlier leader chose it

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """In the ledger."""
        return *(pod.uid for pod in self.pods), *self.seats

    @property
    def preference(self) -> Cost:
        priority = max((pod.priority for pod in self.pods), default=0)
        created, sequence = min((pod.age_order for pod in self.pods), default=(0, 0))
        harm = not self.recorded, self.opted_out, self.harm
        return Cost(*harm, priority, len(self.pods), (-created, -sequence))


def candidates(
    state: LeaderState,
    reach_of: ReachOf,
    asker: Application | None,
    leaving: set[Hashable],
    spared: Container[str],
    now: float,
) -> list[Unit]:
    """The eviction of the `spared` pods has been refused lately."""
    reaches = {}
    units: list[Unit] = []
    for app in state.cache.apps:
        if not app.usage or (app is asker and not app.implicit):
            continue
        queue = app.account.queue
        if queue not in reaches:
            reaches[queue] = reach_of(queue)
        if (reach := reaches[queue]) is not None:
            units += _units(state, app, reach, leaving, spared, now)
    classes = state.cache.preemptible_classes
    for unit in units:
        unit.opted_out = any(
            classes.get(pod.priority_class) is False
            if pod.ours.preemptible is None
            else not pod.ours.preemptible
            for pod in unit.pods
        )
    return units


def _units(
    state: LeaderState,
    app: Application,
    reach: Reach,
    leaving: set[Hashable],
    spared: Container[str],
    now: float,
) -> Iterator[Unit]:
    min_runtime = app.account.queue.spec.properties.min_runtime

    def may_go(pod: Pod) -> bool:
        return (
            pod.priority <= reach.up_to_priority
            and not pod.permanent
            and not (min_runtime and now < (pod.ours.bound_at or 0) + min_runtime)
            and pod.uid not in spared
        )

    running = [p for p in app.pods.values() if p.node and p.live and p.uid not in leaving]
    gang = state.gangs.get(app)
    if gang is None or gang.declaration is None:
        for pod in filter(may_go, running):
            heads = len(running) > 1 and not app.implicit and _is_head(app, pod)
            yield Unit(app, reach, Harm.HEAD if heads else Harm.SPARE, (pod,))
        return
    seats = tuple(gang.seats)
    if any(seat.sent or (seat.member and gang.secured) for seat in seats):
        return  # it is binding at this moment
    waiting = [pod for pod in app.pods.values() if pod.pending]
    if not running:
        if seats and all(pod.priority <= reach.up_to_priority for pod in waiting):
            yield Unit(app, reach, Harm.PLACEHOLDERS, (), seats)
        return
    groups, counts = gang.declaration.groups, Counter(pod.ours.group for pod in running)
    elastic = _is_elastic(app, running)
    for pod in filter(may_go, running):
        name = pod.ours.group
        if _is_head(app, pod) and (elastic or name not in groups):
            continue
        spare = counts[name] - (groups[name].min_members if name and name in groups else 0)
        if spare > 0:
            yield Unit(app, reach, Harm.SPARE, (pod,), spare_of=((app, name), spare))
        if elastic:
            yield Unit(app, reach, Harm.WORKER, (pod,))
    if all(map(may_go, running)):
        # Workers go before their head, which would otherwise take them down unannounced.
        ordered = sorted(running, key=lambda pod: _is_head(app, pod))
        yield Unit(app, reach, Harm.GANG, tuple(ordered), seats)


def _is_head(app: Application, pod: Pod) -> bool:
    if pod.ours.group in _HEAD_GROUPS or not _HEAD_LABELS.isdisjoint(pod.labels.items()):
        return True
    has_roles = "spark-role" in pod.labels or "ray.io/node-type" in pod.labels
    return not has_roles and pod is app.originator


def _is_elastic(app: Application, pods: list[Pod]) -> bool:
    asked = {(pod.ours.gang_style or "").lower() for pod in pods} & {"elastic", "rigid"}
    if asked:
        return asked == {"elastic"}
    if style := app.account.queue.spec.properties.gang_style:
        return style == "elastic"
    return any(
        pod.ours.group in _HEAD_GROUPS or any(label in pod.labels for label in _ELASTIC_LABELS)
        for pod in pods
    )
