"""The timeline in sums: how much is free over time on some nodes, and under some limits."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from reconciler.model.resources import split_model
from reconciler.scheduler.reservations import capacity_kept, quota_kept
from reconciler.scheduler.timeline import SOMETIME, Timeline
from reconciler.state.commitments import AnyCommitment
from reconciler.state.nodes import Mask
from reconciler.state.queues import QuotaUsage

Part = tuple[QuotaUsage | None, str]  # a resource under a limit or, with None, on the nodes


class Profile:
    """A step function for each part. Work that is laid out on it takes its amounts for a time."""

    def __init__(self, timeline: Timeline, parts: Sequence[Part], usable: Mask) -> None:
        nodes, self.parts = timeline.nodes, parts
        known = np.flatnonzero(timeline.ends < SOMETIME)
        self._times, steps = np.unique(
            np.append(timeline.ends[known], timeline.now), return_inverse=True
        )
        self.used = np.zeros((len(parts), len(timeline.ends)))  # by each running pod
        self._free = np.zeros((len(parts), len(self._times)))
        for index, (quota, name) in enumerate(parts):
            if quota:
                self.used[index] = timeline.counted_by(quota, name)
                now: float = quota.limit.resources[name] - quota.used.get(name, 0)
            else:
                row = nodes.rows[split_model(name)[0]]
                self.used[index] = timeline.amounts[row] * usable[timeline.columns]
                now = timeline.free[row].sum(where=usable, dtype=float)
            self._free[index] = np.bincount(steps, np.append(self.used[index, known], now)).cumsum()
        for (start, end), alike in groupby(timeline.commitments, lambda c: (c.start or 0, c.end)):
            if (start := max(start, timeline.now)) < end:
                self.take(_amounts(timeline, list(alike), parts, usable), start, end - start)
        self._unplanned = self._times, self._free.copy()

    def first_gap(self, need: np.ndarray, seconds: float, earliest: float) -> float:
        """Return the first time from which the amounts are free for so long, or SOMETIME."""
        times = self._times
        lacking = np.append(times[self._lacks(need).any(axis=0)], math.inf)
        steps = times[times.searchsorted(max(earliest, times[0]), "right") - 1 :]
        starts = np.maximum(steps, earliest)
        gaps = np.flatnonzero(lacking[lacking.searchsorted(steps)] >= starts + seconds)
        return float(starts[gaps[0]]) if gaps.size else SOMETIME

    def take(self, need: np.ndarray, start: float, seconds: float) -> None:
        first, last = self._step_at(start), self._step_at(start + seconds)
        self._free[:, first:last] -= need[:, None]

    def _step_at(self, time: float) -> int:
        """Return the index of the step that begins then, which is made if there is none."""
        times, free, index = self._times, self._free, int(self._times.searchsorted(time))
        if time < SOMETIME and (index == len(times) or times[index] != time):
            self._times = np.concatenate((times[:index], [time], times[index:]))
            self._free = np.concatenate((free[:, :index], free[:, index - 1 :]), axis=1)
        return index

    def scarce(self, need: np.ndarray, until: float) -> Mask:
        """Return the parts of which too little is free at some time before then."""
        return np.asarray(self._lacks(need)[:, self._times < until].any(axis=1))

    def drained(self, work: np.ndarray) -> float:
        """Return when so much work, in amounts times seconds, is done if it leaves nothing idle."""
        (times, free), latest = self._unplanned, float(self._times[0])
        for rates, amount in zip(free[work > 0].clip(0), work[work > 0], strict=True):
            done = np.append(0, (rates[:-1] * np.diff(times)).cumsum())
            step = int(done.searchsorted(amount)) - 1
            rest = (amount - done[step]) / rates[step] if rates[step] else SOMETIME
            latest = max(latest, float(times[step] + rest))
        return latest

    def _lacks(self, need: np.ndarray) -> Mask:
        lacks: Mask = self._free < np.where(need > 0, need, -math.inf)[:, None]
        return lacks


def _amounts(
    timeline: Timeline, kept: Sequence[AnyCommitment], parts: Sequence[Part], usable: Mask
) -> np.ndarray:
    capacities, kept_quota = (
        capacity_kept(timeline.nodes, kept).sum(axis=1, where=usable),
        quota_kept(kept),
    )
    rows = timeline.nodes.rows
    amounts = (
        kept_quota.get(quota, {}).get(name, 0) if quota else capacities[rows[split_model(name)[0]]]
        for quota, name in parts
    )
    return np.fromiter(amounts, float)
