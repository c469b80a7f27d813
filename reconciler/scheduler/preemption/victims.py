"""What could be evicted, in units that go whole, and in the order in which we prefer them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from reconciler.model.pod import HEAD_GROUPS, Pod
from reconciler.scheduler.preemption.laws import ANY_PRIORITY, Reach, ReachOf
from reconciler.state.applications import Application
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue
from reconciler.state.seats import Seat

_ELASTIC_LABELS = ("spark-role", "spark-app-selector", "ray.io/node-type")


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


@dataclass(eq=False)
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

    @cached_property
    def preference(self) -> Cost:
        priority = max((pod.priority for pod in self.pods), default=0)
        created, sequence = min((pod.age_order for pod in self.pods), default=(0, 0))
        harm = not self.recorded, self.opted_out, self.harm
        return Cost(*harm, priority, len(self.pods), (-created, -sequence))


class Victims:
    """What could be evicted from each queue. It holds until the ledger or the config changes."""

    def __init__(self, state: LeaderState, spared: Mapping[str, float], now: float) -> None:
        """The eviction of the `spared` pods has been refused, and is not tried until that time."""
        self.stand_until = min(spared.values(), default=math.inf)
        self._state, self._spared, self._now = state, spared, now
        self._apps: dict[Queue, list[Application]] = {}
        self._found: dict[Hashable, tuple[list[Unit], int]] = {}
        for app in state.cache.apps:
            if app.usage:
                self._apps.setdefault(app.account.queue, []).append(app)

    def within(
        self,
        reach_of: ReachOf,
        asker: Application | None,
        leaving: set[Hashable],
        is_open: Callable[[Reach], bool],
    ) -> tuple[list[Unit], int]:
        """The units in the queues that are open to the asker, and how many pods are in reach."""
        units, count = [], 0
        for queue, apps in self._apps.items():
            if (reach := reach_of(queue)) is None:
                continue
            if not is_open(reach):
                count += queue.meter.used.get("pods", 0)
                continue
            if (queue, reach, len(leaving)) not in self._found:
                found = [unit for app in apps for unit in self._of(app, reach, leaving)]
                self._found[queue, reach, len(leaving)] = (
                    found,
                    len({p for u in found for p in u.pods}),
                )
            found, pods = self._found[queue, reach, len(leaving)]
            own = asker is not None and not asker.implicit and asker.account.queue is queue
            units += [unit for unit in found if unit.app is not asker] if own else found
            count += pods
        return units, count

    def _of(self, app: Application, reach: Reach, leaving: set[Hashable]) -> list[Unit]:
        if wait := app.account.queue.spec.properties.min_runtime:
            ripe = ((pod.ours.bound_at or 0) + wait for pod in app.pods.values())
            self.stand_until = min([self.stand_until, *(each for each in ripe if each > self._now)])
        classes = self._state.cache.preemptible_classes
        units = list(_units(self._state, app, reach, leaving, self._spared, self._now))
        for unit in units:
            unit.opted_out = any(
                classes.get(pod.priority_class) is False
                if pod.ours.preemptible is None
                else not pod.ours.preemptible
                for pod in unit.pods
            )
        return units


def borrowers(
    state: LeaderState,
    keys: Collection[Hashable],
    leaving: set[Hashable],
    spared: Container[str],
    now: float,
) -> list[Unit]:
    """The smallest units that take these opportunistic pods away, and no pod that is not one."""
    wanted, chosen, of_pod = set(keys) - leaving, [], state.cache.apps.of_pod
    for app in dict.fromkeys(of_pod[key] for key in keys if isinstance(key, str) and key in of_pod):
        for unit in _units(state, app, Reach(ANY_PRIORITY, ()), leaving, spared, now):
            if not wanted.isdisjoint(unit.keys) and all(
                pod.ours.opportunistic for pod in unit.pods
            ):
                wanted.difference_update(unit.keys)
                chosen.append(unit)
    return chosen


def _is_young(pod: Pod, min_runtime: float, now: float) -> bool:
    """An opportunistic pod has given up that protection, or it could hold up a promised start."""
    return not pod.ours.opportunistic and now < (pod.ours.bound_at or 0) + min_runtime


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
            and not (min_runtime and _is_young(pod, min_runtime, now))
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
    elastic = is_elastic(app, running)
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
