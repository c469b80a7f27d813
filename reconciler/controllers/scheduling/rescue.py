"""Finishing a gang that has begun, when its missing slots fit nowhere.

First its own seats are shuffled. Failing that, younger gangs that are stuck too give up theirs,
so that two gangs never each hold what the other needs.
"""

from collections import Counter
from collections.abc import Iterator

from reconciler.policy import reservations
from reconciler.policy.verdict import Fits, does_it_fit
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice
from reconciler.state.seats import Seat
from reconciler.state.trial import Trial


def rescue(state: LeaderState, ask: Ask, now: float) -> bool:
    """Returns whether every slot now has a seat."""
    cache, blocking = state.cache, reservations.blocking(state, ask)
    for yielded, moved in _options(state, ask):
        needs = ask.needs + [Need(seat.occupant, seat.group) for seat in moved]
        with Trial(cache.ledger, without=yielded + moved):
            available = reservations.available(cache, ask, blocking)
            verdict = does_it_fit(cache, ask.app, [need.occupant for need in needs], {}, available)
        if isinstance(verdict, Fits):
            nodes = [cache.nodes.names[c] for c in verdict.plan.columns if c is not None]
            _commit(state, ask, list(zip(needs, nodes, strict=True)), yielded, moved, now)
            return True
    return False


def _options(state: LeaderState, ask: Ask) -> Iterator[tuple[list[Seat], list[Seat]]]:
    """The younger gangs' seats to take and its own to move, with the least upheaval first."""
    own = _movable(state, ask.app)
    begun = (line.head for line in state.backlog.lines() if line.tier is Tier.BEGUN)
    theirs = [
        seat for other in begun if other.rank > ask.rank for seat in _movable(state, other.app)
    ]
    if own:
        yield [], own
    if theirs:
        yield theirs, []
    if own and theirs:
        yield theirs, own


def _movable(state: LeaderState, app: Application) -> list[Seat]:
    gang = state.gangs.get(app)
    return [seat for seat in gang.seats if seat.sent is None] if gang else []


def _commit(
    state: LeaderState,
    ask: Ask,
    placements: list[tuple[Need, str]],
    yielded: list[Seat],
    moved: list[Seat],
    now: float,
) -> None:
    nodes = {node for _, node in placements}
    losers = {seat.app for seat in yielded if seat.node in nodes}
    wanted = Counter(placements)
    departing: dict[str, tuple[str, ...]] = {}
    for seat in moved + [seat for seat in yielded if seat.app in losers]:
        placement = (Need(seat.occupant, seat.group), seat.node)
        if wanted.get(placement):
            wanted[placement] -= 1  # it stays as it is
            continue
        if seat.placeholder is not None:
            departing[seat.node] = (*departing.get(seat.node, ()), seat.placeholder)
        state.seats.release(seat, "moved")
    for app in losers:
        note = f"Gave up its room to the older gang {ask.app.name}, and waits for room again"
        lead = state.backlog.asks[app].lead
        state.reports.notify(Notice(lead, "GangScheduling", "GangYielded", note, True), now)
    state.backlog.withdraw(ask.app)
    for (need, node), count in wanted.items():
        for _ in range(count):
            awaiting = departing.get(node, ())
            state.seats.grant(
                Seat(ask.app, node, need.occupant, now, need.group, awaiting=awaiting)
            )
