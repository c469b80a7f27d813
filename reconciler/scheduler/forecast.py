"""The room and quota that will come free, and when, as the pods that run now end."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto

import numpy as np

from reconciler.model.resources import split_model
from reconciler.scheduler.flavors import nodes_of
from reconciler.scheduler.placement import fit
from reconciler.scheduler.placement.domains.search import place
from reconciler.scheduler.placement.plan import capacity
from reconciler.scheduler.quota import Shortage
from reconciler.state.backlog import Ask, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, add_at
from reconciler.state.queues import Meter

FIRST_GUESS_SECONDS = 600.0  # for work like which none has run. It counts once it is outlived.
OVERDUE_SECONDS = 30.0  # past its limit or its grace period, a pod is no longer counted on
SOMETIME = 1e18  # it is expected to end, and nothing says when


class Basis(Enum):
    LIMITS = auto()
    LIMITS_OR_GUESSES = auto()  # a guess only for what has no limit
    GUESSES = auto()  # within limits


class Forecast:
    """As one ask can count on it. Its arrays have a column for each of the ledger's endings."""

    def __init__(self, state: LeaderState, ask: Ask, now: float, basis: Basis) -> None:
        cache = state.cache
        self.now, self.nodes, self._cache, self._endings = now, cache.nodes, cache, cache.endings
        self.columns, self._accounts, self.amounts, times = cache.endings.current()
        self.started, by, expected, evictable = times
        self.by, self.limited, self.evictable = by, by < math.inf, evictable > 0
        self.unguessed = np.isnan(expected) & ~(self.limited | self.evictable)
        ends = by
        if basis is Basis.GUESSES or not (basis is Basis.LIMITS or self.limited.all()):
            guessed = guessed_ends(self.started, expected, now)
            within = np.minimum(by, guessed)
            ends = within if basis is Basis.GUESSES else np.where(self.limited, by, guessed)
        self.ends = np.where(self.evictable, now, np.maximum(ends, now))
        self.ends[(by < now - OVERDUE_SECONDS) | ~cache.nodes.present[self.columns]] = math.inf
        rows = cache.endings.rows
        if stuck := [rows[key] for key in _stuck(state, ask) if key in rows]:
            self.ends[stuck] = math.inf

    def room_at(self, time: float) -> Amounts:
        """If nothing more were started."""
        (gone,), room = (self.ends <= time).nonzero(), self.nodes.free.copy()
        add_at(room, self.columns[gone], self.amounts.take(gone, axis=1))
        return room

    def earliest(
        self, holds: Callable[[float], object], since: float = 0, likely: float | None = None
    ) -> float | None:
        """The first known time from which on something holds. A `likely` one is tested first."""
        since = max(since, self.now)
        later = self.ends[(self.ends > since) & (self.ends < SOMETIME)]
        times = [since, *np.unique(later).tolist()]
        low, high = 0, len(times)
        near = -1 if likely is None else bisect_left(times, likely)
        for index in (near, near - 1):
            if low <= index < high:
                low, high = (low, index) if holds(times[index]) else (index + 1, high)
        first = bisect_left(times, True, low, high, key=lambda time: bool(holds(time)))
        return times[first] if first < len(times) else None

    def has_room(self, state: LeaderState, ask: Ask, kept: Amounts) -> Callable[[float], bool]:
        """A quick test that any plan passes, and that is exact for independent equal members."""
        nodes, tests = self.nodes, []
        examples = {each.shape: each for each in ask.occupants}
        for shape, count in Counter(each.shape for each in ask.occupants).items():
            with state.cache.devices.foreseen():
                among = fit.ever_permitted(state.cache, examples[shape])
            tests.append((shape.requests, count, among))

        def holds(time: float) -> bool:
            room = self.room_at(time) - kept
            enough = all(capacity(nodes, room, each, among).sum() >= n for each, n, among in tests)
            return enough and (
                not (ask.layout and ask.layout.bundles) or place(state.cache, room, ask).whole
            )

        return holds

    def quota_at(self, short: Sequence[Shortage]) -> float:
        """When the shortages will be made up. It may be SOMETIME, or infinite."""
        time = self.now
        for each in short:
            amounts = self.counted_by(each.meter, each.resource)
            charged = np.flatnonzero(amounts)
            charged = charged[self.ends[charged].argsort(kind="stable")]
            last = np.searchsorted(amounts[charged].cumsum(), each.amount)
            time = max(time, self.ends[charged[last]] if last < len(charged) else math.inf)
        return float(time)

    def counted_by(self, meter: Meter, name: str) -> Amounts:
        """How much each ending gives back of one limit."""
        (resource, model), accounts = split_model(name), self._endings.account_codes
        if (row := self.nodes.rows.get(resource)) is None:
            return np.zeros(len(self.ends), np.int64)
        charged = np.array([bool(each and meter in each.meters) for each in accounts], bool)
        amounts: Amounts = self.amounts[row] * charged.take(self._accounts)
        return amounts * nodes_of(self._cache, model)[self.columns] if model else amounts

    def awaited(self, time: float, wanted: Amounts | None, short: Sequence[Shortage]) -> Mask:
        """The endings up to that time that bring something of what is missing."""
        helps = np.zeros(len(self.ends), np.bool_)
        if wanted is not None:
            missing = (wanted > 0) & (wanted > self.nodes.free)
            for row in np.flatnonzero(missing.any(axis=1)).tolist():
                helps |= missing[row][self.columns] & (self.amounts[row] > 0)
        for each in short:
            helps |= self.counted_by(each.meter, each.resource) > 0
        return helps & (self.ends <= time)

    def keys(self, which: Mask) -> list[Hashable]:
        return [self._endings.keys[row] for row in which.nonzero()[0].tolist()]


def guessed_ends(started: np.ndarray, expected: np.ndarray, now: float) -> np.ndarray:
    """A guess that is outlived doubles."""
    age, unguessed = now - started, np.isnan(expected)
    guess = np.where(unguessed, FIRST_GUESS_SECONDS, expected)
    doublings = np.floor(np.log2(np.maximum(age / guess, 0.5))) + 1
    return np.where(unguessed & (age < guess), SOMETIME, started + guess * np.exp2(doublings))


def _stuck(state: LeaderState, ask: Ask) -> Iterable[Hashable]:
    """What can end only when the ask, or other work that lacks room, has run."""
    apps = {each.app for each in state.backlog.incomplete if each.app.is_gang}
    if ask.is_gang or (ask.own_tier is Tier.REPLACEMENT and ask.app.is_gang):
        apps.add(ask.app)
    for app in apps:
        gang = state.gangs.get(app)
        yield from gang.seats if gang else ()
        for uid, pod in app.pods.items() if app.usage else ():
            if pod.live and (app is ask.app or not pod.own_limit):
                yield uid
    if (parent := state.cache.pods.get(ask.parent or "")) and ask.lead.depends_on(parent):
        yield parent.uid
