"""Taking reserved capacity back from the opportunistic pods that have borrowed it."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from reconciler.scheduler.preemption.floors import WantedResources
from reconciler.scheduler.preemption.grace import grace_of
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import (
    Candidates,
    PreemptionScope,
    VictimGroup,
    is_opportunistic,
)
from reconciler.scheduler.reservations import available, blocking
from reconciler.scheduler.verdict import Fits, does_it_fit
from reconciler.state.reservations import Reservation

_RECONSIDERED_SLOTS = 256  # trying a victim back in plans each of the holder's slots


class Clearing(NamedTuple):
    victims: list[VictimGroup]
    not_before: float | None = None  # if there are none only because it is too early


def clear_for(candidates: Candidates, reservation: Reservation, now: float) -> Clearing:
    """Return the opportunistic pods to evict so that the holder can start: none if it cannot."""
    state, cache, borrowers = candidates.state, candidates.state.cache, set(reservation.borrowers)
    if not (groups := _groups_of(candidates, reservation.borrowers)):
        return Clearing([])
    others = [key for key in reservation.awaited if key not in borrowers]
    if others and not (reservation.proven and reservation.start is not None):
        return Clearing([])
    # They have to be gone when the others' limits end, or the window that the holder waits for.
    if (others or now < reservation.lent_until) and reservation.start is not None:
        evict_at = reservation.start - max(
            grace_of(cache, pod) for group in groups for pod in group.pods
        )
        if now < evict_at:
            return Clearing([], evict_at)

    def fits() -> bool:
        kept = [
            each
            for each in blocking(state, reservation.ask, now)
            if each.end > reservation.lent_until
        ]
        return isinstance(
            does_it_fit(cache, reservation.ask, available(cache, reservation.ask, kept)), Fits
        )

    with VictimSet(candidates, WantedResources()) as trial:
        for key in others:
            trial.remove(key)
        for group in groups:
            if not borrowers.difference(trial.removed).isdisjoint(group.keys):
                trial.try_take(group)
        if not fits():
            return Clearing([])
        trial.merge_members_into_their_gangs()
        dearest = sorted(trial.taken, key=lambda group: group.cost, reverse=True)
        for group in dearest[: max(_RECONSIDERED_SLOTS // len(reservation.ask.needs), 1)]:
            trial.spare([group], fits)
        return Clearing(list(trial.taken))


def _groups_of(candidates: Candidates, keys: Iterable[Hashable]) -> list[VictimGroup]:
    """Return the victim groups of these opportunistic pods, the least loss first.

    Other pods of their applications stay: they have not agreed to go, and protect nobody.
    """
    of_pod = candidates.state.cache.apps.of_pod
    apps = dict.fromkeys(of_pod[key] for key in keys if isinstance(key, str) and key in of_pod)
    groups = (
        group
        for app in apps
        for group in candidates.of(
            app, PreemptionScope(), list(filter(is_opportunistic, app.pods.values()))
        )
    )
    return sorted((group for group in groups if group.pods), key=lambda group: group.cost.loss)
