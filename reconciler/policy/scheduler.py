"""The only place where room is granted.

`step` does one small piece of work, with nothing awaited between a decision and its entry in the
ledger. Changes are taken in before anything is granted, so gangs that have begun have their seats
before any other work can be given that room, also right after a takeover.
"""

from reconciler.policy import admission, fit, reservations, waits, waking
from reconciler.policy.gangs.advance import advance
from reconciler.policy.gangs.rescue import rescue
from reconciler.policy.order import new_backlog
from reconciler.policy.plan import Plan, plan
from reconciler.policy.preemption.evictions import resume_half_evicted_gangs
from reconciler.policy.preemption.over_max import enforce_max
from reconciler.policy.preemption.reclaim import reclaim
from reconciler.policy.quota import Shortage, shortages
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Line, Tier
from reconciler.state.board import Board
from reconciler.state.cache import Cache
from reconciler.state.nodes import Amounts
from reconciler.state.reservations import Reservation
from reconciler.state.seats import Seat

_DEMAND_SECONDS = 0.25
_FAULT_RETRY_SECONDS = 30.0


class WorkFault(Exception):
    """One pod or gang has met a bug of ours. It is tried again later, and other work can go on."""


def open_board(cache: Cache, now: float) -> Board:
    board = Board(cache, new_backlog(cache))
    resume_half_evicted_gangs(board, now)
    return board


def step(board: Board, now: float) -> bool:
    """Returns False when there is nothing to do before `next_deadline`."""
    if board.selector_epoch != board.cache.topology.selector_epoch:
        board.readmit_all()
    elif (key := board.to_admit.pop(now)) is not None:
        _admit(board, key, now)
    elif (line := board.to_retry.pop(now)) is not None:
        board.backlog.wake(line)
    elif board.changes.room:
        waking.wake_for_room(board, now)
    elif (line := board.backlog.pick(board.cache.apps.tree.root)) is not None:
        _try(board, line, now)
    elif board.changes.neighbours:
        waking.wake_for_neighbours(board)
    elif (due := board.to_reclaim.pop(now)) is not None:
        if isinstance(due, str):
            enforce_max(board, due, now)
        elif due.parked and due.asks:
            reclaim(board, due, now)
    elif (line := board.to_tell.pop(now)) is not None:
        waits.tell_line(board, line)
    elif board.demand_changed and now >= board.demand_due:
        board.demand_changed, board.demand_due = False, now + _DEMAND_SECONDS
        waits.apportion_demand(board)
    else:
        return False
    return True


def next_deadline(board: Board) -> float | None:
    demand = board.demand_due if board.demand_changed else None
    agendas = (board.to_admit, board.to_retry, board.to_reclaim)
    deadlines = (*(agenda.next_deadline for agenda in agendas), demand)
    return min((each for each in deadlines if each is not None), default=None)


def _admit(board: Board, key: str | Application, now: float) -> None:
    try:
        if isinstance(key, str):
            admission.admit_pod(board, key, now)
        else:
            advance(board, key, now)
    except Exception as error:
        board.to_admit.unmark(key)
        board.to_admit.mark_at(key, now + _FAULT_RETRY_SECONDS)
        raise WorkFault(key if isinstance(key, str) else key.name) from error


def _try(board: Board, line: Line, now: float) -> None:
    """Grant the line's head its room, or park the line with the reason."""
    ask = line.head
    board.tally["tries"] += 1
    ahead = reservations.blocking(board, ask)
    if short := shortages(ask.app, ask.requests, reservations.quota_kept_from(ask, ahead)):
        blamed = _park_on_quota(board, line, short, ahead)
    else:
        room = reservations.room_left(board, ahead)
        best = plan(board.cache, room, ask.occupants)
        if best.whole:
            _grant(board, ask, best, now)
            return
        if ask.tier is Tier.BEGUN and rescue(board, ask, ahead, now):
            return
        blamed = _park_on_nodes(board, line, room, best, ahead)
    if not reclaim(board, line, now) and ask.line is line:
        reservations.reserve(board, line, now)
    for each in blamed:
        reservations.make_firm(board, each, now)


def _park_on_quota(
    board: Board, line: Line, short: list[Shortage], ahead: list[Reservation]
) -> list[Reservation]:
    """Returns the reservations without which the quota would have been enough."""
    meters = tuple(dict.fromkeys(each.meter for each in short))
    board.backlog.park(line, meters)
    waits.refuse(board, line, short[0].wait)
    if any(each.amount > each.kept for each in short):
        return []
    return [each for each in ahead if any(meter in meters for meter in each.meters)]


def _park_on_nodes(
    board: Board, line: Line, room: Amounts, best: Plan, ahead: list[Reservation]
) -> list[Reservation]:
    """Returns the tentative reservations without which the ask would have fitted."""
    ask, cache = line.head, board.cache
    if ask.is_gang and best.placed and not ask.some_slot_fits:
        ask.some_slot_fits = True
        board.to_admit.mark(ask.app)
    kinds = {fit.kind_of(cache, each): each for each in ask.occupants}.values()
    line.shapes = {each.shape for each in kinds}
    line.minds_neighbours = any(fit.changing_rules(cache, each) for each in kinds)
    board.backlog.park(line, ())
    waits.refuse(board, line, waits.lacking_nodes(board, ask, room, best))
    tentative = [each for each in ahead if each.rooms and not each.firm]
    if not tentative or not (unhindered := plan(cache, cache.nodes.free, ask.occupants)).whole:
        return []
    wanted = {cache.nodes.names[column] for column in unhindered.columns if column is not None}
    return [each for each in tentative if not wanted.isdisjoint(each.rooms)]


def _grant(board: Board, ask: Ask, chosen: Plan, now: float) -> None:
    board.withdraw(ask.owner)
    for need, column in zip(ask.needs, chosen.columns, strict=True):
        assert column is not None
        node = board.cache.nodes.names[column]
        board.grant(Seat(ask.app, node, need.occupant, now, need.group))
