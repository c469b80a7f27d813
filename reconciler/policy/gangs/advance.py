"""One look at a gang: from its pods as they are now to its seats, its ask and its writes.

It may run any number of times with the same result, and a restart is just another look.
"""

from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.policy import admission, volumes
from reconciler.policy.gangs import attempts, placeholders, vetting
from reconciler.policy.gangs.asking import ask_for_room
from reconciler.policy.gangs.look import Look
from reconciler.policy.gangs.namespace_room import claim_namespace_room, namespace_room
from reconciler.policy.gangs.notices import announce
from reconciler.policy.gangs.roster import owed_slots, take_roster
from reconciler.policy.gangs.seating import seat_gang
from reconciler.policy.gangs.telling import tell_pods
from reconciler.state.applications import Application
from reconciler.state.board import Board
from reconciler.state.gangs import Gang

TIMED_OUT = "ResourceReservationTimeout"
_PAUSE_PER_POD = 50e-6  # between looks at a gang of more than _SMALL_GANG pods
_SMALL_GANG = 200


def advance(board: Board, app: Application, now: float) -> None:
    if not (app.pods or app.placeholders):
        board.close_gang(app)
        return
    gang = board.open_gang(app)
    if now < gang.not_before and not _has_lost_room(board, gang):
        board.to_admit.mark_at(app, gang.not_before)
        return
    if (halted := admission.halt(board.cache)) is not None:
        board.withdraw(app)
        for pod in take_roster(app).pending:
            admission.hold_back(board, pod, halted)
        board.gang_writes.post(app, ())
        return
    look = _look_at(board, gang, now)
    if attempts.check_clock(board, gang, look.roster, look.slots, now):
        look = _look_at(board, gang, now)
    board.gang_writes.post(app, look.writes)
    board.to_admit.unmark(app)  # what the look itself changed, it has seen
    size = len(app.pods) + len(app.placeholders) + len(gang.seats)
    gang.not_before = now + size * _PAUSE_PER_POD if size > _SMALL_GANG else 0
    gang.seats_counted = len(gang.seats)


def _has_lost_room(board: Board, gang: Gang) -> bool:
    """Then it has to ask at once, or other work would be given the room that it needs."""
    lost = len(gang.seats) + gang.arrived.total() < gang.seats_counted
    return lost and gang.app not in board.backlog.asks


def _look_at(board: Board, gang: Gang, now: float) -> Look:
    roster = take_roster(gang.app)
    look = Look(board, gang, roster, now)
    gang.declaration = vetting.declaration_of(board, gang, roster)
    look.reject(vetting.rejections(board, gang, roster, now))
    placeholders.note_departures(board, gang, roster, now)
    inherited = attempts.resume(board, gang, roster, now)
    placeholders.drop_outdated(board, gang, roster)
    doomed = _fail_timed_out_pods(look)

    ended = attempts.owes_nothing(board, gang, roster, now)
    look.slots = owed_slots(board, gang, roster, ended, now)
    needs = seat_gang(board, gang, look.slots, inherited, now)
    room = namespace_room(look)
    wait = ask_for_room(look, needs, room.no_members)
    placeholders.record_holds(board, gang, roster, room.no_placeholders, now)
    _secure(look, whole=not needs and wait is None)

    tell_pods(look, wait, doomed)
    look.writes += placeholders.placeholder_writes(board, gang, roster, look.slots, now)
    if not doomed:
        look.writes += attempts.record_writes(gang, roster)
    claim_namespace_room(look)
    return look


def _fail_timed_out_pods(look: Look) -> set[Pod]:
    doomed = attempts.doomed(look.gang, look.roster)
    if doomed:
        record = {keys.ATTEMPT: look.gang.attempt.text}
        message = attempts.timeout_message(look.gang)
        for pod in filter(look.unseat, doomed):
            look.writes.append(admission.fail(look.board, pod, TIMED_OUT, message, record))
    return set(doomed)


def _secure(look: Look, whole: bool) -> None:
    board, gang, roster = look.board, look.gang, look.roster
    started = attempts.has_started(gang, roster)
    # Each seat is asked, because asking is what sets its volumes going.
    unready = [seat for seat in gang.seats if whole and not volumes.are_ready(board, seat)]
    ready = whole and (started or not unready)
    gang.secured = ready and placeholders.vacancies_are_secured(board, gang, roster)
    attempts.promise(gang, look.slots)
    if not (gang.secured and gang.seats):
        return
    for seat in gang.seats:
        if seat.member and not (seat.placeholder or seat.sent):
            board.to_bind.mark(seat)
    if not started:
        held = sum(seat.member is None for seat in gang.seats)
        if held and gang.attempt.holds is None:
            note = f"{held} placeholder(s) are bound"
            announce(board, gang, roster.lead, "PlaceholderAllocated", note, look.now)
        note = f"All {len(gang.seats)} slots of the gang are secured"
        announce(board, gang, roster.lead, "GangReservationComplete", note, look.now)
