"""Choosing victims, so that the whole ask fits and none of them is taken in vain.

Slot by slot, the node that is cheapest to clear is cleared. Then quota is freed. Last, victims are
tried back in, the dearest first, and stay if the scheduler's own planner still finds capacity.
A gang with a topology does all that in each of the most promising domains, and takes the cheapest.
"""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy

import numpy as np

from reconciler.model.pod import Occupant, with_claims
from reconciler.model.resources import Resources, accumulate, excess
from reconciler.model.shape import Shape, Template, make_shape, with_pod_rules
from reconciler.scheduler.placement import fit, node_rules
from reconciler.scheduler.placement.domains.search import domain_choices, place
from reconciler.scheduler.placement.plan import Plan, has_slots
from reconciler.scheduler.preemption.victim_set import VictimSet
from reconciler.scheduler.preemption.victims import Cost, VictimGroup
from reconciler.scheduler.quota import Shortage, shortages
from reconciler.scheduler.reservations import capacities_of
from reconciler.state.backlog import Ask, Need
from reconciler.state.cache import Cache
from reconciler.state.layout import Colocation, Tie
from reconciler.state.nodes import Amounts, Mask, Scores
from reconciler.state.queues import QuotaUsage
from reconciler.state.trial import Trial

_MAX_DEAD_ENDS = 128  # nodes that looked clearable and were not, in one search
_AFFORDABLE = 256  # slots placed one by one, or victims tried, only to improve on a plan
_DOMAINS_TRIED, _DOMAINS_COMPARED = 32, 3
_RESTARTS = 4  # of a search that a guarantee has defeated, each from another victim
_HOSTNAME = "kubernetes.io/hostname"
_GRADE = 10_000  # more than the victims of one node
_Option = tuple[Cost, int]  # what clearing a node costs, and its column


class VictimSearch:
    """Finds the cheapest victims without which one ask fits."""

    def __init__(
        self,
        cache: Cache,
        ask: Ask,
        trial: VictimSet,
        reserved: Amounts,
        kept: Mapping[QuotaUsage, Resources] | None,
    ) -> None:
        """The capacity that is `reserved` and the quota that is `kept` are not the ask's to use."""
        self.cache, self.nodes, self.ask, self.trial = cache, cache.nodes, ask, trial
        self.reserved, self.kept, self.spoken_for = reserved, kept, reserved.copy()
        self.slots = ask.members
        one_by_one = any(each.pod_rules or each.devices for each in self.slots)
        self.effort = len(ask.needs) if one_by_one else 1 + len(ask.needs) // 64  # of one plan
        self.dead_ends = 0
        self.estimates: dict[Shape, list[_Option]] = {}  # before any victim is taken
        self.costs: dict[VictimGroup, Cost] = {}  # the cheapest first
        self.full: set[tuple[Shape, int]] = set()
        self.on_node: dict[int, list[tuple[VictimGroup, list[Hashable]]]] = {}

    def run(self, groups: Sequence[VictimGroup]) -> Plan | None:
        """Return a plan and leave its victims in the trial, or return None and leave none."""
        self._index(groups)
        self.trial.below_floor.clear()
        if chosen := self._search():
            return chosen
        # Cheap victims may have used up what a queue can spare, where one dear victim would do.
        crowded_out = [group for group in self.trial.below_floor if group in self.costs]
        for group in heapq.nlargest(_RESTARTS, crowded_out, self.costs.__getitem__):
            if chosen := self._search(first=group):
                break
        return chosen

    def _search(self, first: VictimGroup | None = None) -> Plan | None:
        asked, trial = self.ask, self.trial
        if asked.layout is None or self._place():
            if (chosen := self._run([None] * len(asked.needs), first)) is None:
                trial.give_back(*trial.taken)
            return chosen
        outcomes: list[tuple[Plan, list[VictimGroup]]] = []
        work, least = 0, next(iter(self.costs.values()), None)
        for ask in _strictest_first(asked):
            self.ask, enough = ask, len(outcomes) + _DOMAINS_COMPARED
            for masks in self._domain_choices():
                chosen = self._run(masks, first)
                work += self.effort + len(trial.taken)
                if chosen is not None:
                    outcomes.append((chosen, victims := list(trial.taken)))
                    if work > _AFFORDABLE and least and self._cost_of(victims)[0] <= least.grade:
                        self.ask = asked
                        return chosen  # another domain could only save some victims of this grade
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
                cost = self._cost(group)
                if overrides or listed:
                    cost = cost._replace(overrides=overrides, unrecorded=not listed)
                costs[group] = cost
        self.costs, self.on_node = dict(sorted(costs.items(), key=lambda item: item[1])), {}
        entries, columns = self.cache.ledger.entries, self.nodes.columns
        for group in self.costs:
            for key in group.keys:
                if (node := entries[key].node) and self.nodes.get(node):
                    here = self.on_node.setdefault(columns[node], [])
                    if not here or here[-1][0] is not group:
                        here.append((group, []))
                    here[-1][1].append(key)
        self.spoken_for, self.estimates = self.reserved.copy(), {}

    def _cost(self, group: VictimGroup) -> Cost:
        return group.cost

    def _in_order(self, shape: Shape, column: int) -> list[tuple[VictimGroup, list[Hashable]]]:
        """Return the node's groups, with their keys there, in the order in which they are taken."""
        return self.on_node[column]

    def _estimates(self, shape: Shape) -> list[_Option]:
        """Return what it costs to clear each node for one slot, the cheapest first."""
        if shape not in self.estimates:
            allowed = node_rules.allowed(self.nodes, shape)
            found = (self._option(shape, column) for column in self.on_node if allowed[column])
            self.estimates[shape] = sorted(filter(None, found))
        return self.estimates[shape]

    def _cost_of(self, victims: list[VictimGroup]) -> tuple[tuple[float, ...], int]:
        dearest = max((self.costs[group].grade for group in victims), default=())
        return dearest, sum(len(group.pods) for group in victims)

    def _domain_choices(self) -> Sequence[Sequence[Mask | None]]:
        """Return the domains in which the ask would fit with all victims gone, cheapest first."""
        if not (self.ask.layout and self.ask.layout.colocations):
            return [[None] * len(self.ask.needs)]
        free, entries = self.nodes.free - self.reserved, self.cache.ledger.entries
        self.spoken_for = self.reserved.copy()
        gains: Counter[tuple[str, int]] = Counter()
        for column, groups in self.on_node.items():
            for key in {key for _, keys in groups for key in keys}:
                for name, amount in entries[key].requests.items():
                    gains[name, column] += amount
        for (name, column), amount in gains.items():
            if name in self.nodes.rows:
                free[self.nodes.rows[name], column] += amount
        # Rules about other pods would be judged with the victims still there.
        needs = [Need(_without_pod_rules(need.occupant), need.group) for need in self.ask.needs]
        ask = self.ask.with_needs(needs)
        shapes = {
            new.shape: old.shape for new, old in zip(ask.occupants, self.ask.occupants, strict=True)
        }
        by_shape = {new: self._scores(old) for new, old in shapes.items()}

        def ranker(occupant: Occupant, free: Amounts) -> tuple[Scores, float]:
            return by_shape[occupant.shape], 0.0

        with self.cache.devices.foreseen():
            return domain_choices(self.cache, free, ask, ranker, _DOMAINS_TRIED)

    def _scores(self, shape: Shape) -> Scores:
        """Return each node's estimate, as numbers that keep the order of the true costs."""
        found, scores = self._estimates(shape), np.zeros(self.nodes.width)
        grades = {grade: n for n, grade in enumerate(sorted({cost.grade for cost, _ in found}))}
        for cost, column in found:
            scores[column] = grades[cost.grade] * _GRADE + cost.victims
        free = self.nodes.free - self.reserved
        scores[fit.with_capacity(self.nodes, free, shape.requests, self.nodes.present)] = 0
        return scores

    def _run(self, masks: Sequence[Mask | None], first: VictimGroup | None) -> Plan | None:
        if first is not None:
            self.trial.take(first)
        self.spoken_for, self.full, self.dead_ends = self.reserved.copy(), set(), 0
        chosen = self._place() or self._clear_nodes(masks)
        if chosen is None or not self._free_quota():
            return None
        # It is the scheduler's planner that will have to find the capacity.
        if not self._is_easily_planned() and (chosen := self._place()) is None:
            return None
        self.trial.merge_members_into_their_gangs()
        return self._spare_the_needless(chosen)

    def _is_easily_planned(self) -> bool:
        """Return whether the slots are alike, and what one takes matters only on its own node."""
        occupants, layout = self.ask.occupants, self.ask.layout
        if len(self.slots) > 1 or any(
            each.shape.devices or with_claims(each) for each in occupants
        ):
            return False
        if layout and any(each.tie is not Tie.MODEL or each.absent for each in layout.colocations):
            return False
        if len({fit.kind_of(self.cache, each) for each in occupants}) > 1:
            return False
        rules = occupants[0].shape.pod_rules
        if rules is None or rules.affinity or rules.spread:
            return rules is None
        return all(term.topology_key == _HOSTNAME for term in rules.anti_affinity)

    def _spare_the_needless(self, chosen: Plan) -> Plan:
        """Give back the victims without which there is still a plan, and return that plan."""
        plans_left = max(_AFFORDABLE // self.effort, 2)

        def works() -> bool:
            nonlocal chosen, plans_left
            if self._shortages() or not (plans_left and self._may_fit()):
                return False
            plans_left -= 1
            chosen = (without := self._place()) or chosen
            return without is not None

        if len(self.trial.taken) > plans_left and (beside := self._beside(chosen)):
            self.trial.spare(beside, works)
        reconsidered = min(_AFFORDABLE, 16 * plans_left)
        for group in heapq.nlargest(reconsidered, self.trial.taken, self.costs.__getitem__):
            self.trial.spare([group], works)
        return chosen

    def _beside(self, chosen: Plan) -> list[VictimGroup]:
        """Return victims that would fit beside the plan as it is, by size alone."""
        nodes, free, found = self.nodes, self.nodes.free - self.reserved, []
        left = {nodes.names[c]: nodes.amounts(free, c) for c in chosen.columns if c is not None}
        for node, needed in capacities_of(nodes, self.ask.occupants, chosen).items():
            accumulate(left[node], needed, -1)
        for group in sorted(self.trial.taken, key=self.costs.__getitem__, reverse=True):
            needs: dict[str, dict[str, int]] = {}
            for entry in map(self.cache.ledger.entries.__getitem__, self.trial.taken[group]):
                if entry.node in left:
                    accumulate(needs.setdefault(entry.node, {}), entry.requests)
            if not any(excess(amounts, left[node]) for node, amounts in needs.items()):
                found.append(group)
                for node, amounts in needs.items():
                    accumulate(left[node], amounts, -1)
        return found

    def _may_fit(self) -> bool:
        return has_slots(self.nodes, self.nodes.free - self.reserved, self.slots)

    def _place(self) -> Plan | None:
        if not self._may_fit():
            return None
        chosen = place(self.cache, self.nodes.free - self.reserved, self.ask)
        return chosen if chosen.whole else None

    def _shortages(self) -> list[Shortage]:
        return shortages(self.ask.app, self.ask.requests, self.kept)

    def _clear_nodes(self, masks: Sequence[Mask | None]) -> Plan | None:
        nodes, freedom = self.nodes, {shape: self._freedom(shape) for shape in self.slots}
        slots, chosen = list(zip(self.ask.occupants, masks, strict=True)), Plan([None] * len(masks))
        heaps = {
            kind: [each for each in self._estimates(kind[0]) if mask is None or mask[each[1]]]
            for kind, mask in {(each.shape, id(mask)): mask for each, mask in slots}.items()
        }
        with Trial(self.cache.ledger) as placed:
            for slot in sorted(range(len(slots)), key=lambda n: freedom[slots[n][0].shape]):
                occupant, mask = slots[slot]
                shape, free = occupant.shape, nodes.free - self.spoken_for
                among = fit.with_capacity(
                    nodes, free, shape.requests, nodes.present if mask is None else mask
                )
                column = None
                if among.any() and (among := among & fit.permitted(self.cache, occupant)).any():
                    column = fit.best_node(self.cache, free * among, occupant)
                options = heaps[shape, id(mask)]
                if column is None and (column := self._clear_a_node(occupant, options)) is None:
                    return None
                placed.assume(occupant, column)
                chosen.columns[slot] = column
                for name, amount in shape.requests.items():
                    self.spoken_for[nodes.rows[name], column] += amount
                rules = shape.pod_rules
                shuns = rules and (rules.anti_affinity or rules.host_ports)
                if shuns and not fit.permitted(self.cache, occupant)[column]:
                    self.full.add((shape, column))  # no victim makes space for a second one
            return chosen

    def _freedom(self, shape: Shape) -> tuple[int, float]:
        allowed = node_rules.allowed(self.nodes, shape)
        size = self.nodes.load_of(shape.requests).max(initial=0)
        return int(np.count_nonzero(allowed)), -float(size)

    def _clear_a_node(self, occupant: Occupant, options: list[_Option]) -> int | None:
        while options and self.dead_ends < _MAX_DEAD_ENDS:
            earlier = heapq.heappop(options)
            if (occupant.shape, earlier[1]) in self.full:
                continue
            if (option := self._option(occupant.shape, earlier[1], check=True)) is None:
                continue
            if option > earlier:  # victims taken since have changed its cost
                heapq.heappush(options, option)
            elif self._clear(occupant, option[1]):
                heapq.heappush(options, option)
                return option[1]
            else:
                self.dead_ends += 1
        return None

    def _option(self, shape: Shape, column: int, check: bool = False) -> _Option | None:
        """Estimate, by size alone, what it costs to clear a node for one slot.

        With `check`, it heeds what the victims so far have spent of guarantees and budgets.
        """
        short, chosen = self._short(shape, column), []
        entries, removed = self.cache.ledger.entries, self.trial.removed
        counted: set[Hashable] = set()
        for group, keys in self._in_order(shape, column):
            if not short:
                break
            fresh = [key for key in keys if key not in counted and key not in removed]
            frees = [entries[key].requests for key in fresh]
            if all(map(short.keys().isdisjoint, frees)):
                continue
            if not (check and self.trial.overrides(group) is None):
                chosen.append(group)
                counted.update(fresh)
                for each in frees:
                    short = {n: left for n, a in short.items() if (left := a - each.get(n, 0)) > 0}
        if short:
            return None
        if not chosen:  # it is a rule about other pods that is in the way
            return self.costs[self.on_node[column][0][0]], column
        victims = sum(len(group.pods) for group in chosen)
        return max(map(self.costs.__getitem__, chosen))._replace(victims=victims), column

    def _clear(self, occupant: Occupant, column: int) -> bool:
        taken = []
        # One that frees nothing that is short may still share a claim with one that does.
        rounds = 2 if occupant.shape.devices else 1
        for group, keys in self._in_order(occupant.shape, column) * rounds:
            short = self._short(occupant.shape, column)
            if not short and fit.permitted(self.cache, occupant)[column]:
                return True
            if (not short or self._helps(keys, short)) and self.trial.try_take(group):
                taken.append(group)
        if not self._short(occupant.shape, column) and fit.permitted(self.cache, occupant)[column]:
            return True
        self.trial.give_back(*taken)
        return False

    def _short(self, shape: Shape, column: int) -> dict[str, int]:
        rows, free, taken, short = self.nodes.rows, self.nodes.free, self.spoken_for, {}
        for name, amount in shape.requests.items():
            row = rows.get(name)
            there = 0 if row is None else free.item(row, column) - taken.item(row, column)
            if there < amount:
                short[name] = amount - there
        return short

    def _helps(self, keys: Sequence[Hashable], short: dict[str, int]) -> bool:
        ledger = self.cache.ledger
        charges = (ledger.charge_of(ledger.entries[key]) for key in keys)
        return any(not short.keys().isdisjoint(each) for each in charges)

    def _free_quota(self) -> bool:
        groups = iter(self.costs)
        while short := self._shortages():
            for group in groups:
                quotas = group.app.account.quotas
                names = {each.resource: each.amount for each in short if each.quota in quotas}
                if self._helps(group.keys, names) and self.trial.try_take(group):
                    break
            else:
                return False
        return True


def _strictest_first(ask: Ask) -> Iterator[Ask]:
    """Yield the ask with its preferred domains made required, and then the ask as it is.

    So a preference is kept if that takes no more victims.
    """
    assert ask.layout is not None
    preferred = (
        Colocation(Tie.DOMAIN, p.label, p.slots) for p in ask.layout.preferences if p.label
    )
    if hoped_for := (*preferred, *ask.layout.hoped_for):
        strict = copy(ask)
        strict.layout = ask.layout._replace(colocations=(*ask.layout.colocations, *hoped_for))
        yield strict
    yield ask


def _without_pod_rules(occupant: Occupant) -> Occupant:
    if not occupant.shape.pod_rules or occupant.shape.devices or with_claims(occupant):
        return occupant
    shape = occupant.shape
    placement = with_pod_rules(shape.placement, {"affinity": {}, "topologySpreadConstraints": []})
    plain = make_shape(shape.requests, shape.limits, placement)
    return Template(occupant.namespace, occupant.labels, plain)
