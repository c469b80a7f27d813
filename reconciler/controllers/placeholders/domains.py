"""Keeping a gang's seats and asks to its topology."""

from collections.abc import Hashable, Sequence

from reconciler.controllers.placeholders import attempts
from reconciler.controllers.placeholders.gang import Gang
from reconciler.controllers.placeholders.notices import say
from reconciler.controllers.placeholders.roster import Roster
from reconciler.scheduler.placement.domains.layouts import Layouts, with_nodes
from reconciler.scheduler.placement.domains.ranks import Ranks
from reconciler.scheduler.placement.domains.rules import ruling_for
from reconciler.scheduler.placement.levels import spread
from reconciler.scheduler.preemption.victims import is_elastic
from reconciler.state.backlog import Need
from reconciler.state.layout import Tie
from reconciler.state.leader import LeaderState
from reconciler.state.seats import Seat

MOST_COUNTED_DOMAINS = 8


def revise_rules(state: LeaderState, gang: Gang, roster: Roster, now: float) -> None:
    """Placeholders that have outlived the pods keep the rules that those had."""
    if (lead := roster.lead) is None:
        return
    started = attempts.has_started(gang, roster)
    ruling = ruling_for(
        state.cache,
        gang.declaration.groups if gang.declaration else {},
        roster.live,
        now,
        waiting_since=None if started else lead.waiting_since,
        partly_run=started or any(pod.phase == "Succeeded" for pod in roster.ended),
    )
    if gang.attempt.phase.has_ended:  # what no one model can hold still runs, singly
        ruling = ruling._replace(rules=tuple(r for r in ruling.rules if r.tie is not Tie.MODEL))
    size = gang.declaration.size if gang.declaration else 0
    if ruling.is_strict and (len(roster.live) > size or is_elastic(gang.app, roster.live)):
        rules = (each._replace(may_grow=each.tie is Tie.DOMAIN) for each in ruling.rules)
        ruling = ruling._replace(rules=tuple(rules))
    gang.ruling = ruling
    for rule in ruling.rules:
        if rule.until is not None:
            gang.recheck_at(rule.until)
    for note in ruling.warnings if lead.pending else ():
        say(state, gang, lead, "TopologyWarning", note, now, warning=True)


def layouts_for(state: LeaderState, gang: Gang, needs: Sequence[Need]) -> Layouts | None:
    if not (gang.ruling.rules and needs):
        return None
    groups = gang.declaration.groups if gang.declaration else ()
    return Layouts(state, gang.ruling.rules, groups, with_nodes(state, gang.app, gang.seats), needs)


def vacant_by_rank(state: LeaderState, gang: Gang, group: str) -> dict[int | None, Seat]:
    """Members that come later take the seats that were planned for their ranks."""
    vacant = [seat for seat in gang.seats if seat.member is None and seat.group == group]
    if not (gang.ruling.rules and vacant):
        return {}
    index = _ranks(state, gang).index
    return {index[seat]: seat for seat in vacant if seat in index}


def release_strays(state: LeaderState, gang: Gang) -> bool:
    """Seats can break a rule after a relabelling, or a crash in a move. Returns whether any did."""
    if not (gang.seats and any(rule.required for rule in gang.ruling.rules)):
        return False
    strays: list[Hashable] = _ranks(state, gang).strays
    own = [seat for seat in strays if isinstance(seat, Seat) and seat in gang.seats]
    move_away(state, gang, own)
    return bool(own)


def count_spread(state: LeaderState, gang: Gang) -> None:
    """Once for each attempt of a gang that has a topology, its own or the default."""
    labels = [
        rule.label for rule in gang.ruling.rules if rule.tie is not Tie.MODEL or not rule.required
    ]
    if labels and "spread" not in gang.said:
        gang.said.add("spread")
        named = (each for each in labels if each and each != state.cache.tuning.model_label)
        for label, count in spread(state.cache, (s.node for s in gang.seats), named).items():
            state.tally[f"spread {label} {min(count, MOST_COUNTED_DOMAINS)}"] += 1


def move_away(state: LeaderState, gang: Gang, seats: Sequence[Seat]) -> None:
    for seat in seats:
        gang.has_moved = True
        state.seats.release(seat, "moved")


def _ranks(state: LeaderState, gang: Gang) -> Ranks:
    return Ranks(state.cache, gang.ruling.rules, list(with_nodes(state, gang.app, gang.seats)))
