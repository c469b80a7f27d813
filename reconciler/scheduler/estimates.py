"""When waiting work is expected to start. It is worked out when asked for, and decides nothing.

The work ahead of a request is laid out in order on the timeline's sums, and the request takes the
first gap that is long enough. Only the request itself is fitted to nodes. Far back in the queue, it
starts when the work ahead of it could be done.

That cannot foresee the gaps that work leaves by ending early, through which small jobs pass a long
backlog. So behind much work, a request is expected no later than its like has lately started.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Pod
from reconciler.model.resources import split_model
from reconciler.scheduler import order, promises
from reconciler.scheduler.durations import wait_kind
from reconciler.scheduler.flavors import flavors_of
from reconciler.scheduler.placement.fit import with_capacity
from reconciler.scheduler.placement.node_rules import allowed
from reconciler.scheduler.profile import Part, Profile
from reconciler.scheduler.promises import Doubt
from reconciler.scheduler.queue_position import merged
from reconciler.scheduler.reservations import capacities_of, capacity_kept, usable_nodes
from reconciler.scheduler.timeline import FIRST_ESTIMATE_SECONDS, SOMETIME, Basis, Start, Timeline
from reconciler.state.backlog import Ask, EquivalenceClass, Owner, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.queues import QuotaUsage
from reconciler.state.ranking import SortKey
from reconciler.state.reservations import Reservation

LAID_OUT = 200  # requests ahead, one by one
SHOWN = 10
_NEAR_THE_FRONT = 32  # requests ahead, behind which laying out is better than recent waits
_LOOKED_AT = 2000  # classes, for the requests that are laid out
_SAMPLED = 256  # requests, for the sum of the work ahead of one that is far back


class NoStart(Enum):
    NEVER_FITS = "it would not fit even if all work ended that is expected to"
    BEHIND_SERVICES = "the work ahead of it is not expected to end"


class Blocker(NamedTuple):
    pod: Pod
    expected: float | None  # its end
    by: float | None  # its limit and grace period


class Estimate(NamedTuple):
    expected_start: float | None = None
    starts_by: float | None = None
    waits_for: Sequence[Blocker] = ()  # those that end last
    unknown: NoStart | Doubt | None = None  # why the first, or else the second, is None
    rests_on_estimates: bool = True


def estimate(state: LeaderState, ask: Ask, now: float) -> Estimate:
    """Return the request's expected start, on the model where it would start first."""
    found = (_estimate(state, each, now) for each in flavors_of(state.cache, ask))
    return min(found, key=lambda each: each.expected_start or math.inf)


def expected_starts(
    state: LeaderState, asks: Iterable[Ask], clock: Callable[[], float]
) -> Iterator[tuple[Owner, float] | None]:
    """Yield the starts that `estimate` gives, but far sooner. An owner may come once per model.

    Requests that compete for the same nodes and limits have the same work ahead of them, up to
    their own place, so that is laid out once. After any yield the caller may pause, or stop.
    """
    contests: dict[Hashable, dict[Owner, Ask]] = {}
    for ask in filter(lambda each: _waits(state, each), asks):
        for each in flavors_of(state.cache, ask):
            contests.setdefault(_contest(state, each), {})[ask.owner] = each
        yield None
    # In turns, so that a caller who stops early has the first of every contest.
    walks = [_walk(state, each, clock) for each in contests.values()]
    while walks:
        for walk in list(walks):
            try:
                yield next(walk)
            except StopIteration:
                walks.remove(walk)


def _estimate(state: LeaderState, ask: Ask, now: float) -> Estimate:
    timeline, reservation = _timeline(state, ask, now), state.reservations.get(ask.owner)
    if (alone := _start_alone(timeline)) is None:
        return Estimate(unknown=NoStart.NEVER_FITS)
    work = _WorkAhead(state, timeline)
    ahead = (sampled := work.sample_if_far_back(ask)) or list(
        islice(work.ahead_of(ask), LAID_OUT + 1)
    )
    if len(ahead) > LAID_OUT or sampled:
        start = work.start_far_back(ask, alone.time)
    else:
        for each in ahead:
            work.lay_out(each)
        start = work.start_of(ask, alone.time) if ahead else alone.time
    in_turn, start = start, min(start, work.start_like_others(ask, alone.time))
    own = Reservation(ask, capacities=capacities_of(timeline.nodes, ask.occupants, alone.plan))
    short, wanted = timeline.shortages(), capacity_kept(timeline.nodes, [own])
    awaited = timeline.awaited(alone.time, short, wanted, alone.plan)
    if start > alone.time:
        awaited |= work.delaying(ask, start) & (timeline.ends <= min(start, SOMETIME))
    waits_for, starts_by = _last_to_end(state, timeline, awaited), promises.starts_by(reservation)
    if min(start, starts_by or start) >= SOMETIME:
        return Estimate(None, None, waits_for, NoStart.BEHIND_SERVICES)
    estimated = bool((timeline.ends < timeline.by)[awaited & ~timeline.evictable].any()) or (
        start > alone.time and any(e.duration.expected or not e.duration.limit for e in ahead)
    )
    estimated |= start < in_turn
    doubt = None if starts_by else _doubt(state, reservation, now)
    return Estimate(min(start, starts_by or start), starts_by, waits_for, doubt, estimated)


def _timeline(state: LeaderState, ask: Ask, now: float) -> Timeline:
    """Return the timeline from which the request's start is estimated.

    A preemptor waits for its victims, and not for an estimate that some other pod may end.
    """
    if state.preemptions.get(ask.owner):
        certain = Timeline(state, ask, now, Basis.LIMITS)
        if _start_alone(certain):
            return certain
    return Timeline(state, ask, now, Basis.ESTIMATES)


def _doubt(state: LeaderState, reservation: Reservation | None, now: float) -> Doubt:
    judged = promises.judge(state, reservation, now) if reservation else Doubt.NO_RESERVATION
    return judged if isinstance(judged, Doubt) else Doubt.TENTATIVE


def _start_alone(timeline: Timeline) -> Start | None:
    """Return when the request could start if nothing were ahead of it."""
    quota_at = timeline.quota_at(timeline.shortages())
    return timeline.earliest_start(since=quota_at) if quota_at < SOMETIME else None


def _last_to_end(state: LeaderState, timeline: Timeline, awaited: np.ndarray) -> list[Blocker]:
    cache, rows, found = state.cache, np.flatnonzero(awaited), []
    for row in rows[np.argsort(-timeline.ends[rows], kind="stable")][:SHOWN].tolist():
        pod = cache.ledger.entries[cache.endings.keys[row]].occupant
        end, by = timeline.ends.item(row), timeline.by.item(row)
        if isinstance(pod, Pod):
            found.append(Blocker(pod, end, by if by < SOMETIME else None))
    return found


def _waits(state: LeaderState, ask: Ask) -> bool:
    filed = state.backlog.asks.get(ask.owner)
    return filed is not None and filed.needs is ask.needs  # a flavor is a copy


def _goes_by_turns(ask: Ask) -> bool:
    """Return whether past usage orders the request, so that later work may yet go first."""
    return bool(ask.app.account.decayed_usages) and ask.tier >= Tier.RESERVED and not ask.promise


def _contest(state: LeaderState, ask: Ask) -> Hashable:
    app = ask.app
    return (
        np.packbits(usable_nodes(state.cache.nodes, ask)).tobytes(),
        frozenset(ask.requests),
        _limits(ask),
        _goes_by_turns(ask) and app.account.decayed_usages[0].among,
        # What ends only after the request has run is no capacity to it.
        app if app.is_gang and app.usage else ask.parent,
    )


def _walk(
    state: LeaderState, wanted: dict[Owner, Ask], clock: Callable[[], float]
) -> Iterator[tuple[Owner, float] | None]:
    alone: dict[Hashable, Start | None] = {}

    def start(ask: Ask, behind: Callable[[Ask, float], float]) -> tuple[Owner, float] | None:
        colocations = ask.layout and ask.layout.colocations
        alike = ask.kind, *ask.requests.values(), ask.app if ask.app.usage else None, colocations
        if alike not in alone or ask.tier is Tier.PREEMPTOR:
            alone[alike] = _start_alone(_timeline(state, ask, clock()))
        if (soonest := alone[alike]) is None:
            return None
        promised = promises.starts_by(state.reservations.get(ask.owner)) or math.inf
        time = min(behind(ask, soonest.time), work.start_like_others(ask, soonest.time), promised)
        return (ask.owner, time) if time < SOMETIME else None

    # Where past usage decides, some go after the one that ranks last. They get another pass.
    while waiting := [each for each in wanted.values() if _waits(state, each)]:
        last = max(waiting, key=order.position)
        work = _WorkAhead(state, Timeline(state, last, clock(), Basis.ESTIMATES))
        ahead = [*islice(work.ahead_of(last), LAID_OUT + 1), last]
        work.prepare(ahead)
        for other in ahead[: LAID_OUT + 1]:
            ask = wanted.pop(other.owner, None)
            yield start(ask, work.start_of) if ask and _waits(state, ask) else None
            work.lay_out(other)
        if len(ahead) > LAID_OUT + 1:
            for ask in wanted.values():
                yield start(ask, work.start_far_back) if _waits(state, ask) else None
            return


def _limits(ask: Ask) -> tuple[QuotaUsage, ...]:
    return tuple(quota for quota in ask.app.account.quotas if quota.limited)


def _seconds(ask: Ask) -> float:
    limit, expected, *_ = ask.duration
    return expected or limit or (SOMETIME if ask.lead.restarts_always else FIRST_ESTIMATE_SECONDS)


class _WorkAhead:
    """The work that competes with one request for nodes or limits, laid out in time."""

    def __init__(self, state: LeaderState, timeline: Timeline) -> None:
        ask, nodes = timeline.ask, timeline.nodes
        self._state, self._timeline, self._usable = state, timeline, usable_nodes(nodes, ask)
        self._shares_nodes: dict[Hashable, bool] = {}
        self._own_limits = _limits(ask)
        parts: list[Part] = [(None, name) for name in ask.requests if name in nodes.rows]
        for quota in self._own_limits:
            parts += [(quota, name) for name in quota.limit.resources if name in ask.requests]
        self._profile = Profile(timeline, parts, self._usable)
        self._other_limits: dict[QuotaUsage, Profile] = {}
        self._needs: dict[Hashable, np.ndarray] = {}
        self._stride = len(state.backlog.asks) // _SAMPLED + 1

    def ahead_of(self, ask: Ask) -> Iterator[Ask]:
        """Yield the competing requests that would start before this one, in order."""
        own, in_turns = order.position(ask), _goes_by_turns(ask)

        def may_be_ahead(eq_class: EquivalenceClass) -> bool:
            takes_turns = in_turns and (
                eq_class is ask.eq_class or order.by_past_usage(eq_class.head, ask)
            )
            return (takes_turns or order.position(eq_class.head) < own) and self._competes(eq_class)

        everything = self._state.backlog.classes()
        foremost = heapq.nsmallest(
            _LOOKED_AT, everything, lambda eq_class: order.position(eq_class.head)
        )
        classes = list(filter(may_be_ahead, foremost))
        in_order = merged(self._state.cache, [eq_class.asks for eq_class in classes])
        if in_turns:
            return takewhile(lambda each: each.owner != ask.owner, in_order)
        return takewhile(lambda each: order.position(each) < own, in_order)

    def prepare(self, asks: Iterable[Ask]) -> None:
        """Read all that will be needed from the timeline now, since a pause outdates it."""
        _ = self._work_by_position
        for ask in asks:
            self._profiles(ask)
            self._can_share_nodes(ask)

    def lay_out(self, ask: Ask) -> None:
        """Start a request in the first gap on the nodes and under all of its own limits."""
        needs = [(each, self._need(ask, each)) for each in self._profiles(ask)]
        seconds, start, settled = _seconds(ask), 0.0, 0
        while settled < len(needs) and start < SOMETIME:
            profile, need = needs[0]
            gap = profile.first_gap(need, seconds, start)
            start, settled, needs = gap, 1 if gap > start else settled + 1, [*needs[1:], needs[0]]
        for profile, need in needs if start < SOMETIME else ():
            profile.take(need, start, seconds)

    def start_of(self, ask: Ask, earliest: float) -> float:
        """Return the request's start after all that has been laid out."""
        seconds = ask.duration.limit or ask.duration.expected or SOMETIME
        return self._profile.first_gap(self._need(ask, self._profile), seconds, earliest)

    def sample_if_far_back(self, ask: Ask) -> list[Ask]:
        """Return a sample of the requests ahead if they are surely too many to lay out."""
        if len(self._state.backlog.asks) <= 2 * LAID_OUT or _goes_by_turns(ask):
            return []
        positions, sample, _ = self._work_by_position
        count = bisect_left(positions, order.position(ask))
        return sample[:count] if count > 8 and count * self._stride > 2 * LAID_OUT else []

    def start_far_back(self, ask: Ask, earliest: float) -> float:
        positions, _, sums = self._work_by_position
        ahead = sums[bisect_left(positions, order.position(ask))]
        return max(self._profile.drained(ahead), earliest)

    def start_like_others(self, ask: Ask, earliest: float) -> float:
        """Return its start if it waits as long as its like lately has, or else infinity.

        It does not pass its like, so the end of a large sweep still waits for the rest.
        """
        state, since = self._state, ask.lead.waiting_since
        kind = wait_kind(state.cache, state.backlog.asks.get(ask.owner, ask))  # not a flavor's
        usual = state.recent_waits.usual(kind, longer_than=self._timeline.now - since)
        if usual == math.inf or state.reservations.get(ask.owner):
            return math.inf
        positions, _, sums = self._work_by_position
        count = bisect_left(positions, order.position(ask))
        if count * self._stride <= _NEAR_THE_FRONT:
            return math.inf
        alike = np.array([each for each in self._sample_by_kind.get(kind, ()) if each < count], int)
        work = (sums[alike + 1] - sums[alike]).sum(axis=0)
        return max(since + usual, self._profile.drained(work), earliest)

    @cached_property
    def _sample_by_kind(self) -> dict[Hashable, list[int]]:
        places: dict[Hashable, list[int]] = {}
        for place, ask in enumerate(self._work_by_position[1]):
            places.setdefault(wait_kind(self._state.cache, ask), []).append(place)
        return places

    @cached_property
    def _work_by_position(self) -> tuple[list[SortKey], list[Ask], np.ndarray]:
        """Return a sample of the backlog: positions, requests, and the work before each."""
        waiting = islice(self._state.backlog.asks.values(), 0, None, self._stride)
        positions = {
            ask: order.position(ask)
            for ask in waiting
            if ask.eq_class and self._competes(ask.eq_class) and _seconds(ask) < SOMETIME
        }
        sample = sorted(positions, key=positions.__getitem__)
        needs = [
            np.zeros(len(self._profile.parts)),
            *(self._need(e, self._profile) for e in sample),
        ]
        seconds = np.array([0, *map(_seconds, sample)]) * self._stride
        return (
            sorted(positions.values()),
            sample,
            (np.array(needs) * seconds[:, None]).cumsum(axis=0),
        )

    def delaying(self, ask: Ask, start: float) -> np.ndarray:
        """Return the running pods that use something of which the request has too little."""
        scarce = self._profile.scarce(self._need(ask, self._profile), start)
        return np.asarray(self._profile.used[scarce].any(axis=0))

    def _profiles(self, ask: Ask) -> list[Profile]:
        others = [each for each in _limits(ask) if each not in self._own_limits]
        for quota in others:
            if quota not in self._other_limits:
                parts = [(quota, name) for name in quota.limit.resources]
                self._other_limits[quota] = Profile(self._timeline, parts, self._usable)
        return [self._profile, *map(self._other_limits.__getitem__, others)]

    def _need(self, ask: Ask, profile: Profile) -> np.ndarray:
        key = profile, ask.app.account, ask.kind, *ask.requests
        if (known := self._needs.get(key)) is not None:
            return known
        quotas, asked, shares = ask.app.account.quotas, ask.requests, self._can_share_nodes(ask)
        # Work that can use the same nodes is taken to run on the same model.
        on_model = shares and profile is self._profile
        amounts = [
            asked.get(name, asked.get(split_model(name)[0], 0) * on_model)
            * (quota in quotas if quota else shares)
            for quota, name in profile.parts
        ]
        return self._needs.setdefault(key, np.array(amounts, float))

    def _competes(self, eq_class: EquivalenceClass) -> bool:
        if eq_class is self._timeline.ask.eq_class:
            return True
        return not eq_class.head.in_vain and (
            self._can_share_nodes(eq_class.head)
            or any(m in self._own_limits for m in eq_class.quotas)
        )

    def _can_share_nodes(self, ask: Ask) -> bool:
        """Return whether the request could use any of the same nodes.

        It goes by rules and kinds of resource, not sizes, so few requests need a look.
        """
        if (known := self._shares_nodes.get(ask.shapes)) is not None:
            return known
        key = tuple((each.node_rules, *each.requests) for each in ask.shapes)
        if key not in self._shares_nodes:
            nodes = self._timeline.nodes
            kinds = ((dict.fromkeys(s.requests, 1), allowed(nodes, s)) for s in ask.shapes)
            masks = (with_capacity(nodes, nodes.allocatable, *each) for each in kinds)
            self._shares_nodes[key] = any(each[self._usable].any() for each in masks)
        return self._shares_nodes.setdefault(ask.shapes, self._shares_nodes[key])
