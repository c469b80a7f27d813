"""Past usage, by which a queue with a half-life orders its children or, in a leaf, its users.

Usage is a part of the cluster, averaged over the past with weights that halve in each half-life.
It moves from its last value towards the part in use now, so it is a closed function of time that
is touched only when that part changes.

Counting begins when the half-life is set. What runs now counts as if it ran for one more typical
run. Where the half-life is about as long as a job, the split therefore leans towards even.
"""

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reconciler.model.accounts import AccountsState, Remembered
from reconciler.model.resources import Resources

MAX_REMEMBERED = 20_000
"""Queues and users whose past usage is stored for fair share. Those that have used least are
forgotten."""
_NEGLIGIBLE = 1e-9
_RUNS_REMEMBERED = 100


@dataclass(slots=True, eq=False)
class DecayedUsage:
    """The past usage of one child queue or user, which decays with a half-life."""

    among: str  # the path of the queue that orders it
    name: str
    slot: int
    half_life: float = 1.0
    weight: float = 1.0
    used: Resources | None = None  # its quota's, while it has one
    usage: float = 0.0
    rate: float = 0.0  # the part of the cluster in use
    at: float = 0.0  # when `usage` was true
    turn: tuple[float, float] = (1, 0.0)  # at the last review: past its guarantee, and its score

    def usage_at(self, time: float) -> float:
        kept: float = 2 ** (min(self.at - time, 0) / self.half_life)
        return self.rate + (self.usage - self.rate) * kept


class Shares:
    """The decayed usage of every queue and user.

    It outlives the queue tree, and only the leader keeps it up to date.
    """

    def __init__(self) -> None:
        self.typical_run = 60.0  # seconds, weighted by size
        self._run_weight = 0.0
        self._shares: dict[tuple[str, str], DecayedUsage] = {}
        self._free_slots: list[int] = []
        self._table = np.zeros((16, 4))  # by slot: usage, rate, time, and the score in `turn`

    def __len__(self) -> int:
        return len(self._shares)

    def __iter__(self) -> Iterator[DecayedUsage]:
        return iter(self._shares.values())

    def attach(
        self, among: str, name: str, half_life: float, weight: float, used: Resources
    ) -> DecayedUsage:
        share = self._share(among, name)
        share.half_life, share.weight, share.used = half_life, weight, used
        return share

    def detach_all(self) -> None:
        for each in self:
            each.used = None

    def follow(self, share: DecayedUsage, cluster: Resources, now: float) -> None:
        """Bring the share's rate up to date with what its queue or user uses now."""
        rate = part_of(cluster, share.used or {})
        if rate != share.rate:
            self._set(share, share.usage_at(now), rate, now)

    def resume(self, cluster: Resources, now: float) -> None:
        """Set the rates for a new leader, as if what runs now had run since the last update."""
        for each in self:
            self._set(each, each.usage, part_of(cluster, each.used or {}), each.at or now)

    def note_run(self, part: float, seconds: float) -> None:
        self._run_weight = self._run_weight * (1 - 1 / _RUNS_REMEMBERED) + part
        if part:
            self.typical_run += (seconds - self.typical_run) * part / self._run_weight

    def horizon(self, half_life: float, now: float) -> float:
        """Return the time at which usage is compared: a start now cannot be undone before it."""
        return now + min(self.typical_run, half_life)

    def score(self, share: DecayedUsage, now: float) -> float:
        """Return the usage at the horizon, divided by the weight. The least score goes first."""
        return share.usage_at(self.horizon(share.half_life, now)) / share.weight

    def level(self, share: DecayedUsage, now: float) -> float:
        """Return the score on a scale without decay, so that an earlier one still compares."""
        time = self.horizon(share.half_life, now) if share.rate else share.at
        usage = share.usage_at(time) / share.weight
        return math.log2(usage) + time / share.half_life if usage > 0 else -math.inf

    def scores(self, slots: NDArray[np.intp], half_life: float, now: float) -> NDArray[np.float64]:
        """Return the scores of a leaf's users, by their slots."""
        usage, rate, at = self._table[slots, :3].T
        kept = np.exp2(np.minimum(at - self.horizon(half_life, now), 0) / half_life)
        scores: NDArray[np.float64] = rate + (usage - rate) * kept
        return scores

    def review(self, now: float) -> None:
        """Set each share's `turn` from its present score, as if none had a guarantee."""
        for each in self:
            each.turn = 1, self.score(each, now)
        self._table[[each.slot for each in self], 3] = [each.turn[1] for each in self]

    @property
    def reviewed(self) -> NDArray[np.float64]:
        """Return the scores at the last review, by slot."""
        return self._table[:, 3]

    def state(self, now: float, most: int = MAX_REMEMBERED) -> AccountsState:
        found: dict[str, Remembered] = {}
        pairs = [(usage, each) for each in self if (usage := each.usage_at(now)) > _NEGLIGIBLE]
        if len(pairs) > most:
            pairs = heapq.nlargest(most, pairs, key=lambda pair: pair[0])
        for usage, each in pairs:
            if each.among not in found:
                found[each.among] = Remembered(each.half_life, {})
            found[each.among].usage[each.name] = float(f"{usage:.6g}")
        return AccountsState(now, round(self.typical_run, 3), found)

    def restore(self, state: AccountsState) -> None:
        self.typical_run, self._run_weight = state.typical_run, 0
        for each in self:
            self._set(each, 0.0, 0.0, state.through)
        for among, remembered in state.shares.items():
            for name, usage in remembered.usage.items():
                share = self._share(among, name)
                if share.used is None:
                    share.half_life = remembered.half_life
                self._set(share, usage, 0.0, state.through)
        self.keep_only(state.shares)

    def keep_only(self, remembered: Mapping[str, Remembered]) -> None:
        """Forget the shares that are not remembered and have no quota."""
        for each in [each for each in self if each.used is None]:
            if each.among not in remembered or each.name not in remembered[each.among].usage:
                self._free_slots.append(self._shares.pop((each.among, each.name)).slot)

    def _share(self, among: str, name: str) -> DecayedUsage:
        if (share := self._shares.get((among, name))) is None:
            slot = self._free_slots.pop() if self._free_slots else len(self)
            if slot == len(self._table):
                self._table = np.concatenate((self._table, self._table))
            share = self._shares[among, name] = DecayedUsage(among, name, slot)
            self._table[slot] = 0
        return share

    def _set(self, share: DecayedUsage, usage: float, rate: float, at: float) -> None:
        share.usage, share.rate, share.at = usage, rate, at
        self._table[share.slot, :3] = usage, rate, at


def part_of(cluster: Resources, amounts: Resources) -> float:
    """Return the largest part of the cluster that is used of any resource, models aside."""
    most = 0.0
    for name, amount in amounts.items():
        if (size := cluster.get(name)) and amount > most * size:
            most = amount / size
    return most
