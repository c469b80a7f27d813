"""Asking the scheduler for the slots that have no allocation.

A started gang that waits for more keeps the slots that it holds, and its timeout runs on. A member
with a scheduling gate or a missing claim keeps the whole gang waiting before the start, and waits
alone after it.
"""

from collections import Counter, defaultdict

from reconciler.controllers import filing
from reconciler.controllers.placeholders import attempts, domains, owing, readiness
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.model.resources import Resources, scaled, total
from reconciler.scheduler import durations
from reconciler.scheduler.placement.fit import kind_of
from reconciler.scheduler.placement.obstacles import invalid_topology
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.scheduler.quota import beyond_queue_max
from reconciler.scheduler.reserving import fits_when_work_ends
from reconciler.state.backlog import Ask, Need, Tier
from reconciler.state.reports import WaitReason


def ask_for_capacity(
    sync: GangSync, needs: list[Need], no_members: WaitReason | None
) -> WaitReason | None:
    """Ask for the unallocated slots, and return what the gang waits for besides capacity.

    A gang that has not begun has allocations for all its slots or for none, so `needs` may grow.
    One that has begun goes first, unless it needs something that it was not granted.
    """
    state, gang, roster = sync.state, sync.gang, sync.roster
    if _is_stranded(sync, needs):
        domains.move_away(sync, list(gang.allocations))
    begun = _has_begun(sync)
    goes_first = begun and owing.is_owed(sync, needs)
    wait = absent = None
    if not sync.has_started:  # after that, a member that is not ready waits alone
        absent = readiness.absent_members(sync)
        wait = no_members or readiness.blocked_member(sync.slots) or absent
        begun = goes_first = goes_first and not no_members
    if gang.topology.fault and (needs or not begun):
        wait = invalid_topology(gang.topology.fault)
    if not begun and (needs or gang.allocations):
        wait = wait or readiness.backing_off(sync)
        if needs or wait:
            needs[:] = _give_up_allocations(sync)
        # The size of a member that is still to be made is only an estimate.
        if not absent and (cause := beyond_queue_max(gang.app, _requests(needs))):
            sync.reject(dict.fromkeys(roster.pending, cause))
            sync.slots = []
        wait = wait or readiness.gathering(sync)
    wait = wait or readiness.settling(sync)
    # What it was not granted is as old as the pods that ask for it.
    lead = (roster.first_waiting if begun and not goes_first else None) or roster.lead
    sync.peers.outgrown.pop(gang, None)
    if needs and sync.slots and lead and wait is None:
        ask = filing.enter(state, _ask(sync, _to_ask_for(sync, needs), lead, goes_first), sync.now)
        if begun or _uses_its_time(sync, ask):
            attempts.start_clock(sync)
        if begun and not goes_first and gang.allocations:
            sync.peers.outgrown[gang] = None
        if goes_first and ask.wait is not None:
            note = f"{len(needs)} slot(s) lost their room, and go first. {ask.wait.message}"
            sync.announce(events.GANG_INCOMPLETE, note, warning=True)
        elif begun and ask.wait is not None:
            note = f"{len(needs)} slot(s) need what the gang was not granted, and wait their turn"
            sync.announce(events.GANG_EXCEEDS_GRANT, f"{note}. {ask.wait.message}", warning=True)
    else:
        state.backlog.withdraw(gang.app)
        sync.peers.queued.pop(gang, None)
    if gang.allocations:
        attempts.start_clock(sync)
    return wait


def _to_ask_for(sync: GangSync, needs: list[Need]) -> list[Need]:
    """Return all the needs, or one member's if they were refused and the gang can use fewer."""
    ask = sync.state.backlog.asks.get(sync.gang.app)
    if ask is None or (ask.wait is None and len(ask.needs) > 1) or not sync.grows_singly:
        return needs
    return next(([need] for need in needs if isinstance(need.occupant, Pod)), needs)


def _is_stranded(sync: GangSync, needs: list[Need]) -> bool:
    """Return whether a gang that can still move is tied to a domain that it no longer fits."""
    gang, lead = sync.gang, sync.roster.lead
    if not (
        needs and gang.allocations and lead and any(rule.required for rule in gang.topology.rules)
    ):
        return False
    if sync.has_started or any(allocation.sent for allocation in gang.allocations):
        return False
    return not fits_when_work_ends(sync.state, _ask(sync, needs, lead, goes_first=True), sync.now)


def _uses_its_time(sync: GangSync, ask: Ask) -> bool:
    """Return whether the clock of a gang that has not begun is to run."""
    gang = sync.gang
    if not _waits_off_the_clock(sync):
        return ask.some_slot_fits
    if gang.style == "Wait" or ask.wait is None:
        return False
    if (queued := sync.peers.queued.get(gang)) is None:
        queued = sync.peers.queued[gang] = fits_when_work_ends(sync.state, ask, sync.now)
    if not (queued or ask.minds_one_slot) and gang.attempt.clock is None:
        sync.recheck = sync.now  # to ask again, and hear when one slot would fit
    return not queued and ask.some_slot_fits


def _waits_off_the_clock(sync: GangSync) -> bool:
    """Return whether the gang's clock stands still while it only waits for running work.

    A gang that has asked for no timeout must not be split by one for that.
    """
    gang = sync.gang
    silent = gang.declaration is not None and not gang.declaration.parameters_text
    return gang.style == "Wait" or (silent and not is_elastic(gang.app, sync.roster.live))


def _has_begun(sync: GangSync) -> bool:
    record = attempts.recorded(sync)
    return (
        sync.has_started
        or bool(sync.gang.allocations and record and record.holds)
        or any(
            allocation.awaiting or sync.state.allocations.is_taken(allocation)
            for allocation in sync.gang.allocations
        )
    )


def _give_up_allocations(sync: GangSync) -> list[Need]:
    sync.release_allocations()
    needs = []
    for each in sync.slots:
        needs += [Need(pod, each.group.name) for pod in each.members]
        needs += [Need(each.template, each.group.name)] * each.vacancies
    return needs


def _requests(needs: list[Need]) -> Resources:
    shapes = Counter(need.occupant.shape for need in needs)
    return total(scaled(shape.charge, count) for shape, count in shapes.items())


def _ask(sync: GangSync, needs: list[Need], lead: Pod, goes_first: bool) -> Ask:
    cache, app = sync.state.cache, sync.gang.app
    kinds: defaultdict[object, int] = defaultdict(int)
    for need, count in Counter(needs).items():
        kinds[need.group, kind_of(cache, need.occupant)] += count
    priority = max((pod.priority for pod in sync.roster.joining), default=lead.priority)
    tier = Tier.BEGUN if goes_first else Tier.QUEUED
    kind = frozenset(kinds.items())
    ask = filing.new_ask(sync.state, app, app, lead, needs, _requests(needs), priority, tier, kind)
    if layouts := domains.layouts_for(sync, needs):
        filing.lay_out(ask, layouts.of(range(len(needs))))
    if not goes_first and sync.has_started:  # its running members may end only once these have run
        ask.parent = durations.parent_of(cache, app, lead)
    in_vain = sync.peers.queued.get(sync.gang) is False or not _waits_off_the_clock(sync)
    ask.minds_one_slot = sync.gang.attempt.clock is None and in_vain
    return ask
