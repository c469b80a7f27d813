"""What will be free, and when: the cluster as running pods end and commitments come and go.

Reservations, backfill, promises and expected starts all read this one model. It keeps a row for
each running pod, and never an array of times by nodes.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from enum import Enum, auto
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from reconciler.model.pod import Occupant, with_volumes
from reconciler.model.resources import split_model
from reconciler.scheduler.flavors import nodes_of
from reconciler.scheduler.placement import conflicts
from reconciler.scheduler.placement.domains.search import fits_by_counting, place
from reconciler.scheduler.placement.plan import Plan, Ranker, has_slots
from reconciler.scheduler.preemption.budgets import guarded
from reconciler.scheduler.preemption.grace import OVERDUE_SECONDS
from reconciler.scheduler.quota import APPLICATIONS, Shortage, shortages
from reconciler.scheduler.reservations import (
    capacity_kept,
    fixed_ahead_of,
    quota_kept_from,
    victims_on_record,
)
from reconciler.state.applications import Application
from reconciler.state.backlog import Ask, Tier
from reconciler.state.commitments import AnyCommitment
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, Scores, add_at
from reconciler.state.queues import QuotaUsage
from reconciler.state.reservations import Reservation
from reconciler.state.trial import Trial

FIRST_ESTIMATE_SECONDS = 600.0  # for a user's first job. Only an expected start rests on it.
SOMETIME = 1e18  # it is expected to end, and nothing says when

# Freeing a pod's devices has its node searched again. Past this many, all count as free.
_MOST_DEVICE_HOLDERS = 256


class Basis(Enum):
    """What the end of a running pod is taken from."""

    LIMITS = auto()
    LIMITS_OR_ESTIMATES = auto()  # an estimate only for a pod with no limit
    ESTIMATES = auto()  # within limits, and for a user's first job too


class Start(NamedTuple):
    time: float
    plan: Plan


class Timeline:
    """The ends and commitments that matter to one request. It is valid until either changes."""

    def __init__(
        self, state: LeaderState, ask: Ask, now: float, basis: Basis, horizon: float = math.inf
    ) -> None:
        """An end that is known to lie more than `horizon` seconds ahead is not counted on."""
        cache = self._cache = state.cache
        self.ask, self.now, self.nodes = ask, now, cache.nodes
        self.free, self.commitments = cache.nodes.free, fixed_ahead_of(state, ask)
        self._closes = np.array([each.last_backfill(ask.duration) for each in self.commitments])
        self._reopens = np.array([each.end for each in self.commitments])
        self.columns, self._accounts, self.amounts, times = cache.endings.current()
        self.started, by, expected, evictable = times
        self.by, self.limited, self.evictable = by, by < math.inf, evictable > 0
        rows = cache.endings.rows
        if cache.budgets and self.evictable.any():
            self.evictable[[rows[uid] for uid in guarded(cache, self.keys(self.evictable))]] = False
        self.unestimated = np.isnan(expected) & ~(self.limited | self.evictable)
        ends = by
        if basis is Basis.ESTIMATES:
            failing_that = np.where(self.limited, math.inf, FIRST_ESTIMATE_SECONDS)
            estimates = np.where(np.isnan(expected), failing_that, expected)
            ends = np.minimum(by, estimated_ends(self.started, estimates, now))
        elif basis is Basis.LIMITS_OR_ESTIMATES and not self.limited.all():
            ends = np.where(self.limited, by, estimated_ends(self.started, expected, now))
        self.ends = np.where(self.evictable, now, np.maximum(ends, now))
        self.ends[(by < now - OVERDUE_SECONDS) | ~cache.nodes.present[self.columns]] = math.inf
        if stuck := [rows[key] for key in _stuck(state, ask) if key in rows]:
            self.ends[stuck] = math.inf
        too_far = (self.ends > now + horizon) & (self.ends < SOMETIME)
        # When the first of the ends that are left out comes within the horizon.
        self.widens_at = float(self.ends[too_far].min() - horizon) if too_far.any() else math.inf
        self.ends[too_far] = math.inf
        self._freed: dict[float, Amounts] = {}  # by the times that have been asked about

    def beside(self, reservations: Iterable[Reservation]) -> Self:
        """Return the timeline less these reservations, at all times: a holder may start early."""
        other = copy(self)
        other.free = self.free - capacity_kept(self.nodes, reservations)
        return other

    def only_on(self, plan: Plan) -> Self:
        """Return the timeline of a cluster in which all other nodes are full for ever."""
        other, among = copy(self), np.zeros(self.nodes.width, np.bool_)
        among[[each for each in plan.columns if each is not None]] = True
        other.free, other._freed = self.free * among, {}
        other.ends = np.where(among[self.columns], self.ends, math.inf)
        return other

    def shortages(self, reservations: Iterable[Reservation] = ()) -> list[Shortage]:
        """Return the quota that the request lacks now, beside these reservations."""
        kept = quota_kept_from(self.ask, (*reservations, *self._commitments_at(self.now)))
        return shortages(self.ask.app, self.ask.requests, kept)

    def free_at(self, time: float) -> Amounts:
        """Return what the request could start on at that time, if nothing more were started."""
        return self._uncommitted(time) + self._freed_by(time)

    def plan_at(self, time: float, ranker: Ranker | None = None) -> Plan:
        """Place the request in the cluster as it will be at that time."""
        with self.cluster_at(time):
            return place(self._cache, self.free_at(time), self.ask, ranker)

    @contextmanager
    def cluster_at(self, time: float) -> Iterator[None]:
        """Hide from the request's rules the ports, labels, volumes and devices of ended pods."""
        if not self._conflicting.size:
            yield
            return
        cache, rows = self._cache, self._conflicting[self.ends[self._conflicting] <= time].tolist()
        many = len(rows) > _MOST_DEVICE_HOLDERS and any(each.devices for each in self.ask.shapes)
        with Trial(cache.ledger) as trial, cache.devices.foreseen() if many else nullcontext():
            hidden = (row for row in rows if not (many and self._occupant(row).shape.devices))
            trial.hide_only({cache.endings.keys[row]: self.columns.item(row) for row in hidden})
            yield

    def earliest_start(self, since: float = 0, likely: float | None = None) -> Start | None:
        """Return the first known time at which the request fits the nodes, and where.

        Of the nodes that will do it takes the busiest, so that what is free now stays of use. A
        `likely` time is tested first, which usually saves the search.
        """
        since, changes = max(since, self.now), np.empty(0)
        if self.commitments:
            since = self._enough_ended(since, likely)
            changes = np.unique([*np.nextafter(self._closes, math.inf), *self._reopens])
        # Between those times capacity only comes free, so each stretch can be bisected.
        bounds = [since, *changes[(since < changes) & (changes < SOMETIME)].tolist(), SOMETIME]
        starts = (self._earliest_between(*each, likely) for each in pairwise(bounds))
        return next(filter(None, starts), None)

    def _enough_ended(self, since: float, likely: float | None) -> float:
        """Return a time before which it could not start even if there were no commitments."""

        def suffices(time: float) -> bool:
            return has_slots(self.nodes, self.free + self._freed_by(time), self.ask.members)

        times = self._times_between(since, SOMETIME)
        return times[min(_first(times, suffices, likely), len(times) - 1)]

    def _times_between(self, since: float, until: float) -> list[float]:
        """Return `since`, and each later time before `until` at which a pod ends."""
        ends = self.ends[(self.ends > since) & (self.ends < until)]
        return [since, *np.unique(ends).tolist()] if ends.size else [since]

    def _earliest_between(self, since: float, until: float, likely: float | None) -> Start | None:
        times, members = self._times_between(since, until), self.ask.members
        plans: dict[float, Plan] = {}

        def is_planned(time: float) -> bool:
            if time not in plans:
                plans[time] = self.plan_at(time, self._busiest)
            return plans[time].whole

        def fits_at(time: float) -> bool:
            with self.cluster_at(time):
                counted = fits_by_counting(self._cache, self.free_at(time), self.ask)
            return is_planned(time) if counted is None else counted

        times = times[
            _first(times, lambda t: has_slots(self.nodes, self.free_at(t), members), likely) :
        ]
        if times and (self.ask.layout or not is_planned(times[0])):
            times = times[_first(times, fits_at, likely, times[0]) :]
        return Start(times[0], plans[times[0]]) if times and is_planned(times[0]) else None

    def closest_plan(self) -> Plan:
        """Place the request where it is least short now, for when no ends are known."""
        rows, busy = self.nodes.rows, self.free_at(SOMETIME) - self._uncommitted(SOMETIME)

        def by_shortfall(occupant: Occupant, free: Amounts) -> tuple[Scores, float]:
            requests = occupant.shape.requests.items()
            parts = [1 - (free[rows[n]] - busy[rows[n]]) / amount for n, amount in requests]
            return reduce(np.maximum, parts), 1.0

        return self.plan_at(SOMETIME, by_shortfall)

    def quota_at(self, short: Sequence[Shortage]) -> float:
        """Return when the shortages will be made up. It may be SOMETIME, or infinite."""
        time = self.now
        for each in short:
            ends, amounts = self._given_back(each)
            in_order = ends.argsort(kind="stable")
            last = np.searchsorted(amounts[in_order].cumsum(), each.amount)
            time = max(time, ends[in_order[last]] if last < len(ends) else math.inf)
        return float(time)

    def counted_by(self, quota: QuotaUsage, name: str) -> Amounts:
        """Return how much each running pod uses of one limit."""
        (resource, model), endings = split_model(name), self._cache.endings
        if (row := self.nodes.rows.get(resource)) is None:
            return np.zeros(len(self.ends), np.int64)
        charged = np.zeros(len(endings.account_codes), np.bool_)
        charged[endings.codes_under.get(quota, [])] = True
        amounts: Amounts = self.amounts[row] * charged.take(self._accounts)
        return amounts * nodes_of(self._cache, model)[self.columns] if model else amounts

    def awaited(
        self, time: float, short: Sequence[Shortage], wanted: Amounts | None, plan: Plan | None
    ) -> Mask:
        """Return the pods that have to end by then for the quota, the amounts and the plan."""
        helps = np.zeros(len(self.ends), np.bool_)
        for each in short:
            helps |= self.counted_by(each.quota, each.resource or "pods") > 0
        if wanted is not None:
            missing = (wanted > 0) & (wanted > self._uncommitted(time))
            for row in np.flatnonzero(missing.any(axis=1)).tolist():
                helps |= missing[row][self.columns] & (self.amounts[row] > 0)
        if plan is not None and self._conflicting.size:
            ended = self._conflicting[self.ends[self._conflicting] <= time]
            helps[list(self._in_the_way(plan, ended))] = True
        return helps & (self.ends <= time)

    def is_reopening(self, time: float) -> bool:
        """Return whether a commitment other than a reservation, such as a window, ends then."""
        return time in self._reopens

    def keys(self, which: Mask) -> list[Hashable]:
        return [self._cache.endings.keys[row] for row in which.nonzero()[0].tolist()]

    def rows_of(self, keys: Iterable[Hashable]) -> list[int]:
        return [self._cache.endings.rows[key] for key in keys]

    def _commitments_at(self, time: float) -> list[AnyCommitment]:
        """Return the commitments that the request would run into if it started then."""
        if not self.commitments:
            return []
        (met,) = ((self._closes < time) & (time < self._reopens)).nonzero()
        return [self.commitments[each] for each in met.tolist()]

    def _freed_by(self, time: float) -> Amounts:
        if (freed := self._freed.get(time)) is None:
            (gone,), freed = (self.ends <= time).nonzero(), np.zeros(self.free.shape, np.int64)
            if gone.size:
                add_at(freed, self.columns[gone], self.amounts.take(gone, axis=1))
            self._freed[time] = freed
        return freed

    def _uncommitted(self, time: float) -> Amounts:
        kept = self._commitments_at(time)
        return self.free - capacity_kept(self.nodes, kept) if kept else self.free

    def _given_back(self, shortage: Shortage) -> tuple[np.ndarray, np.ndarray]:
        """Return the times at which some of a limit comes free, and how much."""
        amounts = self.counted_by(shortage.quota, shortage.resource or "pods")
        (charged,) = amounts.nonzero()
        if shortage.resource != APPLICATIONS:
            kept = [c for c in self._commitments_at(self.now) if shortage.quota in c.quotas]
            ends = np.append(self.ends[charged], [each.end for each in kept])
            parts = [each.charge.get(shortage.resource, 0) for each in kept]
            return ends, np.append(amounts[charged], np.array(parts, np.int64))
        cache, last = self._cache, dict[Application | None, float]()
        for row in charged.tolist():
            app = cache.ledger.entries[cache.endings.keys[row]].app
            last[app] = max(last.get(app, 0), self.ends.item(row))
        return np.array(list(last.values())), np.ones(len(last), np.int64)

    @cached_property
    def _conflicting(self) -> np.ndarray:
        """Return the rows of the pods that may stop the request by more than their size."""
        topology, examples, rows = self._cache.topology, self.ask.examples, set[int]()
        for pod in conflicts.most_particular(examples):
            if columns := list(conflicts.columns_in_conflict(topology, pod)):
                near = np.flatnonzero(np.isin(self.columns, columns))
                for other, alike in self._by_kind(near):
                    rows.update(alike if any(conflicts.conflicts(topology, pod, other)) else ())
        volumes = any(map(with_volumes, examples))
        devices = any(each.devices for each in self.ask.shapes)
        for row in range(len(self.ends)) if volumes or devices else ():
            other = self._occupant(row)
            if (volumes and with_volumes(other)) or (devices and other.shape.devices):
                rows.add(row)
        return np.array(sorted(rows), np.intp)

    def _in_the_way(self, plan: Plan, rivals: np.ndarray) -> Iterator[int]:
        """Yield the rows of those rivals that stop the request on the nodes of this plan."""
        examples = conflicts.most_particular(self.ask.examples)
        columns = np.array([each for each in plan.columns if each is not None], np.intp)
        volumes = any(map(with_volumes, examples))
        for other, rows in self._by_kind(rivals):
            masks = [conflicts.harmful_nodes(self._cache, pod, columns, other) for pod in examples]
            masks[0][columns] |= bool(volumes and with_volumes(other))
            harmful = np.logical_or.reduce(masks)
            yield from (row for row in rows if harmful[self.columns[row]])

    def _by_kind(self, rows: np.ndarray) -> Iterator[tuple[Occupant, list[int]]]:
        """Yield one of each kind of pod that rules can tell apart, with the rows of that kind."""
        kinds: dict[Hashable, list[int]] = {}
        for row in rows.tolist():
            pod = self._occupant(row)
            kind = pod.shape, self._cache.topology.signature(pod), bool(with_volumes(pod))
            kinds.setdefault(kind, []).append(row)
        return ((self._occupant(alike[0]), alike) for alike in kinds.values())

    def _occupant(self, row: int) -> Occupant:
        return self._cache.ledger.entries[self._cache.endings.keys[row]].occupant

    def _busiest(self, occupant: Occupant, free: Amounts) -> tuple[Scores, float]:
        rows, requests = self.nodes.rows, occupant.shape.requests
        parts = [self.nodes.free[rows[name]] / amount for name, amount in requests.items()]
        return np.minimum(reduce(np.minimum, parts), 1.0), 0.0


def estimated_ends(started: np.ndarray, expected: np.ndarray, now: float) -> np.ndarray:
    """Return when each pod is expected to end. An estimate that is outlived doubles."""
    age, unestimated = now - started, np.isnan(expected)
    estimate = np.where(unestimated, FIRST_ESTIMATE_SECONDS, expected)
    doublings = np.floor(np.log2(np.maximum(age / estimate, 0.5))) + 1
    return np.where(
        unestimated & (age < estimate), SOMETIME, started + estimate * np.exp2(doublings)
    )


def _first(times: list[float], test: Callable[[float], bool], *hints: float | None) -> int:
    """Return the index of the first time from which on the test is true."""
    low, high = 0, len(times)
    for near in (bisect_left(times, hint) for hint in hints if hint is not None):
        for index in (near, near - 1):
            if low <= index < high:
                low, high = (low, index) if test(times[index]) else (index + 1, high)
    return bisect_left(times, True, low, high, key=lambda time: bool(test(time)))


def _stuck(state: LeaderState, ask: Ask) -> Iterable[Hashable]:
    """Yield what can end only when the request, or other work that lacks capacity, has run."""
    apps = {each.app for each in state.backlog.incomplete if each.app.is_gang}
    if ask.is_gang or (ask.own_tier is Tier.REPLACEMENT and ask.app.is_gang):
        apps.add(ask.app)
    for app in apps:
        gang = state.gangs.get(app)
        yield from gang.allocations if gang else ()
        for uid, pod in app.pods.items() if app.usage else ():
            if pod.live and (app is ask.app or not pod.own_limit):
                yield uid
    if (parent := state.cache.pods.get(ask.parent or "")) and ask.lead.depends_on(parent):
        yield parent.uid
    # After a failover, a holder can come to reserve before a preemptor has its plan back.
    if ask.restored:
        yield from victims_on_record(state)
