"""Choosing victims, so that the whole ask fits and none of them is taken in vain.

Slot by slot, the node that is cheapest to clear is cleared. Then quota is freed. Last, victims are
tried back in, the dearest first, and stay if the scheduler's own planner still finds room.
A gang with a topology does all that in each of the most promising domains, and takes the cheapest.
"""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.model.resources import Resources, accumulate, excess
from reconciler.scheduler.placement import fit, node_rules
from reconciler.scheduler.placement.domains.search import fencings, place
from reconciler.scheduler.placement.plan import Plan, capacity
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import Cost, VictimGroup
from reconciler.scheduler.quota import Shortage, shortages
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.layout import Bundle, Tie
from reconciler.state.nodes import Amounts, Mask, Scores
from reconciler.state.queues import Meter
from reconciler.state.trial import Trial

_MAX_DEAD_ENDS = 128  # nodes that looked clearable and were not, in one search
_MAX_RECONSIDERED = 256  # victims
_MAX_REPLANNED = 512  # slots that are placed one by one, while victims are reconsidered
_DOMAINS_TRIED, _DOMAINS_COMPARED = 32, 3
_GRADE = 10_000  # more than the victims of one node
_Option = tuple[Cost, int]  # what clearing a node costs, and its column


class Search:
    def __init__(
        self,
        cache: Cache,
        ask: Ask,
        trial: VictimSet,
        reserved: Amounts,
        kept: Mapping[Meter, Resources] | None,
    ) -> None:
        """The room that is `reserved` and the quota that is `kept` are not the ask's to use."""
        self.cache, self.nodes, self.ask, self.trial = cache, cache.nodes, ask, trial
        self.reserved, self.kept, self.spoken_for = reserved, kept, reserved.copy()
        self.slots = Counter(each.shape for each in ask.occupants)
        self.dead_ends = 0
        self.costs: dict[VictimGroup, Cost] = {}  # the cheapest first
        self.options: dict[Hashable, list[_Option]] = {}
        self.on_node: dict[int, list[tuple[VictimGroup, list[Hashable]]]] = {}

    def run(self, groups: Sequence[VictimGroup]) -> Plan | None:
        """Return the plan that the victims left in the trial make possible. Else none are left."""
        asked, trial = self.ask, self.trial
        self._index(groups)
        if asked.layout is None or self._place():
            if (chosen := self._run([None] * len(asked.needs))) is None:
                trial.give_back(*trial.taken)
            return chosen
        outcomes: list[tuple[Plan, list[VictimGroup]]] = []
        for ask in _strictest_first(asked):
            self.ask, enough = ask, len(outcomes) + _DOMAINS_COMPARED
            for masks in self._fencings():
                if (chosen := self._run(masks)) is not None:
                    outcomes.append((chosen, list(trial.taken)))
                trial.give_back(*trial.taken)
                if len(outcomes) == enough:
                    break
        self.ask = asked
        if not outcomes:
            return None
        chosen, victims = min(outcomes, key=lambda outcome: self._cost_of(outcome[1]))
        for group in victims:
            trial.take(group)
        return chosen

    def _index(self, groups: Sequence[VictimGroup]) -> None:
        """Order the groups that may go, with those first that an earlier leader chose."""
        record, costs = self.ask.lead.ours.preempting, {}
        recorded = {uid for each in record.victims for uid in each} if record else set()
        for group in groups:
            if (overrides := self.trial.overrides(group)) is not None:
                listed = recorded and group.pods and all(p.uid in recorded for p in group.pods)
                cost = group.cost
                if overrides or listed:
                    cost = cost._replace(overrides=overrides, unrecorded=not listed)
                costs[group] = cost
        self.costs, self.on_node = dict(sorted(costs.items(), key=lambda item: item[1])), {}
        for group in self.costs:
            by_node: dict[str | None, list[Hashable]] = {}
            for key in group.keys:
                by_node.setdefault(self.cache.ledger.entries[key].node, []).append(key)
            for node, keys in by_node.items():
                if node and self.nodes.get(node):
                    self.on_node.setdefault(self.nodes.columns[node], []).append((group, keys))

    def _cost_of(self, victims: list[VictimGroup]) -> tuple[object, ...]:
        dearest = max((self.costs[group].grade for group in victims), default=())
        return dearest, sum(len(group.pods) for group in victims)

    def _fencings(self) -> Sequence[Sequence[Mask | None]]:
        """Where it would fit if all that may be evicted were, by what that is likely to cost."""
        if not (self.ask.layout and self.ask.layout.bundles):
            return [[None] * len(self.ask.needs)]
        room, entries = self.nodes.free - self.reserved, self.cache.ledger.entries
        self.spoken_for = self.reserved.copy()
        for column, groups in self.on_node.items():
            for key in {key for _, keys in groups for key in keys} - self.trial.removed.keys():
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
        grades = {grade: n for n, grade in enumerate(sorted({cost.grade for cost, _ in found}))}
        for cost, column in found:
            costs[column] = grades[cost.grade] * _GRADE + cost.victims
        return costs

    def _run(self, masks: Sequence[Mask | None]) -> Plan | None:
        self.spoken_for, self.options, self.dead_ends = self.reserved.copy(), {}, 0
        if not ((self._place() or self._clear_nodes(masks)) and self._free_quota()):
            return None
        if (chosen := self._place()) is None:
            return None
        self.trial.merge_members_into_their_gangs()
        return self._spare_the_needless(chosen)

    def _spare_the_needless(self, chosen: Plan) -> Plan:
        """Give back the victims without which there is still a plan, and return that plan."""
        one_by_one = any(each.pod_rules or each.devices for each in self.slots)
        effort = len(self.ask.needs) if one_by_one else 1 + len(self.ask.needs) // 64
        plans_left = max(_MAX_REPLANNED // effort, 2)

        def works() -> bool:
            nonlocal chosen, plans_left
            if self._shortages() or not (plans_left and self._may_fit()):
                return False
            plans_left -= 1
            chosen = (without := self._place()) or chosen
            return without is not None

        if len(self.trial.taken) > plans_left:
            self.trial.spare(self._beside(chosen), works)
        for group in heapq.nlargest(_MAX_RECONSIDERED, self.trial.taken, self.costs.__getitem__):
            self.trial.spare([group], works)
        return chosen

    def _beside(self, chosen: Plan) -> list[VictimGroup]:
        """Return victims that would fit beside the plan as it is, by size alone."""
        room, nodes, found = self.nodes.free - self.reserved, self.nodes, []
        used = set(chosen.columns)
        for occupant, column in zip(self.ask.occupants, chosen.columns, strict=True):
            for name, amount in occupant.shape.requests.items():
                room[nodes.rows[name], column] -= amount
        for group in sorted(self.trial.taken, key=self.costs.__getitem__, reverse=True):
            entries = map(self.cache.ledger.entries.__getitem__, self.trial.taken[group])
            needs: Counter[tuple[int, int]] = Counter()
            for entry in entries:
                if entry.node and (at := nodes.columns[entry.node]) in used:
                    for name in entry.requests.keys() & nodes.rows.keys():
                        needs[nodes.rows[name], at] += entry.requests[name]
            if all(room[cell] >= amount for cell, amount in needs.items()):
                found.append(group)
                for cell, amount in needs.items():
                    room[cell] -= amount
        return found

    def _may_fit(self) -> bool:
        """A quick test, by size alone, that any plan passes."""
        nodes, room = self.nodes, self.nodes.free - self.reserved
        return all(
            capacity(nodes, room, shape.requests, node_rules.allowed(nodes, shape)).sum() >= count
            for shape, count in self.slots.items()
        )

    def _place(self) -> Plan | None:
        if not self._may_fit():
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
            if (option := self._option(occupant, earlier[1], check=True)) is None:
                continue
            if option > earlier:  # victims taken since have changed its cost
                heapq.heappush(options, option)
            elif self._clear(occupant, option[1]):
                heapq.heappush(options, option)
                return option[1]
            else:
                self.dead_ends += 1
        return None

    def _option(self, occupant: Occupant, column: int, check: bool = False) -> _Option | None:
        """An estimate, by size alone. With `check`, it heeds what the victims so far have spent."""
        short, chosen = self._short(occupant, column), []
        counted: set[Hashable] = set()
        for group, keys in self.on_node[column]:
            if not short:
                break
            fresh = [key for key in keys if key not in counted and key not in self.trial.removed]
            if self._helps(fresh, short) and not (check and self.trial.overrides(group) is None):
                chosen.append(group)
                counted.update(fresh)
                for key in fresh:
                    accumulate(short, self.cache.ledger.entries[key].requests, -1)
                short = {name: amount for name, amount in short.items() if amount > 0}
        if short:
            return None
        if not chosen:  # it is a rule about other pods that is in the way
            return self.costs[self.on_node[column][0][0]], column
        victims = sum(len(group.pods) for group in chosen)
        return self.costs[chosen[-1]]._replace(victims=victims), column  # the last is the dearest

    def _clear(self, occupant: Occupant, column: int) -> bool:
        taken = []
        # One that frees nothing that is short may still share a claim with one that does.
        rounds = 2 if occupant.shape.devices else 1
        for group, keys in self.on_node[column] * rounds:
            short = self._short(occupant, column)
            if not short and fit.permitted(self.cache, occupant)[column]:
                return True
            if (not short or self._helps(keys, short)) and self.trial.try_take(group):
                taken.append(group)
        if not self._short(occupant, column) and fit.permitted(self.cache, occupant)[column]:
            return True
        self.trial.give_back(*taken)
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
        groups = iter(self.costs)
        while short := self._shortages():
            for group in groups:
                meters = group.app.account.meters
                names = {each.resource: each.amount for each in short if each.meter in meters}
                if self._helps(group.keys, names) and self.trial.try_take(group):
                    break
            else:
                return False
        return True


def _strictest_first(ask: Ask) -> Iterator[Ask]:
    """What is only preferred is kept if that takes no more victims."""
    assert ask.layout is not None
    preferred = (Bundle(Tie.DOMAIN, p.label, p.slots) for p in ask.layout.preferences if p.label)
    if hoped_for := (*preferred, *ask.layout.hoped_for):
        strict = copy(ask)
        strict.layout = ask.layout._replace(bundles=(*ask.layout.bundles, *hoped_for))
        yield strict
    yield ask
