"""Choosing victims, so that the whole ask fits and none of them is taken in vain.

Slot by slot, the node that is cheapest to clear is cleared. Then quota is freed. Last, each victim
is tried back in, the dearest first, and stays if the scheduler's own planner still finds room.
A gang with a topology does all that in each of the most promising domains, and takes the cheapest.
"""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from copy import copy

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import accumulate, excess
from reconciler.scheduler.placement import fit, node_rules
from reconciler.scheduler.placement.domains.search import fencings, place
from reconciler.scheduler.placement.plan import Plan
from reconciler.scheduler.preemption.victim_set import MAX_VICTIMS, VictimSet
from reconciler.scheduler.preemption.victims import Cost, Harm, Unit
from reconciler.scheduler.quota import Shortage, shortages
from reconciler.scheduler.reservations import available, quota_kept
from reconciler.state.backlog import Ask
from reconciler.state.layout import Bundle, Tie
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask, Scores
from reconciler.state.reservations import Reservation
from reconciler.state.trial import Trial

_MAX_DEAD_ENDS = 128  # nodes that looked clearable and were not, in one search
_MAX_RECONSIDERED = 256
_DOMAINS_TRIED, _DOMAINS_COMPARED = 32, 3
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
        asked, trial = self.ask, self.trial
        if asked.layout is None or self._has_room():
            return self._run([None] * len(asked.needs))
        outcomes: list[tuple[Plan, list[Unit]]] = []
        for ask in _strictest_first(asked):
            self.ask, enough = ask, len(outcomes) + _DOMAINS_COMPARED
            for masks in self._fencings():
                if (chosen := self._run(masks)) is not None:
                    outcomes.append((chosen, list(trial.taken)))
                for unit in reversed(list(trial.taken)):
                    trial.give_back(unit)
                if len(outcomes) == enough:
                    break
        self.ask = asked
        if not outcomes:
            return None
        chosen, victims = min(outcomes, key=lambda outcome: _cost_of(outcome[1]))
        return chosen if all(trial.take(u, whatever_the_floor=True) for u in victims) else None

    def _fencings(self) -> Sequence[Sequence[Mask | None]]:
        """Where it would fit if all that may be evicted were, by what that is likely to cost."""
        if not (self.ask.layout and self.ask.layout.bundles):
            return [[None] * len(self.ask.needs)]
        room, entries = self.nodes.free - self.reserved, self.cache.ledger.entries
        self.spoken_for = self.reserved.copy()
        for column, units in self.on_node.items():
            for key in {key for _, keys in units for key in keys} - self.trial.removed.keys():
                for name, amount in entries[key].requests.items():
                    if name in self.nodes.rows:
                        room[self.nodes.rows[name], column] += amount
        costs = {each.shape: each for each in self.ask.occupants}
        by_shape = {shape: self._costs(occupant) for shape, occupant in costs.items()}

        def ranker(occupant: Occupant, room: Amounts) -> tuple[Scores, float]:
            return by_shape[occupant.shape], 0.0

        with self.cache.devices.foreseen():
            return fencings(self.cache, room, self.ask, ranker, _DOMAINS_TRIED)

    def _costs(self, occupant: Occupant) -> Scores:
        """Of clearing each node for one slot, as numbers that keep the order of the true costs."""
        options = (self._option(occupant, c) for c in self.on_node if self._short(occupant, c))
        found, costs = list(filter(None, options)), np.zeros(self.nodes.width)
        grades = {grade: n for n, grade in enumerate(sorted({cost[:4] for cost, _ in found}))}
        for cost, column in found:
            costs[column] = grades[cost[:4]] * MAX_VICTIMS + cost.victims
        return costs

    def _run(self, masks: Sequence[Mask | None]) -> Plan | None:
        self.spoken_for, self.options, self.dead_ends = self.reserved.copy(), {}, 0
        if not (self._has_room() or self._clear_nodes(masks)):
            return None
        if not self._free_quota() or (chosen := self._plan()) is None:
            return None
        self._merge_members_into_their_gangs()
        taken = list(self.trial.taken)
        for unit in heapq.nlargest(_MAX_RECONSIDERED, taken, key=lambda unit: unit.preference):
            self.trial.give_back(unit)
            if without := self._plan():
                chosen = without
            elif not self.trial.take(unit, whatever_the_floor=True):
                return None
        return chosen

    def _has_room(self) -> bool:
        return place(self.cache, self.nodes.free - self.reserved, self.ask).whole

    def _plan(self) -> Plan | None:
        if self._shortages():
            return None
        chosen = place(self.cache, self.nodes.free - self.reserved, self.ask)
        return chosen if chosen.whole else None

    def _shortages(self) -> list[Shortage]:
        return shortages(self.ask.app, self.ask.requests, self.kept)

    def _clear_nodes(self, masks: Sequence[Mask | None]) -> bool:
        slots = zip(self.ask.occupants, masks, strict=True)
        with Trial(self.cache.ledger) as placed:
            for occupant, mask in sorted(slots, key=lambda slot: self._freedom(slot[0])):
                among = self.nodes.present if mask is None else mask
                column = fit.best_node(
                    self.cache, (self.nodes.free - self.spoken_for) * among, occupant
                )
                if column is None and (column := self._clear_a_node(occupant, among)) is None:
                    return False
                placed.assume(occupant, column)
                for name, amount in occupant.shape.requests.items():
                    self.spoken_for[self.nodes.rows[name], column] += amount
            return True

    def _freedom(self, occupant: Occupant) -> tuple[int, float]:
        allowed = node_rules.allowed(self.nodes, occupant.shape)
        size = self.nodes.load_of(occupant.shape.requests).max(initial=0)
        return int(np.count_nonzero(allowed)), -float(size)

    def _clear_a_node(self, occupant: Occupant, among: Mask) -> int | None:
        if (kind := (occupant.shape, id(among))) not in self.options:
            allowed = node_rules.allowed(self.nodes, occupant.shape) & among
            found = (self._option(occupant, column) for column in self.on_node if allowed[column])
            self.options[kind] = sorted(filter(None, found))
        options = self.options[kind]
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
        # One that frees nothing that is short may still share a claim with one that does.
        rounds = 2 if occupant.shape.devices else 1
        for unit, keys in self.on_node[column] * rounds:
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
        ledger = self.cache.ledger
        charges = (ledger.charge_of(ledger.entries[key]) for key in keys)
        return any(not short.keys().isdisjoint(each) for each in charges)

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


def _strictest_first(ask: Ask) -> Iterator[Ask]:
    """What is only preferred is kept if that takes no more victims."""
    assert ask.layout is not None
    preferred = (Bundle(Tie.DOMAIN, p.label, p.slots) for p in ask.layout.preferences if p.label)
    if hoped_for := (*preferred, *ask.layout.hoped_for):
        strict = copy(ask)
        strict.layout = ask.layout._replace(bundles=(*ask.layout.bundles, *hoped_for))
        yield strict
    yield ask


def _cost_of(victims: list[Unit]) -> tuple[object, ...]:
    dearest = max((unit.preference[:4] for unit in victims), default=())
    return dearest, sum(len(unit.pods) for unit in victims)
