"""Keeping a gang's allocations and asks to its topology.

A gang that loses a node before any member is bound fills the gap in its domain. It moves whole if
another domain has the capacity, or if its own never will. Once a member is bound, the domain is
settled, also for members above the minimum.
"""

from collections.abc import Collection, Hashable, Sequence

from reconciler.controllers.placeholders.sync import GangSync
from reconciler.model import events
from reconciler.scheduler.placement.domains.layouts import Layouts, with_nodes
from reconciler.scheduler.placement.domains.ranks import Ranks
from reconciler.scheduler.placement.domains.rules import constraints_for
from reconciler.scheduler.placement.levels import spread
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.state.allocations import Allocation
from reconciler.state.backlog import Need
from reconciler.state.layout import Tie

MOST_COUNTED_DOMAINS = 8


def revise_rules(sync: GangSync) -> None:
    """Set the gang's topology constraints. Placeholders that outlive the pods keep the last."""
    gang, roster = sync.gang, sync.roster
    if (lead := roster.lead) is None:
        return
    started = sync.has_started
    constraints = constraints_for(
        sync.state.cache,
        gang.declaration.groups if gang.declaration else {},
        roster.live,
        sync.now,
        waiting_since=None if started else lead.waiting_since,
        partly_run=started or any(pod.phase == "Succeeded" for pod in roster.ended),
    )
    if gang.attempt.phase.has_ended:  # what fits no one model still runs, singly
        constraints = constraints._replace(
            rules=tuple(r for r in constraints.rules if r.tie is not Tie.MODEL)
        )
    size = gang.declaration.size if gang.declaration else 0
    if constraints.is_strict and (len(roster.live) > size or is_elastic(gang.app, roster.live)):
        rules = (each._replace(may_grow=each.tie is Tie.DOMAIN) for each in constraints.rules)
        constraints = constraints._replace(rules=tuple(rules))
    gang.topology = constraints
    for rule in constraints.rules:
        if rule.until is not None:
            sync.is_before(rule.until)
    for note in constraints.warnings if lead.pending else ():
        sync.say(lead, events.TOPOLOGY_WARNING, note)


def layouts_for(sync: GangSync, needs: Sequence[Need]) -> Layouts | None:
    state, gang = sync.state, sync.gang
    if not (gang.topology.rules and needs):
        return None
    groups = gang.declaration.groups if gang.declaration else ()
    return Layouts(
        state, gang.topology.rules, groups, with_nodes(state, gang.app, gang.allocations), needs
    )


def by_rank(sync: GangSync, vacant: Collection[Allocation]) -> dict[int | None, Allocation]:
    """Return the vacant allocations by rank, so that late members take those planned for them."""
    if not (sync.gang.topology.rules and vacant):
        return {}
    if not all(allocation in sync.ranks for allocation in vacant):
        sync.ranks = _ranks(sync).index
    return {sync.ranks[allocation]: allocation for allocation in vacant if allocation in sync.ranks}


def release_strays(sync: GangSync) -> bool:
    """Release the allocations that break a constraint, and return whether there were any.

    That can follow a relabelling, or a crash in a move.
    """
    gang = sync.gang
    if not (gang.allocations and any(rule.required for rule in gang.topology.rules)):
        return False
    strays: list[Hashable] = _ranks(sync, ranked=False).strays
    own = [
        allocation
        for allocation in strays
        if isinstance(allocation, Allocation) and allocation in gang.allocations
    ]
    move_away(sync, own)
    return bool(own)


def count_spread(sync: GangSync) -> None:
    """Count how many domains a gang with a topology spans, once for each attempt."""
    state, gang = sync.state, sync.gang
    labels = [
        rule.label for rule in gang.topology.rules if rule.tie is not Tie.MODEL or not rule.required
    ]
    if labels and gang.events.is_new_in(gang.attempt.number, "spread"):
        named = (each for each in labels if each and each != state.cache.tuning.model_label)
        for label, count in spread(state.cache, (s.node for s in gang.allocations), named).items():
            state.tally[f"spread {label} {min(count, MOST_COUNTED_DOMAINS)}"] += 1


def move_away(sync: GangSync, allocations: Sequence[Allocation]) -> None:
    for allocation in allocations:
        sync.state.allocations.release(allocation, "moved")


def _ranks(sync: GangSync, *, ranked: bool = True) -> Ranks:
    state, gang = sync.state, sync.gang
    return Ranks(
        state.cache,
        gang.topology.rules,
        list(with_nodes(state, gang.app, gang.allocations)),
        ranked=ranked,
    )
