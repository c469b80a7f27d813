"""A gang that is held, or that a change of the config has left no way to start.

Its clock stops meanwhile, and starts afresh when it may go on.
"""

from reconciler.controllers import filing
from reconciler.controllers.placeholders import attempts
from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model.resources import Resources, scaled, total
from reconciler.scheduler import holds, job_holds
from reconciler.scheduler.flavors import flavors_of
from reconciler.state.reports import WaitReason


def cause_to_pause(sync: GangSync) -> WaitReason | None:
    """Return why the gang is paused, or None.

    A gang that has started is let finish, or its members would keep their capacity for nothing.
    """
    cache, gang, roster = sync.state.cache, sync.gang, sync.roster
    lead = roster.lead or next(iter(roster.pending), None)
    # Unless its job is over, or is being stopped: its other members will then not run for long.
    stops = (job_holds.stopped(cache, pod, sync.now) for pod in roster.pending or roster.running)
    if (stop := next(stops, None)) and all(stops):
        return stop
    if lead is None or sync.has_started:
        return None
    wait = holds.hold_on(cache, gang.app, lead)
    if wait is None and cache.apps.was_accepted(lead):
        wait = holds.outgrown(cache, gang.app, lead, owed_requests(sync))
    is_starting = wait and any(
        allocation.member and allocation.sent for allocation in gang.allocations
    )
    return None if is_starting else wait


def pause(sync: GangSync, wait: WaitReason) -> None:
    state, gang = sync.state, sync.gang
    sync.release_allocations()
    state.backlog.withdraw(gang.app)
    sync.slots = []
    sync.peers.forget(gang)
    gang.allocated.judge(whole=False)
    attempts.stop_clock(gang)
    attempts.revise(gang, holds=None, promised=gang.attempt.used)
    for pod in sync.roster.pending:
        filing.set_waiting(state, pod, wait)


def is_shut_out(sync: GangSync) -> bool:
    """Return whether a new limit keeps the gang from being whole, so it must not time out."""
    state, lead, ask = sync.state, sync.roster.lead, sync.state.backlog.asks.get(sync.gang.app)
    options = [each.requests for each in flavors_of(state.cache, ask)] if ask else [{}]
    return lead is not None and all(
        holds.is_shut_out(state.cache, sync.gang.app, lead, requests) for requests in options
    )


def owed_requests(sync: GangSync) -> Resources:
    members = (pod.shape.requests for each in sync.slots for pod in each.members)
    vacant = (scaled(each.template.shape.requests, each.vacancies) for each in sync.slots)
    return total((*members, *vacant))
