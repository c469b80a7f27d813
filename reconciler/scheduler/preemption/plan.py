"""The one way to ask whether waiting work may evict others, and whom. It changes nothing."""

import math
from typing import NamedTuple

from reconciler.model.resources import accumulate, excess
from reconciler.scheduler.beside import victims_of
from reconciler.scheduler.flavors import flavor_requests, flavors_of
from reconciler.scheduler.preemption import floors, policy
from reconciler.scheduler.preemption.commitments import (
    held_for_borrowers,
    open_after_plans,
    open_to_preemptor,
)
from reconciler.scheduler.preemption.outcomes import (
    BehindMoves,
    BudgetDelay,
    Busy,
    Delayed,
    NeedsNoVictim,
    NoVictims,
    Preempt,
    Refusal,
)
from reconciler.scheduler.preemption.search import VictimSearch
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import Candidates, PreemptionScope
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.reservations import (
    capacities_of,
    capacity_kept,
    usable_nodes,
    victims_on_record,
)
from reconciler.scheduler.verdict import Available, Fits, does_it_fit
from reconciler.state.backlog import Ask, Tier
from reconciler.state.commitments import CapacityByNode
from reconciler.state.leader import LeaderState
from reconciler.state.preemptions import Preemption
from reconciler.state.reservations import Reservation
from reconciler.state.trial import Trial

MAX_PREEMPTORS = 128
"""Pods and gangs that wait for their victims at once. Past that, each queue may still have one, so
that none can keep the others out."""


class Preemptor(NamedTuple):
    """What a search for victims starts from."""

    flavors: list[Ask]  # as `eligible_flavors` gave them
    candidates: Candidates


def eligible_flavors(state: LeaderState, ask: Ask, now: float) -> list[Ask] | Refusal:
    """Return the flavors for which the ask may evict, or why there is none. It looks at no node."""
    if refusal := policy.ineligible(state, ask):
        return refusal
    # Flavors cost more to make than their requests, and most asks get no further.
    limits = [policy.past_limit(state, ask, each) for each in flavor_requests(state.cache, ask)]
    if past := limits[0] if all(limits) else _too_soon(state, ask, now):
        return past
    flavors = flavors_of(state.cache, ask)
    if any(limits):
        flavors = [each for each in flavors if not policy.past_limit(state, ask, each.requests)]
    return flavors or next(filter(None, limits))


def plan_preemption(preemptor: Preemptor, now: float) -> Preempt | Refusal:
    """Return the victims with which all of some flavor would fit, or why there are none."""
    refusals: list[Refusal] = []
    for flavor in preemptor.flavors:
        if isinstance(
            outcome := _plan(preemptor.candidates, flavor, now),
            Preempt | NeedsNoVictim | BehindMoves,
        ):
            return outcome
        refusals.append(outcome)
    return next((each for each in refusals if isinstance(each, BudgetDelay)), refusals[0])


def is_resuming(state: LeaderState, ask: Ask) -> bool:
    """Return whether this leader, or by its record an earlier one, has preempted for the ask."""
    return ask.tier is Tier.PREEMPTOR or state.preemptions.get(ask.owner) is not None


def awaits_its_capacity(candidates: Candidates, ask: Ask, preemption: Preemption) -> bool | None:
    """Return whether pods that a plan counts on are still leaving. None if it no longer works."""
    cache, leaving = candidates.state.cache, candidates.leaving
    nodes, free = cache.nodes, open_after_plans(candidates.state, ask).free
    awaited = any(uid in leaving for group in preemption.victims for uid in group)
    for node, needed in preemption.capacities.items():
        if nodes.get(node) is None:
            return None
        coming = nodes.amounts(free, nodes.columns[node])
        for key in leaving.keys() & cache.ledger.on_node.get(node, set()):
            accumulate(coming, cache.ledger.entries[key].requests)
            awaited = True
        if excess(needed, coming):
            return None
    return awaited


def _too_soon(state: LeaderState, ask: Ask, now: float) -> Delayed | Busy | None:
    if state.preemptions.get(ask.owner):
        return None
    # A record can be forged, so it excuses no more than a successor's later first sight of the pod.
    waited = is_resuming(state, ask) and now >= ask.lead.created + policy.delay_of(ask)
    if not waited and now < policy.earliest(ask):
        return Delayed(policy.earliest(ask))
    leaf = ask.app.account.queue
    if len(state.preemptions) >= MAX_PREEMPTORS and any(
        each.ask and each.ask.app.account.queue is leaf for each in state.preemptions
    ):
        return Busy(len(state.preemptions))
    return None


def _plan(candidates: Candidates, ask: Ask, now: float) -> Preempt | Refusal:
    state, resuming = candidates.state, is_resuming(candidates.state, ask)

    def takes_nobody(outcome: Preempt) -> bool:
        return not (outcome.victims or resuming)

    usable = open_to_preemptor(state, ask, evicts=True)
    if resuming and (as_before := _as_on_record(candidates, ask, usable, now)):
        return as_before
    outcome = _search(candidates, ask, usable, now)
    if isinstance(outcome, Preempt) and takes_nobody(outcome) and _will_fit(candidates, ask):
        outcome = _search(candidates, ask, open_to_preemptor(state, ask, evicts=False), now)
    if isinstance(outcome, Preempt) and takes_nobody(outcome):
        return outcome if _awaits_a_victim(candidates, ask, outcome.capacities) else NeedsNoVictim()
    if not isinstance(outcome, Preempt) and (held := held_for_borrowers(state, ask)):
        usable = open_to_preemptor(state, ask, evicts=True, past=held)
        if isinstance(without := _search(candidates, ask, usable, now), Preempt):
            there = [e for e in held if not e.capacities.keys().isdisjoint(without.capacities)]
            return BehindMoves(there or held)
    return outcome


def _as_on_record(
    candidates: Candidates, ask: Ask, usable: Available, now: float
) -> Preempt | None:
    """Return a plan that needs only the ask's earlier victims, if others have some leaving too.

    Were it to take the room that is being made for them, they would have to evict again.
    """
    state, nodes = candidates.state, candidates.state.cache.nodes
    own, entries = set(victims_of(state, ask)), state.cache.ledger.entries
    theirs: dict[str, dict[str, int]] = {}
    for uid in (candidates.leaving.keys() & victims_on_record(state)) - own:
        if (entry := entries.get(uid)) and entry.node:
            accumulate(theirs.setdefault(entry.node, {}), entry.requests)
    if not theirs:
        return None
    free = usable.free - capacity_kept(nodes, [Reservation(ask, capacities=theirs)])
    plan = _search(candidates, ask, usable._replace(free=free), now)
    if isinstance(plan, Preempt) and all(own.issuperset(g.keys) for g in plan.victims):
        return plan
    return None


def _search(candidates: Candidates, ask: Ask, usable: Available, now: float) -> Preempt | Refusal:
    """Search within all protections, and then override those that a reclaim may, one by one."""
    state, nodes = candidates.state, candidates.state.cache.nodes
    wanted = floors.wanted_by(state.cache, ask, usable.free, usable_nodes(nodes, ask))
    since = candidates.underway.blocked_since.get(ask.app.account.queue.path, now)
    # From its creation, which unlike our first sight of it is the same for every leader.
    waited = max(now - max(since, ask.lead.created + policy.delay_of(ask)), 0)
    reserved = nodes.free - usable.free
    with VictimSet(candidates, wanted) as trial:
        groups, count = trial.groups_in(policy.scopes_of(state, ask))
        groups = [group for group in groups if group.app is not ask.app or ask.app.implicit]
        search = VictimSearch(state.cache, ask, trial, reserved, usable.kept)
        chosen = search.run(groups)
        if chosen is None and (crossable := floors.crossable(groups, wanted)):
            trial.crossable = crossable
            chosen = search.run(groups)
        if chosen is None and any(each <= waited for each in trial.patiences):
            trial.waited = waited
            chosen = search.run(groups)
        victims = list(trial.taken)
        if chosen is not None:
            overdue = (pod.uid for each in victims if each.patience <= waited for pod in each.pods)
            return Preempt(
                ask, victims, capacities_of(nodes, ask.occupants, chosen), frozenset(overdue)
            )
        refusal = NoVictims(count, frozenset(trial.protected))
        if not (running := [each for each in trial.patiences if waited < each < math.inf]):
            return refusal
        trial.waited = max(running)
        if search.run(groups) is None:
            return refusal
        guarded = [each for each in trial.taken if waited < each.patience < math.inf]
    began, longest = now - waited, max((each.patience for each in guarded), default=min(running))
    pods = [pod for each in guarded for pod in each.pods]
    return BudgetDelay(pods, began + longest, began + min(running))


def _will_fit(candidates: Candidates, ask: Ask) -> bool:
    """Return whether a preemptor would fit once the pods that are leaving have gone."""
    state = candidates.state
    with Trial(state.cache.ledger, without=candidates.leaving):
        usable = open_to_preemptor(state, ask, evicts=True)
        return isinstance(does_it_fit(state.cache, ask, usable), Fits)


def _awaits_a_victim(candidates: Candidates, ask: Ask, capacities: CapacityByNode) -> bool:
    """Return whether the plan takes the place of a leaving pod that the ask may preempt.

    That capacity or quota is kept for the ask, or a borrower could keep it out by replacing one pod
    after another.
    """
    scope_of, apps = policy.scopes_of(candidates.state, ask), candidates.state.cache.apps.of_pod
    full = {each.quota for each in shortages(ask.app, ask.requests)}
    for pod in candidates.leaving.values():
        app = apps.get(pod.uid)
        if app and (pod.node in capacities or not full.isdisjoint(app.account.quotas)):
            scope = scope_of(app.account.queue)
            if isinstance(scope, PreemptionScope) and pod.priority <= scope.max_priority:
                return True
    return False
