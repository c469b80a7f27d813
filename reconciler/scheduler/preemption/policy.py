"""The preemption policy: who may preempt, and in which queues.

Between queues only what the operator has configured counts. A pod's priority is its owner's to set.
"""

import math
from collections.abc import Iterable

from reconciler.model.resources import Resources, split_model, total
from reconciler.scheduler.placement.obstacles import switched_off
from reconciler.scheduler.preemption.outcomes import (
    Ineligible,
    NeverPreempts,
    OverLimit,
    PastGuarantee,
    SwitchedOff,
    Unguaranteed,
)
from reconciler.scheduler.preemption.victims import PreemptionScope, Protection, ScopeOf
from reconciler.scheduler.quota import APPLICATIONS, shortages
from reconciler.state.backlog import Ask, EquivalenceClass, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.queues import Queue

_DAEMON_DELAY_SECONDS = 1.0


def is_daemon(ask: Ask) -> bool:
    return ask.own_tier is Tier.DAEMON


def ineligible(state: LeaderState, ask: Ask) -> Ineligible | None:
    """Return why the ask cannot preempt under this config, however long it waits."""
    if off := switched_off(state.cache):
        return SwitchedOff(off)
    if not ask.lead.ours.may_preempt:
        return NeverPreempts()
    leaf = ask.app.account.queue
    if is_daemon(ask) or leaf.spec.properties.preempt_within:
        return None
    guaranteed = (split_model(n)[0] for queue in leaf.lineage() for n in queue.spec.guaranteed)
    return Unguaranteed(leaf.path) if ask.requests.keys().isdisjoint(guaranteed) else None


def delay_of(ask: Ask) -> float:
    own = ask.app.account.queue.spec.properties.preemption_delay
    return _DAEMON_DELAY_SECONDS if is_daemon(ask) else own


def earliest(ask: Ask) -> float:
    return ask.lead.waiting_since + delay_of(ask)


def past_limit(
    state: LeaderState, ask: Ask, requests: Resources
) -> OverLimit | PastGuarantee | Unguaranteed | None:
    """Return why the ask cannot preempt for the requests of one flavor, given what is in use."""
    leaf = ask.app.account.queue
    queue_quotas = {queue.quota for queue in leaf.lineage()}
    for each in shortages(ask.app, requests):
        own_limit = each.quota not in queue_quotas or each.resource == APPLICATIONS
        if own_limit or each.asked > each.limit or is_daemon(ask):
            return OverLimit(each.quota.name)
    if is_daemon(ask) or leaf.spec.properties.preempt_within:
        return None
    for queue in leaf.lineage():
        if requests.keys() & queue.spec.guaranteed.keys():
            return _past_guarantee(state, ask, requests, queue)
    return Unguaranteed(leaf.path)


def is_still_past_guarantee(eq_class: EquivalenceClass) -> bool:
    """Return whether its leaf's guarantee still rules the class out. It is a quick test."""
    leaf, past = eq_class.queue, eq_class.no_victims
    if not isinstance(past, PastGuarantee) or split_model(past.resource)[1]:
        return False
    if eq_class.tier < Tier.RESERVED or leaf.spec.properties.preempt_within:
        return False
    most = leaf.spec.guaranteed.get(past.resource, math.inf)
    return leaf.quota.used.get(past.resource, 0) + past.asked > most


def scopes_of(state: LeaderState, ask: Ask) -> ScopeOf:
    """Return a function that says what the ask may take from a leaf, or what protects that leaf."""
    if is_daemon(ask):
        return lambda queue: PreemptionScope(max_priority=ask.priority)
    leaf = ask.app.account.queue
    ancestors = list(leaf.lineage())
    full = {each.quota for each in shortages(ask.app, ask.requests)}
    # The ancestors below which it may reclaim, each with its priority as seen from there.
    priorities: dict[Queue, int] = {}
    guaranteed = fenced = False
    for depth, queue in enumerate(ancestors):
        if guaranteed:
            priorities[queue] = _priority_of(ancestors[:depth])
        fenced = queue.spec.properties.preemption_policy == "fence"
        if fenced or queue.quota in full or _past_guarantee(state, ask, ask.requests, queue):
            break
        guaranteed = guaranteed or bool(ask.requests.keys() & queue.spec.guaranteed.keys())
    passed = ancestors[: depth + 1]

    def scope_of(victim: Queue) -> PreemptionScope | Protection | None:
        below = [queue for queue in victim.lineage() if queue not in ancestors]
        common = below[-1].parent if below else victim
        if victim is leaf and leaf.spec.properties.preempt_within:
            scope = PreemptionScope(max_priority=ask.priority - 1)
        elif common is None or common not in priorities:
            return Protection.FENCE if fenced and common not in passed else None
        elif _priority_of(below) > priorities[common]:
            return Protection.OFFSET
        else:
            scope = PreemptionScope(
                tuple(queue for queue in below if queue.spec.guaranteed), reclaim=True
            )
        disabled = victim.spec.properties.preemption_policy == "disabled"
        return Protection.POLICY if disabled else scope

    return scope_of


def may_wait_out(ask: Ask, victims: Queue) -> bool:
    """Return whether disruption budgets in the leaf of the ask's victims only delay it."""
    reclaims = victims is not ask.app.account.queue and not is_daemon(ask)
    return reclaims and victims.spec.properties.budget_patience < math.inf


def _priority_of(leaf_upwards: Iterable[Queue]) -> int:
    """Return the sum of the offsets on a path. A priority fence hides those below it."""
    priority = 0
    for properties in (queue.spec.properties for queue in leaf_upwards):
        priority = properties.priority_offset + (0 if properties.priority_fence else priority)
    return priority


def _past_guarantee(
    state: LeaderState, ask: Ask, requests: Resources, queue: Queue
) -> PastGuarantee | None:
    """Return how the requests would pass the queue's guarantee, or None if they would not.

    What other preemptors in the queue are about to use counts as used.
    """
    if not (guaranteed := queue.spec.guaranteed):
        return None
    others = (each.ask for each in state.preemptions if each.ask and each.ask.owner != ask.owner)
    coming = (each.requests for each in others if queue.quota in each.app.account.quotas)
    used = total([queue.quota.used, *coming]) if state.preemptions else queue.quota.used
    for name in sorted(guaranteed.keys() & requests.keys()):
        if (has := used.get(name, 0)) + requests[name] > guaranteed[name]:
            return PastGuarantee(queue.path, name, has, requests[name], guaranteed[name])
    return None
