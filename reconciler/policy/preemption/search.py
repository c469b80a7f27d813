"""Choosing victims, so that the whole ask fits and none of them is taken in vain.

Slot by slot, the node that is cheapest to clear is cleared. Then quota is freed. Last, each victim
is tried back in, the dearest first, and stays if the scheduler's own planner still finds room.
"""

import heapq
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import Resources, accumulate, excess
from reconciler.policy import fit, node_rules
from reconciler.policy.plan import Plan
from reconciler.policy.preemption.victim_set import VictimSet
from reconciler.policy.preemption.victims import Cost, Harm, Unit
from reconciler.policy.quota import Shortage, shortages
from reconciler.policy.reservations import available, quota_kept
from reconciler.policy.verdict import Available, Fits, does_it_fit
from reconciler.state.backlog import Ask
from reconciler.state.leader import LeaderState
from reconciler.state.reservations import Reservation
from reconciler.state.trial import Trial

_MAX_DEAD_ENDS = 128  # nodes that looked clearable and were not, in one search
_MAX_RECONSIDERED = 256
_Option = tuple[Cost, int]  # what clearing a node costs, and its column


class Search:
    def __init__(
        self,
        state: LeaderState,
        ask: Ask,
        trial: VictimSet,
        units: list[Unit],
        held: Sequence[Reservation],
    ) -> None:
        self.cache, self.nodes, self.ask, self.trial = state.cache, state.cache.nodes, ask, trial
        self.units = sorted(units, key=lambda unit: unit.preference)
        self.reserved = self.nodes.free - available(self.cache, ask, held).room
        self.kept = quota_kept(held)
        self.spoken_for = self.reserved.copy()
        self.dead_ends = 0
        self.options: dict[Hashable, list[_Option]] = {}
        self.on_node: dict[int, list[tuple[Unit, list[Hashable]]]] = {}
        for unit in self.units:
            by_node: dict[str | None, list[Hashable]] = {}
            for key in unit.keys:
                by_node.setdefault(self.cache.ledger.entries[key].node, []).append(key)
            for node, keys in by_node.items():
                if node and self.nodes.get(node):
                    self.on_node.setdefault(self.nodes.columns[node], []).append((unit, keys))

    def run(self) -> Plan | None:
        """The plan that the victims left in the trial make possible."""
        if not (self._plan(charge={}) or self._clear_nodes()):
            return None
        if not self._free_quota() or (chosen := self._plan(self.ask.requests)) is None:
            return None
        self._merge_members_into_their_gangs()
        taken = list(self.trial.taken)
        for unit in heapq.nlargest(_MAX_RECONSIDERED, taken, key=lambda unit: unit.preference):
            self.trial.give_back(unit)
            if without := self._plan(self.ask.requests):
                chosen = without
            elif not self.trial.take(unit, whatever_the_floor=True):
                return None
        return chosen

    def _plan(self, charge: Resources) -> Plan | None:
        available = Available(self.nodes.free - self.reserved, self.kept)
        verdict = does_it_fit(self.cache, self.ask.app, self.ask.occupants, charge, available)
        return verdict.plan if isinstance(verdict, Fits) else None

    def _shortages(self) -> list[Shortage]:
        return shortages(self.ask.app, self.ask.requests, self.kept)

    def _clear_nodes(self) -> bool:
        with Trial(self.cache.ledger) as placed:
            for occupant in sorted(self.ask.occupants, key=self._freedom):
                column = fit.best_node(self.cache, self.nodes.free - self.spoken_for, occupant)
                if column is None and (column := self._clear_a_node(occupant)) is None:
                    return False
                placed.assume(occupant, column)
                for name, amount in occupant.shape.requests.items():
                    self.spoken_for[self.nodes.rows[name], column] += amount
            return True

    def _freedom(self, occupant: Occupant) -> tuple[int, float]:
        allowed = node_rules.allowed(self.nodes, occupant.shape)
        size = self.nodes.load_of(occupant.shape.requests).max(initial=0)
        return int(np.count_nonzero(allowed)), -float(size)

    def _clear_a_node(self, occupant: Occupant) -> int | None:
        shape = occupant.shape
        if shape not in self.options:
            allowed = node_rules.allowed(self.nodes, shape)
            found = (self._option(occupant, column) for column in self.on_node if allowed[column])
            self.options[shape] = sorted(filter(None, found))
        options = self.options[shape]
        while options and self.dead_ends < _MAX_DEAD_ENDS:
            earlier = heapq.heappop(options)
            if (option := self._option(occupant, earlier[1])) is None:
                continue
            if option > earlier:  # victims taken since have changed its cost
                heapq.heappush(options, option)
            elif self._clear(occupant, option[1]):
                heapq.heappush(options, option)
                return option[1]
            else:
                self.dead_ends += 1
        return None

    def _option(self, occupant: Occupant, column: int) -> _Option | None:
        """An estimate, by size alone."""
        short, chosen = self._short(occupant, column), []
        counted: set[Hashable] = set()
        for unit, keys in self.on_node[column]:
            if not short:
                break
            fresh = [key for key in keys if key not in counted and key not in self.trial.removed]
            if self._helps(fresh, short):
                chosen.append(unit)
                counted.update(fresh)
                for key in fresh:
                    accumulate(short, self.cache.ledger.entries[key].requests, -1)
                short = {name: amount for name, amount in short.items() if amount > 0}
        if short:
            return None
        if not chosen:  # it is a rule about other pods that is in the way
            return self.on_node[column][0][0].preference, column
        victims = sum(len(unit.pods) for unit in chosen)
        return chosen[-1].preference._replace(victims=victims), column  # the last is the dearest

    def _clear(self, occupant: Occupant, column: int) -> bool:
        taken = []
        for unit, keys in self.on_node[column]:
            short = self._short(occupant, column)
            if not short and fit.permitted(self.cache, occupant)[column]:
                return True
            if (not short or self._helps(keys, short)) and self.trial.take(unit):
                taken.append(unit)
        if not self._short(occupant, column) and fit.permitted(self.cache, occupant)[column]:
            return True
        for unit in reversed(taken):
            self.trial.give_back(unit)
        return False

    def _short(self, occupant: Occupant, column: int) -> dict[str, int]:
        free = self.nodes.amounts(self.nodes.free, column)
        accumulate(free, self.nodes.amounts(self.spoken_for, column), -1)
        return excess(occupant.shape.requests, free)

    def _helps(self, keys: Sequence[Hashable], short: dict[str, int]) -> bool:
        entries = self.cache.ledger.entries
        return any(not short.keys().isdisjoint(entries[key].requests) for key in keys)

    def _free_quota(self) -> bool:
        units: Iterator[Unit] = iter(self.units)
        while short := self._shortages():
            for unit in units:
                meters = unit.app.account.meters
                names = {each.resource: each.amount for each in short if each.meter in meters}
                if self._helps(unit.keys, names) and self.trial.take(unit):
                    break
            else:
                return False
        return True

    def _merge_members_into_their_gangs(self) -> None:
        """A member taken before its whole gang was must not be spared on its own."""
        for gang in [unit for unit in self.trial.taken if unit.harm is Harm.GANG]:
            parts = [unit for unit in self.trial.taken if unit.app is gang.app]
            if len(parts) > 1:
                for unit in parts:
                    self.trial.give_back(unit)
                self.trial.take(gang, whatever_the_floor=True)
