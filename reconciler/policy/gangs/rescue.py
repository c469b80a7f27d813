"""Finishing a gang that has begun, when its missing slots fit nowhere.

First its own seats are shuffled. Failing that, younger gangs that are stuck too give up theirs,
so that two gangs never each hold what the other needs.
"""

from collections.abc import Sequence

from reconciler.policy.gangs.notices import announce
from reconciler.policy.plan import plan
from reconciler.policy.reservations import room_left
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.board import Board
from reconciler.state.gangs import Gang
from reconciler.state.reservations import Reservation
from reconciler.state.seats import Seat


def rescue(board: Board, ask: Ask, ahead: Sequence[Reservation], now: float) -> bool:
    """Returns whether every slot now has a seat."""
    own = _movable(board.gangs[ask.app])
    younger = [
        other
        for line in board.backlog.lines()
        if line.tier is Tier.BEGUN and (other := line.head).is_gang and other.rank > ask.rank
    ]
    theirs = [seat for other in younger for seat in _movable(board.gangs[other.app])]
    options = [(theirs, []), (theirs, own)] if theirs else []
    for yielded, moved in [([], own), *options] if own else options[:1]:
        needs = ask.needs + [Need(seat.occupant, seat.group) for seat in moved]
        with board.cache.ledger.without(yielded + moved):
            chosen = plan(board.cache, room_left(board, ahead), [n.occupant for n in needs])
        if chosen.whole:
            nodes = [board.cache.nodes.names[c] for c in chosen.columns if c is not None]
            _commit(board, ask, list(zip(needs, nodes, strict=True)), yielded, moved, now)
            return True
    return False


def _movable(gang: Gang) -> list[Seat]:
    return [seat for seat in gang.seats if seat.sent is None]


def _commit(
    board: Board,
    ask: Ask,
    placements: list[tuple[Need, str]],
    yielded: list[Seat],
    moved: list[Seat],
    now: float,
) -> None:
    nodes = {node for _, node in placements}
    losers = {seat.app for seat in yielded if seat.node in nodes}
    wanted: dict[tuple[Need, str], int] = {}
    for placement in placements:
        wanted[placement] = wanted.get(placement, 0) + 1
    departing: dict[str, tuple[str, ...]] = {}
    for seat in moved + [seat for seat in yielded if seat.app in losers]:
        placement = (Need(seat.occupant, seat.group), seat.node)
        if wanted.get(placement):
            wanted[placement] -= 1  # it stays as it is
            continue
        if seat.placeholder is not None:
            board.gangs[seat.app].leaving[seat.placeholder] = "moved"
            departing[seat.node] = (*departing.get(seat.node, ()), seat.placeholder)
        board.release(seat)
    for app in losers:
        note = f"Gave up its room to the older gang {ask.app.name}, and waits for room again"
        lead = board.backlog.asks[app].lead
        announce(board, board.gangs[app], lead, "GangYielded", note, now, warning=True)
    board.withdraw(ask.app)
    for (need, node), count in wanted.items():
        for _ in range(count):
            awaiting = departing.get(node, ())
            board.grant(Seat(ask.app, node, need.occupant, now, need.group, awaiting=awaiting))
