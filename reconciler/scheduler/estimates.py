"""When waiting work is expected to start. It is worked out when asked for, and decides nothing.

The work ahead in line is laid out in order on the sums of room and quota that are expected to be
free, and the ask takes the first gap that is long enough. Only the ask itself is fitted to nodes.
"""

import heapq
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Pod
from reconciler.model.resources import split_model
from reconciler.scheduler import fair_share, promises
from reconciler.scheduler.flavors import variants
from reconciler.scheduler.forecast import SOMETIME, Basis, Forecast
from reconciler.scheduler.quota import APPLICATIONS, shortages
from reconciler.scheduler.reservations import room_kept, usable_nodes
from reconciler.state.backlog import Ask, Line, Tier
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Mask

MAX_AHEAD = 500
SHOWN = 10


class Ending(NamedTuple):
    pod: Pod
    expected: float | None
    by: float | None  # its limit and grace period


class Estimate(NamedTuple):
    expected_start: float | None = None
    starts_by: float | None = None
    waits_for: Sequence[Ending] = ()  # those that end last
    unknown: str | None = None  # why the first, or else the second, is None


def estimate(state: LeaderState, ask: Ask, now: float) -> Estimate:
    """On the model where it would start first."""
    found = (_estimate(state, each, now) for each in variants(state.cache, ask))
    return min(found, key=lambda each: each.expected_start or math.inf)


def _estimate(state: LeaderState, ask: Ask, now: float) -> Estimate:
    nodes, held = state.cache.nodes, state.reservations.get(ask.owner)
    forecast, usable = Forecast(state, ask, now, Basis.GUESSES), usable_nodes(nodes, ask)
    start, unknown = soonest(state, forecast, ask)
    if unknown:
        return Estimate(unknown=unknown)
    ahead = list(islice(ahead_of(state, ask, usable, foremost(state)), MAX_AHEAD + 1))
    if start >= SOMETIME:
        unknown = "it waits for work that has no time limit, and like which none has run"
    elif len(ahead) > MAX_AHEAD:
        unknown = f"over {MAX_AHEAD} pods and gangs are ahead of it"
    elif ahead:
        profile = Profile(forecast, ask, usable)
        for each in ahead:
            profile.lay_out(*each)
        if (start := profile.start_of(ask, start)) >= SOMETIME:
            unknown = "work ahead of it has no time limit, and none like that has run"
    starts_by = promises.starts_by(held)
    if held and held.awaited:
        awaited = np.array(
            [row for key in held.awaited if (row := state.cache.endings.rows.get(key)) is not None],
            np.intp,
        )
    else:
        awaited = np.flatnonzero(
            usable[forecast.columns] & (forecast.ends <= min(start, SOMETIME)) & (start > now)
        )
    waits_for = _last_to_end(state, forecast, awaited)
    if unknown:
        return Estimate(None, starts_by, waits_for, unknown)
    if starts_by is None:
        cause = held and promises.why_not(state, held, now)
        unknown = cause or (
            "another queue may go first" if held else "nothing is reserved for it yet"
        )
    return Estimate(min(start, starts_by or start), starts_by, waits_for, unknown)


def soonest(state: LeaderState, forecast: Forecast, ask: Ask) -> tuple[float, str | None]:
    """When it could start if nothing were ahead of it, or else why that is never."""
    has_room = forecast.has_room(state, ask, room_kept(state.cache.nodes, ()))
    short = shortages(ask.app, ask.requests)
    if any(each.resource == APPLICATIONS for each in short):
        return math.inf, "it waits for a whole application to end"
    quota, room = forecast.quota_at(short), forecast.earliest(has_room)
    if quota == math.inf or (room is None and not has_room(SOMETIME)):
        return math.inf, "it would not fit even if all work ended that is expected to"
    return max(quota, room or SOMETIME), None


def goes_by_turns(state: LeaderState, ask: Ask) -> bool:
    """Each start changes whose turn it is, so work that ranks later may yet go first."""
    held = state.reservations.get(ask.owner)
    return (
        bool(ask.app.account.standings)
        and ask.tier >= Tier.RESERVED
        and not (held and held.promised)
    )


def foremost(state: LeaderState) -> list[Line]:
    """All that an estimate looks at, in order."""
    return heapq.nsmallest(4 * MAX_AHEAD, state.backlog.lines(), key=attrgetter("head.rank"))


def ahead_of(
    state: LeaderState, ask: Ask, usable: Mask, among: Iterable[Line]
) -> Iterator[tuple[Ask, bool]]:
    """In order, each with whether it can use the same nodes."""
    nodes, by_rank, rank = state.cache.nodes, attrgetter("rank"), ask.rank
    limited = {meter for meter in ask.app.account.meters if meter.limited}
    in_turns = goes_by_turns(state, ask)
    lines = (
        line
        for line in among
        if line.head.rank < rank
        or (in_turns and line.head.app.account.is_rival_of(ask.app.account))
    )
    runs, rivals = list[list[Ask]](), {}
    for line in lines:
        if len(runs) > MAX_AHEAD and not in_turns:
            break
        if (reach := reach_of(line.head)) not in rivals:
            rivals[reach] = bool(usable_nodes(nodes, line.head)[usable].any())
        if rivals[reach] or not limited.isdisjoint(line.meters):
            runs.append(line.asks)
    if in_turns and ask.line:
        rivals[reach_of(ask.line.head)] = True
        runs += [ask.line.asks] if ask.line.head.owner == ask.owner else []
        in_rank = fair_share.in_rank(state.cache, runs)
        ahead = takewhile(lambda each: each.owner != ask.owner, in_rank)
    else:
        ahead = takewhile(lambda each: each.rank < rank, heapq.merge(*runs, key=by_rank))
    return ((each, rivals[reach_of(each)]) for each in ahead)


def reach_of(ask: Ask) -> Hashable:
    """Equal for asks that can use the same nodes."""
    return frozenset(ask.shapes), ask.layout and ask.layout.bundles[:2]


def _last_to_end(state: LeaderState, forecast: Forecast, rows: np.ndarray) -> list[Ending]:
    cache, found = state.cache, []
    for row in rows[np.argsort(-forecast.ends[rows], kind="stable")][:SHOWN].tolist():
        pod = cache.ledger.entries[cache.endings.keys[row]].occupant
        end, by = forecast.ends.item(row), forecast.by.item(row)
        if isinstance(pod, Pod):
            found.append(
                Ending(pod, end if end < SOMETIME else None, by if by < SOMETIME else None)
            )
    return found


class Profile:
    """How much is free over time of each thing that the ask needs, on nodes and in its quotas."""

    def __init__(self, forecast: Forecast, ask: Ask, usable: Mask) -> None:
        nodes = forecast.nodes
        self._parts = [(None, name) for name in ask.requests if name in nodes.rows] + [
            (meter, name)
            for meter in ask.app.account.meters
            for name in meter.limit.resources
            if name in ask.requests
        ]
        known = np.flatnonzero(forecast.ends < SOMETIME)
        self._times, steps = np.unique(
            np.append(forecast.ends[known], forecast.now), return_inverse=True
        )
        free = []
        for meter, name in self._parts:
            row = nodes.rows[split_model(name)[0]]
            amounts = (
                forecast.counted_by(meter, name)
                if meter
                else forecast.amounts[row] * usable[forecast.columns]
            )
            now = (
                meter.limit.resources[name] - meter.used.get(name, 0)
                if meter
                else nodes.free[row].sum(where=usable, dtype=float)
            )
            free.append(np.bincount(steps, np.append(amounts[known], now)).cumsum())
        self._free = np.array(free)

    def lay_out(self, ask: Ask, shares_nodes: bool) -> None:
        need = self._need(ask, shares_nodes)
        seconds = ask.duration.expected or ask.duration.limit or SOMETIME
        if (start := self._first_gap(need, seconds, 0)) < SOMETIME:
            self._take(need, start, start + seconds)

    def start_of(self, ask: Ask, earliest: float) -> float:
        """After all that has been laid out."""
        limit, expected, _ = ask.duration
        return self._first_gap(self._need(ask, True), limit or expected or SOMETIME, earliest)

    def _need(self, ask: Ask, shares_nodes: bool) -> np.ndarray:
        meters = ask.app.account.meters
        counts = (meter in meters if meter else shares_nodes for meter, _ in self._parts)
        # Work that can use the same nodes is taken to run on the same model.
        amounts = [
            ask.requests.get(name, ask.requests.get(split_model(name)[0], 0) * shares_nodes) * each
            for (_, name), each in zip(self._parts, counts, strict=True)
        ]
        return np.array(amounts, float)[:, None]

    def _first_gap(self, need: np.ndarray, seconds: float, earliest: float) -> float:
        times = self._times
        lacking = np.append(times[((self._free < need) & (need > 0)).any(axis=0)], math.inf)
        starts = np.maximum(
            times[times.searchsorted(max(earliest, times[0]), "right") - 1 :], earliest
        )
        steps = times[len(times) - len(starts) :]
        gaps = np.flatnonzero(lacking[lacking.searchsorted(steps)] >= starts + seconds)
        return float(starts[gaps[0]]) if gaps.size else SOMETIME

    def _take(self, need: np.ndarray, start: float, end: float) -> None:
        last = int(self._times.searchsorted(end))
        if end < SOMETIME:
            self._times = np.concatenate((self._times[:last], [end], self._times[last:]))
            self._free = np.concatenate((self._free[:, :last], self._free[:, last - 1 :]), axis=1)
        self._free[:, self._times.searchsorted(start) : last] -= need
