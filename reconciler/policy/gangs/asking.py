"""Asking the scheduler for the slots that have no seat."""

from collections import Counter

from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, scaled, total
from reconciler.policy import admission
from reconciler.policy.fit import kind_of
from reconciler.policy.gangs import attempts, readiness
from reconciler.policy.gangs.look import Look
from reconciler.policy.gangs.notices import announce
from reconciler.policy.quota import beyond_queue_max
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.reports import Wait


def ask_for_room(look: Look, needs: list[Need], no_members: Wait | None) -> Wait | None:
    """Returns why the gang is not whole, if that is not simply that it waits for room.

    A gang that has not begun holds room for all its slots or for none, so `needs` may grow.
    """
    board, gang, roster, now = look.board, look.gang, look.roster, look.now
    begun = _has_begun(look)
    wait = None
    if not attempts.has_started(gang, roster):  # after that, a member that is not ready waits alone
        wait = no_members or readiness.blocked_member(look.slots)
        begun = begun and not no_members
    if not begun and (needs or gang.seats):
        wait = wait or readiness.backing_off(board, gang, look.slots, now)
        if needs or wait:
            needs[:] = _give_up_seats(look)
        if cause := beyond_queue_max(gang.app, _requests(needs)):
            look.reject(dict.fromkeys(roster.pending, cause))
            look.slots = []
        wait = wait or readiness.gathering(board, gang, roster, look.slots, now)
    wait = wait or readiness.settling(board, look.slots)
    lead = roster.lead
    if needs and look.slots and lead and wait is None:
        ask = admission.enter(board, _ask(look, needs, lead, begun), now)
        if ask.some_slot_fits or begun:
            attempts.start_clock(gang, roster, now)
        if begun and ask.wait is not None:
            note = f"{len(needs)} slot(s) lost their room, and go first. {ask.wait.message}"
            announce(board, gang, lead, "GangIncomplete", note, now, warning=True)
    else:
        board.withdraw(gang.app)
    if gang.seats:
        attempts.start_clock(gang, roster, now)
    return wait


def _has_begun(look: Look) -> bool:
    gang = look.gang
    record = attempts.recorded(gang, look.roster)
    return (
        attempts.has_started(gang, look.roster)
        or bool(gang.seats and record and record.holds)
        or any(seat.awaiting or look.board.seats.is_taken(seat) for seat in gang.seats)
    )


def _give_up_seats(look: Look) -> list[Need]:
    for seat in list(look.gang.seats):
        look.board.release(seat)
    needs = []
    for each in look.slots:
        needs += [Need(pod, each.group.name) for pod in each.members]
        needs += [Need(each.template, each.group.name)] * each.vacancies
    return needs


def _requests(needs: list[Need]) -> Resources:
    shapes = Counter(need.occupant.shape for need in needs)
    return total(scaled(shape.requests, count) for shape, count in shapes.items())


def _ask(look: Look, needs: list[Need], lead: Pod, begun: bool) -> Ask:
    cache, app = look.board.cache, look.gang.app
    kinds = Counter[object]()
    for need, count in Counter(needs).items():
        kinds[need.group, kind_of(cache, need.occupant)] += count
    priority = max((pod.priority for pod in look.roster.joining), default=lead.priority)
    tier = Tier.BEGUN if begun else Tier.QUEUED
    kind, order = frozenset(kinds.items()), admission.age(app, lead)
    return Ask(app, app, lead, needs, _requests(needs), priority, tier, kind, order)
