"""The timeline in sums: how much is free over time on some nodes, and under some limits."""

import math
from collections.abc import Sequence

import numpy as np

from reconciler.model.resources import split_model
from reconciler.scheduler.timeline import SOMETIME, Timeline
from reconciler.state.nodes import Mask
from reconciler.state.queues import Meter

Part = tuple[Meter | None, str]  # a resource under a limit or, with None, on the nodes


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
        for index, (meter, name) in enumerate(parts):
            if meter:
                self.used[index] = timeline.counted_by(meter, name)
                now: float = meter.limit.resources[name] - meter.used.get(name, 0)
            else:
                row = nodes.rows[split_model(name)[0]]
                self.used[index] = timeline.amounts[row] * usable[timeline.columns]
                now = timeline.free[row].sum(where=usable, dtype=float)
            self._free[index] = np.bincount(steps, np.append(self.used[index, known], now)).cumsum()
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
        last = int(self._times.searchsorted(end := start + seconds))
        if end < SOMETIME:
            self._times = np.concatenate((self._times[:last], [end], self._times[last:]))
            self._free = np.concatenate((self._free[:, :last], self._free[:, last - 1 :]), axis=1)
        self._free[:, self._times.searchsorted(start) : last] -= need[:, None]

    def scarce(self, need: np.ndarray, until: float) -> Mask:
        """Return the parts of which too little is free at some time before then."""
        return np.asarray(self._lacks(need)[:, self._times < until].any(axis=1))

    def drained(self, work: np.ndarray) -> float:
        """Return when so many amounts times seconds are done, if they left nothing idle."""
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
