"""Entering pods in the backlog, or saying what keeps them out of it."""

import math
from collections.abc import Hashable

from reconciler.controllers.writes import PatchPod
from reconciler.model import events
from reconciler.model.pod import Pod
from reconciler.model.remaking import is_made_again
from reconciler.model.resources import Resources
from reconciler.model.wait_reasons import APPLICATION_REJECTED, WAITING_FOR_DEVICES
from reconciler.scheduler import durations, holds, promises
from reconciler.scheduler.moves.returning import destinations_for
from reconciler.scheduler.placement import claims, obstacles
from reconciler.scheduler.placement.domains.layouts import lone_layout
from reconciler.scheduler.placement.fit import kind_of
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Duration, Need, Owner, Promise, Tier
from reconciler.state.layout import Layout
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice, WaitReason

_BRIEF_SECONDS = 5.0  # by then Kubernetes has usually made a pod's claims


def add_to_backlog(
    state: LeaderState,
    pod: Pod,
    app: Application,
    now: float,
    first: bool = False,
    layout: Layout | None = None,
) -> None:
    """Have a pod wait for capacity on its own, unless something else stops it."""
    if pod.uid in state.allocations.of_pod:
        return
    wait = (
        obstacles.halt(state.cache)
        or (None if app.is_gang else holds.hold_on(state.cache, app, pod))
        or check(state, pod, now)
        or obstacles.refused(state, pod, now)
    )
    if wait is not None:
        is_brief = wait.reason == WAITING_FOR_DEVICES
        set_waiting(state, pod, wait, now + _BRIEF_SECONDS if is_brief else 0)
        return
    tier = Tier.DAEMON if pod.daemon_node else Tier.REPLACEMENT if first else Tier.QUEUED
    ask = new_ask(
        state,
        pod.uid,
        app,
        pod,
        [Need(pod)],
        pod.shape.charge,
        pod.priority,
        tier,
        kind_of(state.cache, pod),
    )
    lay_out(ask, layout or lone_layout(pod))
    ask.parent = durations.parent_of(state.cache, app, pod)
    parent = state.cache.pods.get(ask.parent or "")
    if parent and durations.is_in_proportion(pod, parent):
        ask.unblocks_parent = durations.is_first_dependent(app, pod, parent)
        ask.has_driver = pod.depends_on(parent)
    enter(state, ask, now)


def new_ask(
    state: LeaderState,
    owner: Owner,
    app: Application,
    lead: Pod,
    needs: list[Need],
    requests: Resources,
    priority: int,
    tier: Tier,
    kind: Hashable,
) -> Ask:
    cache, old = state.cache, state.backlog.asks.get(owner)
    duration = durations.duration_of(cache, app, [need.occupant for need in needs])
    penalty = durations.size_penalty_of(cache, app, requests, duration)
    if old is not None and old.kind == kind and _keeps_duration(old.duration, duration):
        duration, penalty = old.duration, old.size_penalty
    order = cache.timing.waits_since(lead, app) + penalty, *lead.age_order
    if (topped := cache.apps.topped.get(lead.uid)) is not None:
        tier = min(tier, Tier.TOP)
    ask = Ask(owner, app, lead, needs, requests, priority, tier, kind, order, duration, penalty)
    ask.topped = topped or 0
    if job := cache.jobs.of_pod.get(lead.uid):
        ask.requeued_age = job.age_of(lead, math.inf)
    return ask


def lay_out(ask: Ask, layout: Layout | None) -> None:
    if layout is not None:
        ask.layout, ask.kind = layout, (ask.kind, layout)


def enter(state: LeaderState, ask: Ask, now: float) -> Ask:
    """File an ask, which inherits its forerunner's reservation, and return the one in force."""
    ask.destinations = destinations_for(state, ask)
    if ask.destinations or any(claims.are_under_way(state.cache, e, now) for e in ask.occupants):
        ask.tier = ask.own_tier = min(ask.tier, Tier.REPLACEMENT)
    old, current = state.backlog.asks.get(ask.owner), state.reservations.get(ask.owner)
    newly_minds = ask.minds_one_slot and not (old and old.minds_one_slot)
    if old is not None and _essence(old) == _essence(ask) and not newly_minds:
        old.needs, old.lead = ask.needs, ask.lead
        return old
    if forerunner := old or (current.ask if current else None):
        ask.passed, ask.overdue = forerunner.passed, forerunner.overdue
    ask.tier = precedence(state, ask)
    if current:
        ask.promise, ask.restored = current.ask.promise, current.ask.restored
    elif ask.lead.uid in state.backlog.inherited:
        _restore(ask, now, refiled=old is not None)
    state.backlog.file(ask)
    return ask


def _restore(ask: Ask, now: float, *, refiled: bool) -> None:
    """Restore the tier and promise that an earlier leader recorded, until the ask is judged."""
    reserved, preempting = ask.lead.ours.reserved, ask.lead.ours.preempting
    if preempting and now < preempting.until and not refiled:
        ask.tier = min(ask.tier, Tier.PREEMPTOR)
    elif reserved and now < reserved.deadline:
        ask.tier, ask.restored = min(ask.tier, Tier.RESERVED), True
        if reserved.promised:
            owed = promises.drawn_on(ask, ask.requests, promised=True)
            ask.promise = Promise.BY_GUARANTEE if owed else Promise.BY_LIMITS


def precedence(state: LeaderState, ask: Ask) -> Tier:
    if state.preemptions.get(ask.owner):
        return min(ask.own_tier, Tier.PREEMPTOR)
    current = state.reservations.get(ask.owner)
    return min(ask.own_tier, Tier.RESERVED) if current and current.firm else ask.own_tier


def check(state: LeaderState, pod: Pod, now: float) -> WaitReason | None:
    """Return the pod's obstacle. If it has claims, the cache signals when that may change."""
    # An allocation is checked before its Binding.
    if pod.claims and pod.uid not in state.allocations.of_pod:
        state.cache.storage.listen(pod)
    return obstacles.obstacle(state.cache, pod, now)


def set_waiting(state: LeaderState, pod: Pod, wait: WaitReason, not_before: float = 0) -> None:
    """Take a pod out of the backlog, and report why it waits."""
    state.backlog.withdraw(pod.uid)
    state.reports.wait(pod.uid, wait, not_before)


def reject(state: LeaderState, pod: Pod, cause: str) -> list[PatchPod]:
    if is_made_again(pod):
        set_waiting(
            state,
            pod,
            WaitReason(APPLICATION_REJECTED, "The application is rejected", cause, exact=True),
        )
        return []
    return [fail(state, pod, APPLICATION_REJECTED, cause, {})]


def fail(
    state: LeaderState, pod: Pod, reason: str, message: str, records: dict[str, str]
) -> PatchPod:
    state.backlog.withdraw(pod.uid)
    state.reports.clear(pod.uid)
    notice = Notice(pod, *events.APPLICATION_FAILED, f"{reason}: {message}", True)
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    status = {"phase": "Failed", "reason": reason, "message": message, "conditions": [condition]}
    return PatchPod(pod, records, status, (notice,))


def _keeps_duration(old: Duration, new: Duration) -> bool:
    """Return whether a refiled ask keeps its old duration.

    Work keeps the estimate that it came with, or its lack of one, and a Job's deadline only nears.
    """
    bounded = (
        old.limit is not None
        and new.limit is not None
        and 0.9 * old.limit <= new.limit <= old.limit
    )
    return (bounded or old.limit == new.limit) and old.grace == new.grace


def _essence(ask: Ask) -> tuple[object, ...]:
    place = ask.own_tier, ask.priority, ask.order, ask.destinations
    return ask.app, ask.kind, ask.duration, ask.parent, place
