"""How far a queue's guarantee protects its pods from a preemptor."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set
from typing import NamedTuple

from reconciler.model.resources import Resources, split_model
from reconciler.scheduler.placement.fit import with_capacity
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.placement.plan import capacity
from reconciler.scheduler.preemption.victims import VictimGroup
from reconciler.scheduler.quota import shortages
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts, Mask
from reconciler.state.queues import Queue


class WantedResources(NamedTuple):
    """The names of the resources that a preemptor wants, lacks and is owed."""

    resources: Set[str] = frozenset()  # a victim's queue must be over its guarantee of one
    lacking: Set[str] = frozenset()
    owed: Set[str] = frozenset()  # lacking, and guaranteed to the preemptor

    @property
    def all_owed(self) -> bool:
        """Return whether all that it lacks is owed, so no other guarantee protects a victim."""
        return bool(self.owed) and self.owed == self.lacking


def wanted_by(cache: Cache, ask: Ask, free: Amounts, among: Mask) -> WantedResources:
    """Return what the ask lacks, on those nodes or in quota."""
    nodes, short = cache.nodes, {each.resource for each in shortages(ask.app, ask.requests)}
    for shape, count in ask.members.items():
        usable = with_capacity(
            nodes, nodes.allocatable, shape.requests, allowed(nodes, shape) & among
        )
        for name, amount in shape.requests.items():
            if capacity(nodes, free, {name: amount}, usable).sum() < count:
                short.add(name)
    guaranteed = {n for queue in ask.app.account.queue.lineage() for n in queue.spec.guaranteed}
    # There is enough, but not in one domain.
    if not short and ask.layout and ask.layout.colocations:
        short = guaranteed & ask.requests.keys()
    lacking: set[str] = set()
    owed: set[str] = set()
    for resource in {split_model(name)[0] for name in short}:
        # A guarantee of a model outweighs the victims' guarantees of the resource at large.
        names = {name for name in ask.requests if split_model(name)[0] == resource}
        names = (names - {resource}) & guaranteed or names
        lacking |= names
        owed |= set() if guaranteed.isdisjoint(names) else names
    # A victim could take straight back what the ask is not guaranteed.
    return WantedResources(owed if owed and owed == lacking else ask.requests.keys(), lacking, owed)


def excess(queue: Queue, name: str) -> int:
    return queue.quota.used.get(name, 0) - queue.spec.guaranteed[name]


def has_borrowed_nothing(queue: Queue, wanted: WantedResources) -> bool:
    """Return True only if `keeps_floor` would refuse every victim that is of any use."""
    covered = wanted.all_owed and queue.spec.guaranteed.keys() >= wanted.owed
    return covered and all(excess(queue, name) <= 0 for name in wanted.owed)


def keeps_floor(queue: Queue, before: Resources, taken: Resources, wanted: WantedResources) -> bool:
    """Return whether a queue that used `before` when planning began can now give up `taken`."""
    guaranteed = queue.spec.guaranteed
    concerned = guaranteed.keys() & taken.keys()
    if wanted.all_owed:
        concerned &= wanted.owed
    if not concerned:
        return True
    return any(excess(queue, name) > 0 for name in concerned & wanted.resources) and all(
        excess(queue, name) >= taken[name]
        for name in concerned
        if before.get(name, 0) >= guaranteed[name] or split_model(name)[1]
    )


def crossable(groups: Iterable[VictimGroup], wanted: WantedResources) -> frozenset[Queue]:
    """Return the queues that cannot give back what they have borrowed and keep their floor.

    Their groups are too large for that, and being large must not make a borrower safe.
    """
    behind: defaultdict[Queue, list[VictimGroup]] = defaultdict(list)
    for group in groups if wanted.owed else ():
        for queue in group.scope.floors:
            behind[queue].append(group)

    def stays_over(queue: Queue, name: str) -> bool:
        over = left = excess(queue, name)
        counted: set[Hashable] = set()
        for group in behind[queue]:
            if group.charge.get(name, 0) <= over and counted.isdisjoint(group.keys):
                counted.update(group.keys)
                left -= group.charge.get(name, 0)
        return left > 0

    enough = any if wanted.all_owed else all
    return frozenset(
        queue
        for queue in behind
        if enough(stays_over(queue, n) for n in queue.spec.guaranteed.keys() & wanted.lacking)
    )


def may_cross(queue: Queue, taken: Resources, wanted: WantedResources) -> bool:
    """Return whether a crossable queue is still borrowing what `taken` would free."""
    concerned = queue.spec.guaranteed.keys() & taken.keys() & wanted.lacking
    within = {name for name in concerned if excess(queue, name) <= 0}
    if wanted.all_owed and within != concerned:
        within = {name for name in within if split_model(name)[1]}
    return not (within or wanted.owed.isdisjoint(taken))
