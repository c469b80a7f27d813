"""Finishing a gang that has begun, when its missing slots fit nowhere.

First its own allocations are shuffled. Failing that, younger gangs that are stuck too give up
theirs, so that two gangs never each have what the other needs.
"""

from collections import Counter
from collections.abc import Iterator

from reconciler.model import events
from reconciler.model.resources import total
from reconciler.scheduler import order, reservations
from reconciler.scheduler.placement.domains.layouts import Layouts, with_nodes
from reconciler.scheduler.verdict import Fits, does_it_fit
from reconciler.state.allocations import Allocation
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice
from reconciler.state.trial import Trial


def rescue(state: LeaderState, ask: Ask, now: float) -> bool:
    """Move or take allocations to place a begun gang's slots, and return whether it worked."""
    for yielded, moved in _options(state, ask):
        needs = ask.needs + [Need(allocation.occupant, allocation.group) for allocation in moved]
        if (nodes := _nodes_without(state, ask, needs, yielded + moved)) is None:
            continue
        for app in dict.fromkeys(allocation.app for allocation in yielded):
            fewer = [allocation for allocation in yielded if allocation.app is not app]
            if spared := _nodes_without(state, ask, needs, fewer + moved):
                yielded, nodes = fewer, spared
        _commit(state, ask, list(zip(needs, nodes, strict=True)), yielded, moved, now)
        return True
    return False


def _nodes_without(
    state: LeaderState, ask: Ask, needs: list[Need], allocations: list[Allocation]
) -> list[str] | None:
    cache, blocking = state.cache, reservations.blocking(state, ask, state.cache.now)
    whole, gang = ask.with_needs(needs), state.gangs.get(ask.app)
    whole.requests = total(need.occupant.shape.charge for need in needs)
    if ask.layout and gang and gang.declaration:
        placed = with_nodes(state, ask.app, gang.allocations, without=set(allocations))
        layouts = Layouts(state, gang.rules, gang.declaration.groups, placed, needs)
        whole.layout = layouts.of(range(len(needs)))
    with Trial(cache.ledger, without=allocations):
        verdict = does_it_fit(cache, whole, reservations.available(cache, whole, blocking))
    if not isinstance(verdict, Fits):
        return None
    return [cache.nodes.names[column] for column in verdict.plan.columns if column is not None]


def _options(state: LeaderState, ask: Ask) -> Iterator[tuple[list[Allocation], list[Allocation]]]:
    """Yield younger gangs' allocations to take and its own to move, the least upheaval first."""
    own = _movable(state, ask.app)
    begun = (each for each in state.backlog.incomplete if each.tier is Tier.BEGUN)
    theirs = [
        allocation
        for other in begun
        if order.goes_before(ask, other)
        for allocation in _movable(state, other.app)
    ]
    if own:
        yield [], own
    if theirs:
        yield theirs, []
    if own and theirs:
        yield theirs, own


def _movable(state: LeaderState, app: Application) -> list[Allocation]:
    gang = state.gangs.get(app)
    return (
        [allocation for allocation in gang.allocations if allocation.sent is None] if gang else []
    )


def _commit(
    state: LeaderState,
    ask: Ask,
    placements: list[tuple[Need, str]],
    yielded: list[Allocation],
    moved: list[Allocation],
    now: float,
) -> None:
    wanted, departing = Counter(placements), dict[str, Allocation]()  # by placeholder
    for allocation in moved + yielded:
        placement = (Need(allocation.occupant, allocation.group), allocation.node)
        if wanted[placement]:
            wanted[placement] -= 1  # it stays as it is
            continue
        if allocation.placeholder is not None:
            departing[allocation.placeholder] = allocation
        state.allocations.release(allocation, "moved")
    for app in dict.fromkeys(allocation.app for allocation in yielded):
        theirs = app.key.namespace == ask.app.key.namespace
        whose = f"the older gang {ask.app.name}" if theirs else "an older gang of another namespace"
        note = f"Gave up its room to {whose}, and waits for room again"
        lead = state.backlog.asks[app].lead
        state.reports.notify(Notice(lead, *events.GANG_YIELDED, note, True), now)
    state.backlog.withdraw(ask.app)
    for (need, node), count in wanted.items():
        # A rule about other pods can reach across nodes.
        awaiting = tuple(
            uid
            for uid, allocation in departing.items()
            if allocation.node == node
            or allocation.occupant.shape.pod_rules
            or need.occupant.shape.pod_rules
        )
        for _ in range(count):
            state.allocations.grant(
                Allocation(ask.app, node, need.occupant, now, need.group, awaiting=awaiting)
            )
