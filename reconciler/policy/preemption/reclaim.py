"""Preempting for one ask: check the laws, plan, and hold the room until the victims are gone.

The room is held by a reservation that ranks above ordinary ones. A successor does not simply trust
the victims on record, which whoever can edit a pod could forge. It plans again under the same
laws, with those victims first.
"""

from collections.abc import Iterable

from reconciler.model.records import Preempting
from reconciler.model.resources import accumulate, describe, excess
from reconciler.policy import reservations
from reconciler.policy.preemption import laws
from reconciler.policy.preemption.search import Search
from reconciler.policy.preemption.trial import leaving_pods, trial_for
from reconciler.policy.preemption.victims import Harm, Unit, candidates
from reconciler.state.backlog import Ask, Line, Tier
from reconciler.state.board import Board
from reconciler.state.preemptions import Preemption
from reconciler.state.reports import Notice
from reconciler.state.reservations import Reservation

MAX_PREEMPTORS = 128
MAX_VICTIMS = 5000  # their UIDs must fit in an annotation
RECORD_SECONDS = 3600.0
_FRESH_SECONDS = 0.2  # a plan is not questioned before its evictions have had a chance


def reclaim(board: Board, line: Line, now: float) -> bool:
    """For a parked line. Returns whether its head now holds room as a preemptor."""
    ask = line.head
    current, retry = board.preemptions.of(ask.owner), board.cache.tuning.preemption_retry_seconds
    if current is not None and _still_holds(board, ask, current, now):
        board.to_reclaim.mark_at(line, now + retry)
        return True
    resuming = current is not None or ask.tier is Tier.PREEMPTOR
    board.preemptions.end(ask.owner)
    if laws.never(board, ask) is None:
        due = now if resuming else max(laws.earliest(ask), line.preempt_after)
        if now >= due:
            line.cannot_preempt = laws.not_now(board, ask) or _preempt(board, ask, now)
            if line.cannot_preempt is None:
                board.to_reclaim.mark_at(ask.line or line, now + retry)
                return True
            due = line.preempt_after = now + retry
        board.to_reclaim.mark_at(line, due)
    if resuming:
        board.end_reservation(ask.owner)
        board.backlog.move(ask, ask.own_tier)
        board.backlog.wake(ask.line or line)
    return False


def take_seats(board: Board, units: Iterable[Unit], cause: str, now: float) -> None:
    """Placeholders are ours to delete: their gang goes back to waiting."""
    for unit in units:
        if (gang := board.gangs.get(unit.app)) is None:
            continue
        board.preemptions.victim_apps[unit.app] = now
        for seat in unit.seats:
            if seat.placeholder is not None:
                gang.leaving[seat.placeholder] = "preempted"
            board.release(seat)
        if unit.harm is Harm.PLACEHOLDERS and (lead := unit.app.originator) is not None:
            note = f"The gang's {len(unit.seats)} held slots were preempted {cause}"
            board.reports.notify(Notice(lead, "Preempted", "Preempting", note, True), now)


def record_of(units: Iterable[Unit], now: float) -> Preempting:
    victims = [
        [pod.uid for pod in unit.pods] + [s.placeholder for s in unit.seats if s.placeholder]
        for unit in units
    ]
    return Preempting(victims=victims, until=round(now + RECORD_SECONDS))


def _preempt(board: Board, ask: Ask, now: float) -> str | None:
    """Returns why not, if there is no plan."""
    if len(board.preemptions) >= MAX_PREEMPTORS:
        return f"{MAX_PREEMPTORS} other preemptions are under way"
    held = [] if ask.own_tier is Tier.DAEMON else _holders(board, ask)
    board.tally["victim searches"] += 1
    reach_of = laws.reach_of(board, ask)
    with trial_for(board, ask.requests, now) as trial:
        units = candidates(board, reach_of, ask.app, trial.leaving, now)
        _prefer_recorded(ask, units)
        chosen = Search(board, ask, trial, units, held).run()
        taken = list(trial.taken)
    if chosen is None:
        protected = "".join(f"; some are protected by {what}" for what in sorted(trial.refusals))
        count = len({pod for unit in units for pod in unit.pods})
        return (
            f"evicting any of the {count} pods that it may preempt would not make room{protected}"
        )
    pods = [pod for unit in taken for pod in unit.pods]
    if len(pods) > MAX_VICTIMS:
        return f"it would need {len(pods)} victims, and the limit is {MAX_VICTIMS}"
    lead, queue = ask.lead, ask.app.account.queue
    who = f"gang {ask.app.name}" if ask.is_gang else f"pod {lead.namespace}/{lead.name}"
    cause = f"for {who} in queue {queue.path}, {_ground(ask, taken)}"
    preemption = Preemption(record_of(taken, now), cause, now, lead)
    take_seats(board, taken, cause, now)
    board.end_reservation(ask.owner)
    board.backlog.move(ask, min(ask.tier, Tier.PREEMPTOR))
    board.preemptions.begin(preemption, ask.owner)
    hold = reservations.on_nodes(ask, reservations.rooms_of(board, ask.occupants, chosen))
    hold.firm = True
    board.reservations.put(hold)
    if taken:
        queues = ", ".join(sorted({unit.app.account.queue.path for unit in taken}))
        names = ", ".join(f"{pod.namespace}/{pod.name}" for pod in pods[:10]) or "only placeholders"
        note = (
            f"Preempting {len(pods)} pod(s) of {queues} to get {describe(ask.requests)} {cause}: "
            f"{names}"
        )
        board.reports.notify(Notice(lead, "Preempting", "Preempting", note), now)
    return None


def _ground(ask: Ask, taken: list[Unit]) -> str:
    if ask.own_tier is Tier.DAEMON:
        return "which must run on this node"
    if all(unit.app.account.queue is ask.app.account.queue for unit in taken):
        return f"which has a higher priority ({ask.priority})"
    return "which is under its guarantee"


def _holders(board: Board, ask: Ask) -> list[Reservation]:
    """The reservations that a preemptor does not override."""
    return [
        each
        for each in board.reservations
        if each.ask.owner != ask.owner and each.ask.tier <= Tier.PREEMPTOR
    ]


def _prefer_recorded(ask: Ask, units: list[Unit]) -> None:
    record = ask.lead.ours.preempting
    listed = {uid for unit in record.victims for uid in unit} if record else set()
    for unit in units if listed else ():
        unit.recorded = bool(unit.pods) and all(pod.uid in listed for pod in unit.pods)


def _still_holds(board: Board, ask: Ask, preemption: Preemption, now: float) -> bool:
    """Whether waiting is all that the plan still needs."""
    cache, hold = board.cache, board.reservations.of(ask.owner)
    if hold is None or not preemption.wanted or laws.switched_off(board):
        return False
    if now < preemption.planned + _FRESH_SECONDS:
        return True
    leaving = leaving_pods(board, now)
    victims = (uid for unit in preemption.record.victims for uid in unit)
    awaited = any(uid in leaving and uid in cache.ledger.entries for uid in victims)
    ahead = [each for each in _holders(board, ask) if each.ask.rank < ask.rank]
    for node, room in hold.rooms.items():
        if cache.nodes.get(node) is None:
            return False
        coming = cache.nodes.amounts(cache.nodes.free, cache.nodes.columns[node])
        for key in leaving.intersection(cache.ledger.on_node.get(node, ())):
            accumulate(coming, cache.ledger.entries[key].requests)
            awaited = True
        for other in ahead:
            accumulate(coming, other.rooms.get(node, {}), -1)
        if excess(room, coming):
            return False
    # With nobody left to wait for, it is looked at afresh, but not at every turn.
    return awaited or now < preemption.planned + cache.tuning.preemption_retry_seconds
