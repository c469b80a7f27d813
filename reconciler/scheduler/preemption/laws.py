"""YuniKorn's laws of preemption: who may ask, and from which queues."""

from collections import Counter
from collections.abc import Callable, Set
from typing import NamedTuple

from reconciler.model.quantity import format_amount
from reconciler.model.resources import Resources, split_model, total
from reconciler.scheduler.placement.fit import with_room
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.placement.plan import capacity
from reconciler.scheduler.quota import APPLICATIONS, shortages
from reconciler.scheduler.reservations import usable_nodes
from reconciler.scheduler.verdict import Available
from reconciler.state.backlog import Ask, Tier
from reconciler.state.cache import Cache
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue

_DAEMON_DELAY_SECONDS = 1.0
ANY_PRIORITY = 2**63


class Reach(NamedTuple):
    """What may be taken from one queue."""

    up_to_priority: int
    floors: tuple[Queue, ...]  # each must keep its guarantee


class Wanted(NamedTuple):
    resources: Set[str]
    owed: bool = False  # the asker lacks only these, and is guaranteed them: no other protects


ReachOf = Callable[[Queue], Reach | None]


def never(state: LeaderState, ask: Ask) -> str | None:
    """Why the ask cannot preempt under this config, however long it waits."""
    if off := switched_off(state.cache):
        return off
    if not ask.lead.ours.may_preempt:
        return "its preemptionPolicy is Never"
    leaf = ask.app.account.queue
    if ask.own_tier is Tier.DAEMON or leaf.spec.properties.preempt_within:
        return None
    guaranteed = (
        split_model(name)[0] for queue in leaf.lineage() for name in queue.spec.guaranteed
    )
    return _unguaranteed(leaf) if ask.requests.keys().isdisjoint(guaranteed) else None


def _unguaranteed(leaf: Queue) -> str:
    return f"queue {leaf.path} is guaranteed none of the resources that it asks for"


def earliest(ask: Ask) -> float:
    delay = ask.app.account.queue.spec.properties.preemption_delay
    return ask.lead.waiting_since + (
        _DAEMON_DELAY_SECONDS if ask.own_tier is Tier.DAEMON else delay
    )


def not_now(state: LeaderState, ask: Ask) -> str | None:
    """Why the ask cannot preempt, given what is in use. With models, it is one variant."""
    leaf = ask.app.account.queue
    queue_meters = {queue.meter for queue in leaf.lineage()}
    for each in shortages(ask.app, ask.requests):
        own_limit = each.meter not in queue_meters or each.resource == APPLICATIONS
        if own_limit or each.asked > each.limit or ask.own_tier is Tier.DAEMON:
            return f"evicting others would not get it past the limit of {each.meter.name}"
    if ask.own_tier is Tier.DAEMON or leaf.spec.properties.preempt_within:
        return None
    for queue in leaf.lineage():
        if ask.requests.keys() & queue.spec.guaranteed.keys():
            return _past_guarantee(state, ask, queue)
    return _unguaranteed(leaf)


def reach_of(state: LeaderState, ask: Ask) -> ReachOf:
    if ask.own_tier is Tier.DAEMON:
        return lambda queue: Reach(ask.priority, ())
    leaf = ask.app.account.queue
    # For each ancestor below which victims may be sought: the ask's priority as seen from there.
    priorities: dict[Queue, int] = {}
    full = {each.meter for each in shortages(ask.app, ask.requests)}
    priority, guaranteed = ask.priority, False
    for queue in leaf.lineage():
        if guaranteed:
            priorities[queue] = priority
        properties = queue.spec.properties
        fenced = properties.preemption_policy == "fence" or queue.meter in full
        if fenced or _past_guarantee(state, ask, queue):
            break
        guaranteed = guaranteed or bool(ask.requests.keys() & queue.spec.guaranteed.keys())
        priority = properties.priority_offset + (0 if properties.priority_fence else priority)
    ancestors = set(leaf.lineage())

    def reach(victim: Queue) -> Reach | None:
        if victim.spec.properties.preemption_policy == "disabled":
            return None
        if victim is leaf:
            return Reach(ask.priority - 1, ()) if leaf.spec.properties.preempt_within else None
        below = [queue for queue in victim.lineage() if queue not in ancestors]
        common = below[-1].parent if below else victim
        if common is None or common not in priorities:
            return None
        limit = priorities[common]
        for queue in reversed(below):
            properties = queue.spec.properties
            if properties.priority_fence and properties.priority_offset > limit:
                return None
            limit = (
                ANY_PRIORITY if properties.priority_fence else limit - properties.priority_offset
            )
        return Reach(limit, tuple(queue for queue in below if queue.spec.guaranteed))

    return reach


def wanted_by(cache: Cache, ask: Ask, available: Available) -> Wanted:
    """If it lacks what it is not guaranteed, its victim could take that straight back."""
    nodes, lacking = cache.nodes, {each.resource for each in shortages(ask.app, ask.requests)}
    among = usable_nodes(nodes, ask)
    for shape, count in Counter(each.shape for each in ask.occupants).items():
        usable = with_room(nodes, nodes.allocatable, shape.requests, allowed(nodes, shape) & among)
        for name, amount in shape.requests.items():
            if capacity(nodes, available.room, {name: amount}, usable).sum() < count:
                lacking.add(name)
    guaranteed = {
        name for queue in ask.app.account.queue.lineage() for name in queue.spec.guaranteed
    }
    if not lacking and ask.layout and ask.layout.bundles:  # there is enough, but not in one domain
        lacking = guaranteed & ask.requests.keys()
    wanted: set[str] = set()
    for resource in {split_model(name)[0] for name in lacking}:
        # A guarantee of a model outweighs the lenders' guarantees of the resource at large.
        names = {name for name in ask.requests if split_model(name)[0] == resource}
        if guaranteed.isdisjoint(names):
            return Wanted(ask.requests.keys())
        wanted |= (names - {resource}) & guaranteed or names
    return Wanted(wanted, True) if wanted else Wanted(ask.requests.keys())


def keeps_floor(queue: Queue, before: Resources, taken: Resources, wanted: Wanted) -> bool:
    """Whether a queue that used `before` when planning began can now give up `taken`."""
    guaranteed, used = queue.spec.guaranteed, queue.meter.used
    concerned = guaranteed.keys() & taken.keys()
    if wanted.owed:
        concerned &= wanted.resources
    if not concerned:
        return True
    borrowing = any(used.get(name, 0) > guaranteed[name] for name in concerned & wanted.resources)
    return borrowing and all(
        used.get(name, 0) - taken[name] >= guaranteed[name]
        for name in concerned
        if before.get(name, 0) >= guaranteed[name] or split_model(name)[1]
    )


def _past_guarantee(state: LeaderState, ask: Ask, queue: Queue) -> str | None:
    """What other preemptors in the queue are about to use counts as used."""
    guaranteed = queue.spec.guaranteed
    if not guaranteed:
        return None
    coming = (
        each.charge
        for each in (state.reservations.on_nodes.values() if state.preemptions else ())
        if each.ask.owner != ask.owner
        and state.preemptions.get(each.ask.owner)
        and queue.meter in each.ask.app.account.meters
    )
    used = total([queue.meter.used, *coming])
    for name in sorted(guaranteed.keys() & ask.requests.keys()):
        amounts = (used.get(name, 0), ask.requests[name], guaranteed[name])
        if amounts[0] + amounts[1] > amounts[2]:
            has, asks, most = (format_amount(name, amount) for amount in amounts)
            return (
                f"queue {queue.path} would pass its guarantee of {most} {name} "
                f"({has} in use or being reclaimed, and it asks for {asks})"
            )
    return None
