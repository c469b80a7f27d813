"""One sync of a gang: from its pods as they are now to its seats, its ask and its writes.

It may run any number of times with the same result, and a restart is just another sync.
"""

from reconciler.controllers import filing
from reconciler.controllers.placeholders import (
    attempts,
    domains,
    pausing,
    recovery,
    securing,
    vetting,
)
from reconciler.controllers.placeholders.asking import ask_for_room
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.namespace_room import claim_namespace_room, namespace_room
from reconciler.controllers.placeholders.notices import announce
from reconciler.controllers.placeholders.roster import owed_slots, take_roster
from reconciler.controllers.placeholders.seating import seat_gang
from reconciler.controllers.placeholders.sync import GangSync, Peers
from reconciler.controllers.placeholders.telling import tell_pods
from reconciler.controllers.writes import PodWrite
from reconciler.model import keys
from reconciler.model.pod import Pod
from reconciler.scheduler.placement import claims
from reconciler.scheduler.placement.obstacles import halt
from reconciler.state.leader import LeaderState

TIMED_OUT = "ResourceReservationTimeout"


def advance(state: LeaderState, gang: Gang, peers: Peers, now: float) -> list[PodWrite]:
    if (halted := halt(state.cache)) is not None:
        state.backlog.withdraw(gang.app)
        for pod in take_roster(gang.app).pending:
            filing.hold_back(state, pod, halted)
        return []
    sync = _sync(state, gang, peers, now)
    if attempts.check_clock(state, gang, sync.roster, sync.slots, now):
        sync = _sync(state, gang, peers, now)
    return sync.writes


def _sync(state: LeaderState, gang: Gang, peers: Peers, now: float) -> GangSync:
    roster = take_roster(gang.app)
    sync = GangSync(state, gang, peers, roster, now)
    gang.declaration = vetting.declaration_of(state, gang, roster)
    sync.reject(vetting.rejections(state, gang, roster, now))
    securing.note_departures(state, gang, roster, now)
    inherited = attempts.resume(state, gang, roster, now)
    domains.revise_rules(state, gang, roster, now)
    securing.drop_outdated(state, gang, roster)
    doomed = _fail_timed_out_pods(sync)

    ended = attempts.owes_nothing(state, gang, roster, now)
    sync.slots = owed_slots(state, gang, roster, ended, now)
    if not doomed and (paused := pausing.cause_to_pause(sync)):
        pausing.pause(sync, paused)
        return sync
    needs = seat_gang(state, gang, sync.slots, inherited, now)
    while domains.release_strays(state, gang):
        needs = seat_gang(state, gang, sync.slots, False, now)
    room = namespace_room(sync)
    stopped = gang.attempt if gang.attempt.clock is None else None
    wait = ask_for_room(sync, needs, room.no_members)
    if gang.attempt.clock is not None and pausing.is_shut_out(sync):
        gang.attempt = stopped or gang.attempt  # or each sync would start it and stop it
        attempts.stop_clock(gang)
    securing.record_holds(
        state, gang, roster, room.no_placeholders or securing.why_no_placeholders(sync), now
    )
    _secure(sync, whole=not needs and wait is None)

    sync.writes += recovery.watch_over(sync)
    tell_pods(sync, wait, doomed)
    sync.writes += securing.placeholder_writes(sync)
    if not doomed:
        sync.writes += attempts.record_writes(gang, roster)
    claim_namespace_room(sync)
    return sync


def _fail_timed_out_pods(sync: GangSync) -> set[Pod]:
    doomed = attempts.doomed(sync.gang, sync.roster)
    if doomed:
        record = {keys.ATTEMPT: sync.gang.attempt.text}
        message = attempts.timeout_message(sync.gang)
        for pod in filter(sync.unseat, doomed):
            sync.writes.append(filing.fail(sync.state, pod, TIMED_OUT, message, record))
    return set(doomed)


def _secure(sync: GangSync, whole: bool) -> None:
    state, gang, roster = sync.state, sync.gang, sync.roster
    started = attempts.has_started(gang, roster)
    cache, gang.whole = state.cache, whole
    usable = (
        claims.are_bound(cache, seat) and claims.still_suit(cache, seat) for seat in gang.seats
    )
    ready = whole and (started or all(usable))
    gang.secured = ready and securing.vacancies_are_secured(state, gang, roster)
    attempts.promise(gang, sync.slots)
    if not (gang.secured and gang.seats):
        return
    if not started:
        domains.count_spread(state, gang)
        held = sum(seat.member is None for seat in gang.seats)
        if held and gang.attempt.holds is None:
            note = f"{held} placeholder(s) are bound"
            announce(state, gang, roster.lead, "PlaceholderAllocated", note, sync.now)
        note = f"All {len(gang.seats)} slots of the gang are secured"
        announce(state, gang, roster.lead, "GangReservationComplete", note, sync.now)
