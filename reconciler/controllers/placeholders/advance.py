"""One sync of a gang: from its pods as they are now to its allocations, its ask and its writes.

It may run any number of times with the same result, and a restart is just another sync.
"""

from reconciler.controllers import filing
from reconciler.controllers.placeholders import (
    attempts,
    domains,
    owing,
    pausing,
    recovery,
    securing,
    vetting,
)
from reconciler.controllers.placeholders.allocating import allocate_gang
from reconciler.controllers.placeholders.asking import ask_for_capacity
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.namespace_capacity import (
    count_against_namespace,
    namespace_capacity,
)
from reconciler.controllers.placeholders.reporting import report_pods
from reconciler.controllers.placeholders.roster import take_roster
from reconciler.controllers.placeholders.slots import owed_slots
from reconciler.controllers.placeholders.sync import GangSync, Peers
from reconciler.model import events, keys
from reconciler.model.pod import Pod
from reconciler.scheduler.placement import claims
from reconciler.scheduler.placement.obstacles import halt
from reconciler.state.leader import LeaderState
from reconciler.state.reports import WaitReason

TIMED_OUT = "ResourceReservationTimeout"


def advance(state: LeaderState, gang: Gang, peers: Peers, now: float) -> GangSync:
    objects = state.cache.sources.objects
    sync = GangSync(state, gang, peers, take_roster(gang.app, objects), now)
    if (halted := halt(state.cache)) is not None:
        state.backlog.withdraw(gang.app)
        for pod in sync.roster.pending:
            filing.set_waiting(state, pod, halted)
        return sync
    _run(sync)
    if attempts.check_clock(sync):
        _run(sync := GangSync(state, gang, peers, take_roster(gang.app, objects), now))
    gang.allocated.note_synced()
    return sync


def _run(sync: GangSync) -> None:
    number = sync.gang.attempt.number
    vetting.revise_declaration(sync)
    sync.reject(vetting.rejections(sync))
    attempts.resume(sync)
    securing.note_departures(sync, is_new_attempt=sync.gang.attempt.number != number)
    domains.revise_rules(sync)
    securing.drop_outdated(sync)
    doomed = _fail_timed_out_pods(sync)

    sync.slots = owed_slots(sync, attempts.owes_nothing(sync))
    if not doomed and (paused := pausing.cause_to_pause(sync)):
        pausing.pause(sync, paused)
        owing.revise_grant(sync)
    else:
        wait = _allocate(sync)
        recovery.watch_over(sync)
        report_pods(sync, wait, doomed)

    sync.writes += securing.placeholder_writes(sync)
    if not doomed:
        sync.writes += attempts.record_writes(sync)
    count_against_namespace(sync)


def _allocate(sync: GangSync) -> WaitReason | None:
    """Allocate and secure the gang's slots, or ask for them. Returns what else it waits for."""
    gang = sync.gang
    if sync.inherited:
        owing.inherit_grant(sync)
    owing.correct_estimates(sync)
    owing.give_way(sync)
    needs = allocate_gang(sync, sync.inherited)
    while domains.release_strays(sync):
        needs = allocate_gang(sync, inherited=False)
    owing.revise_grant(sync)
    free, before = namespace_capacity(sync), gang.attempt
    wait = ask_for_capacity(sync, needs, free.no_members)
    if gang.attempt.clock is not None and pausing.is_shut_out(sync):
        attempts.stop_clock(gang, back_to=before if before.clock is None else None)
    securing.record_holds(sync, free.no_placeholders or securing.why_no_placeholders(sync))
    _secure(sync, whole=wait is None and (not needs or sync.grows_singly))
    return wait


def _fail_timed_out_pods(sync: GangSync) -> set[Pod]:
    doomed = attempts.doomed(sync)
    if doomed:
        record = {keys.ATTEMPT: sync.gang.attempt.text}
        message = attempts.timeout_message(sync.gang)
        for pod in filter(sync.deallocate, doomed):
            sync.writes.append(filing.fail(sync.state, pod, TIMED_OUT, message, record))
    return set(doomed)


def _secure(sync: GangSync, whole: bool) -> None:
    gang = sync.gang
    started = sync.has_started
    cache, allocations = sync.state.cache, gang.allocations
    usable = (
        claims.are_bound(cache, allocation) and claims.still_suit(cache, allocation)
        for allocation in allocations
    )
    ready = whole and (started or all(usable))
    gang.allocated.judge(whole=whole, secured=ready and securing.vacancies_are_secured(sync))
    attempts.promise(sync)
    if gang.allocated.secured and allocations and not started:
        domains.count_spread(sync)
        vacant = sum(allocation.member is None for allocation in allocations)
        if vacant and gang.attempt.holds is None:
            note = f"{vacant} placeholder(s) are bound"
            sync.announce(events.PLACEHOLDERS_BOUND, note)
        note = f"All {len(allocations)} slots of the gang are secured"
        sync.announce(events.GANG_SECURED, note)
