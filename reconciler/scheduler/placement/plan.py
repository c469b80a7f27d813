"""Nodes for all of a gang's slots at once.

Slots of one kind form a batch. Batches are placed greedily, most constrained first, which is
exact for a single batch of independent pods. If that fails, two more greedy orders are tried and
then a backtracking search. The search is exhaustive for up to EXACT_MEMBERS slots, and has a
small budget beyond that, so one awkward gang cannot stall the scheduler. All but the first greedy
order also draw on one budget of work, counted in passes over the nodes.

Slots with inter-pod rules or claims are assumed in a trial, so that the next slot sees them.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from reconciler.model.pod import Occupant, with_claims, with_volumes
from reconciler.model.resources import Resources, accumulate
from reconciler.model.shape import Shape
from reconciler.scheduler.placement import fit, node_rules
from reconciler.state.cache import Cache
from reconciler.state.nodes import EVERYWHERE, Amounts, Columns, Mask, NodeTable, Scores
from reconciler.state.trial import Trial

EXACT_MEMBERS = 8
_EXACT_STEPS = 100_000
_COUPLED_STEPS = 3200  # on many nodes, where a step with inter-pod rules costs 30 times as much
_BOUNDED_STEPS = 400
_DEVICE_STEPS = 200  # each of which searches some nodes' devices
_MAX_SEARCHED_MEMBERS = 200
_USUAL_TERMS = 4  # of rules about other pods. With more, each step costs more, so there are fewer.
_BOUNDED_WORK, _RULED_WORK, _EXACT_WORK = 6000, 12_000, 100_000
_SCORING_WORK = 8  # beside finding the nodes that are permitted
_MAX_DOMAINS = _MANY_BATCHES = 32

Ranker = Callable[[Occupant, Amounts], tuple[Scores, Scores | float]]
"""Given the capacity left: each node's cost for a first slot, and what each further slot adds."""


@dataclass(slots=True)
class Plan:
    """A node for each slot of a request, as far as one was found."""

    columns: list[int | None]  # for each slot; None where the best effort found no node

    @property
    def placed(self) -> int:
        return len(self.columns) - self.columns.count(None)

    @property
    def whole(self) -> bool:
        return None not in self.columns


@dataclass(slots=True, eq=False)
class _Batch:
    among: Mask
    kind: int
    occupants: list[Occupant] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)

    @property
    def occupant(self) -> Occupant:
        """Return the next to be placed. They are alike, but each has device claims of its own."""
        return self.occupants[min(len(self.columns), len(self.occupants) - 1)]

    @property
    def requests(self) -> Resources:
        return self.occupant.shape.requests

    @property
    def left(self) -> int:
        return len(self.slots) - len(self.columns)


def plan(
    cache: Cache, free: Amounts, occupants: Sequence[Occupant], ranker: Ranker | None = None
) -> Plan:
    """Return the best nodes for these pods within `free`, or the best effort if not all fit."""
    if len(occupants) == 1 and ranker is None:
        return Plan([fit.best_node(cache, free, occupants[0])])
    with Trial(cache.ledger) as trial:
        return Planner(cache, trial, free, occupants).solve(ranker)


def capacity(nodes: NodeTable, free: Amounts, requests: Resources, among: Mask) -> Amounts:
    """Return how many pods of this size fit on each node."""
    if not requests.keys() <= nodes.rows.keys():
        return np.zeros(nodes.width, np.int64)
    counts: Amounts = np.maximum(_times(nodes, free, requests, EVERYWHERE), 0) * among
    return counts


def has_slots(nodes: NodeTable, free: Amounts, members: Mapping[Shape, int]) -> bool:
    """Return whether each shape alone has enough slots: a quick test that any plan passes."""
    return all(
        capacity(nodes, free, shape.requests, node_rules.allowed(nodes, shape)).sum() >= count
        for shape, count in members.items()
    )


def _times(nodes: NodeTable, free: Amounts, requests: Resources, at: Columns) -> Amounts:
    each: list[Amounts] = [free[nodes.rows[name]][at] // n for name, n in requests.items()]
    return reduce(np.minimum, each)


class Planner:
    """Finds nodes for some slots. It can plan them several times, on one budget of steps."""

    def __init__(
        self, cache: Cache, trial: Trial, free: Amounts, occupants: Sequence[Occupant]
    ) -> None:
        self.cache, self.nodes, self.trial = cache, cache.nodes, trial
        self.free, self.occupants, self.size = free.copy(), occupants, len(occupants)
        self.kinds, examples = _kinds(cache, occupants)
        rules = [r for each in examples if (r := each.shape.pod_rules)]
        # One slot's node changes where the next may or would go.
        self.coupled = bool(rules) or any(with_claims(e) or e.shape.devices for e in examples)
        self.has_devices = any(each.shape.devices for each in examples)
        self.greedy_is_exact = not (rules or any(map(with_volumes, examples)))  # for one batch
        self.order_matters = any(each.affinity or each.spread for each in rules)
        self.affinity_key = next((r.affinity[0].topology_key for r in rules if r.affinity), None)
        self.added_load = np.zeros(self.nodes.width)
        terms = max((each.size for each in rules), default=0)
        self.steps = self._budget() // max(terms // _USUAL_TERMS, 1)
        most = _RULED_WORK if rules else _EXACT_WORK
        self.work_left = _BOUNDED_WORK if self.size > EXACT_MEMBERS else most
        self.batches: list[_Batch] = []
        self.dead_ends: set[Hashable] = set()

    def solve(self, ranker: Ranker | None, masks: Sequence[Mask | None] | None = None) -> Plan:
        """Return a plan. With `masks`, each slot keeps to its own nodes, and it can be rerun."""
        batches: dict[tuple[int, int], _Batch] = {}
        for slot, kind in enumerate(self.kinds):
            mask = masks[slot] if masks else None
            if (batch := batches.get((kind, id(mask)))) is None:
                among = self.nodes.present if mask is None else mask
                batch = batches[kind, id(mask)] = _Batch(among, kind)
            batch.occupants.append(self.occupants[slot])
            batch.slots.append(slot)
        self.batches, self.dead_ends = list(batches.values()), set()
        best = self._solve(ranker)
        if masks:
            self._undo_all()
        return best

    def _solve(self, ranker: Ranker | None) -> Plan:
        if len(self.batches) > _MANY_BATCHES and not self.coupled:
            # They are a few kinds in many domains, and each would cost a pass over all nodes.
            kinds = {batch.kind: batch for batch in self.batches}
            freedom = {kind: self._freedom(batch) for kind, batch in kinds.items()}
            self.batches.sort(key=lambda batch: freedom[batch.kind])
            if 2 * len(kinds) <= len(self.batches):
                ranker = _once_for_each_shape(ranker or self._by_score)
        elif len(self.batches) > 1:
            self.batches.sort(key=self._freedom)
        best = self._greedy(ranker, self.nodes.present)
        if best.whole or (len(self.batches) == 1 and self.greedy_is_exact):
            return best
        self._undo_all()
        if self.work_left <= 0 or not self._may_fit():
            return best
        for among in (self.nodes.present, *self._affinity_domains()):
            # For each batch, the first of these looks at all the others.
            is_dear = len(self.batches) ** 2 / 2 > self.work_left
            for ranker in (self._emptiest,) if is_dear else (self._tightest, self._emptiest):
                if self.work_left <= 0:
                    return best
                if (attempt := self._greedy(ranker, among)).whole:
                    return attempt
                self._undo_all()
        if self.size <= _MAX_SEARCHED_MEMBERS and self._search():
            return self._result()
        return best

    def _budget(self) -> int:
        if self.has_devices:
            return _DEVICE_STEPS
        if self.size > EXACT_MEMBERS:
            return _BOUNDED_STEPS
        costly = self.coupled and self.nodes.count > EXACT_MEMBERS
        return _COUPLED_STEPS if costly else _EXACT_STEPS

    @property
    def _is_spent(self) -> bool:
        return self.steps <= 0 or self.work_left <= 0

    def _undo_all(self) -> None:
        for batch in self.batches:
            self._undo(batch, len(batch.columns))

    def _greedy(self, ranker: Ranker | None, among: Mask) -> Plan:
        progress = True
        while progress:  # a slot that must be near another can be placed only after it
            progress = False
            for batch in self.batches:
                while batch.left and (columns := self._cheapest(batch, ranker, among)):
                    self._take(batch, columns)
                    progress = self.order_matters
        return self._result()

    def _cheapest(self, batch: _Batch, ranker: Ranker | None, among: Mask) -> list[int]:
        mask = self._permitted(batch) & among
        (columns,) = fit.with_capacity(self.nodes, self.free, batch.requests, mask).nonzero()
        if not len(columns):
            return []
        self.work_left -= _SCORING_WORK
        if ranker is None:
            first, further = self._by_score(batch.occupant, self.free, columns)
        else:
            first, further = _narrowed(*ranker(batch.occupant, self.free), columns)
        shape = batch.occupant.shape
        wanted = 1 if shape.pod_rules or shape.devices else batch.left
        if wanted == 1:
            return [columns.item(first.argmin())]
        best = _least(first, wanted)
        counts = np.minimum(_times(self.nodes, self.free, batch.requests, columns[best]), wanted)
        offers = best.repeat(counts)
        nth = np.arange(len(offers)) - (counts.cumsum() - counts).repeat(counts)
        first, further = _narrowed(first, further, offers)
        cheapest = (first + nth * further).argsort(kind="stable")[:wanted]
        chosen: list[int] = columns[offers[cheapest]].tolist()
        return chosen

    def _search(self) -> bool:
        waiting = [batch for batch in self.batches if batch.left]
        if not waiting:
            return True
        state = tuple(tuple(sorted(batch.columns)) for batch in self.batches)
        if self._is_spent or state in self.dead_ends:
            return False
        self.steps -= 1
        self.dead_ends.add(state)
        if not self._may_fit():
            return False
        options = [(batch, self._candidates(batch)) for batch in waiting]
        options.sort(key=lambda option: len(option[1]))
        if not (self.order_matters or self.has_devices):
            del options[1:]  # any order finds a plan that exists, so only one is tried
        for batch, columns in options:
            for column in self._distinct(columns):
                self._take(batch, [column])
                if self._search():
                    return True
                self._undo(batch, 1)
                if self._is_spent:
                    return False
        return False

    def _candidates(self, batch: _Batch) -> list[int]:
        mask = fit.with_capacity(self.nodes, self.free, batch.requests, self._permitted(batch))
        columns: list[int] = np.flatnonzero(mask).tolist()
        return columns

    def _distinct(self, columns: list[int]) -> Iterator[int]:
        """Yield one of each set of nodes that no slot can distinguish: the rest need no try."""
        if self.coupled:
            yield from columns
            return
        masks = list(map(self._permitted, self.batches))
        seen = set()
        for column in columns:
            likeness = (self.free[:, column].tobytes(), *(mask[column] for mask in masks))
            if likeness not in seen:
                seen.add(likeness)
                yield column

    def _may_fit(self) -> bool:
        """Return whether the unplaced slots meet some cheap conditions that any plan meets."""
        waiting = [batch for batch in self.batches if batch.left]
        usable = np.zeros(self.nodes.width, np.bool_)
        needed: dict[str, int] = {}
        for batch in waiting:
            counts = capacity(self.nodes, self.free, batch.requests, self._ever_allowed(batch))
            if counts.sum() < batch.left:
                return False
            usable |= counts > 0
            accumulate(needed, batch.requests, batch.left)
        if any(
            np.maximum(self.free[self.nodes.rows[name], usable], 0).sum(dtype=np.float64) < amount
            for name, amount in needed.items()
        ):
            return False
        least = {n: a for n in needed if (a := min(each.requests.get(n, 0) for each in waiting))}
        slots = sum(batch.left for batch in waiting)
        return bool(capacity(self.nodes, self.free, least, usable).sum() >= slots)

    def _ever_allowed(self, batch: _Batch) -> Mask:
        if self.order_matters:
            return node_rules.allowed(self.nodes, batch.occupant.shape) & batch.among
        return self._permitted(batch)

    def _permitted(self, batch: _Batch) -> Mask:
        occupant = batch.occupant
        self.work_left -= 1 + (occupant.shape.pod_rules.size if occupant.shape.pod_rules else 0)
        return fit.permitted(self.cache, occupant) & batch.among

    def _affinity_domains(self) -> Iterator[Mask]:
        """Yield the domains to try for a gang with pod affinity to itself, the freest first.

        Its first slot decides the domain for all.
        """
        if self.affinity_key is None:
            return
        codes = self.nodes.label(self.affinity_key).codes
        sizes = [
            np.bincount(codes, capacity(self.nodes, self.free, b.requests, self._ever_allowed(b)))
            / b.left
            for b in self.batches
        ]
        freeness = np.minimum.reduce(sizes)
        for code in np.argsort(-freeness, kind="stable")[:_MAX_DOMAINS]:
            if code and freeness[code] >= 1:
                yield codes == code

    def _freedom(self, batch: _Batch) -> tuple[int, int, int]:
        counts = capacity(self.nodes, self.free, batch.requests, self._ever_allowed(batch))
        needs = batch.occupant.shape.devices
        return int(np.count_nonzero(counts)), int(counts.sum()), -needs.rules if needs else 0

    def _by_score(
        self, occupant: Occupant, free: Amounts, at: Columns = EVERYWHERE
    ) -> tuple[Scores, Scores | float]:
        first = fit.costs(self.cache, free, occupant, self.nodes.load[at] + self.added_load[at], at)
        return first, 0.0 if fit.is_packed(self.cache, occupant) else self._load_of(occupant)[at]

    def _tightest(self, occupant: Occupant, free: Amounts) -> tuple[Scores, float]:
        """Prefer nodes that other batches cannot use, then those that the slot fills best."""
        others = [b for b in self.batches if b.left and b.occupant is not occupant]
        wanted = sum(
            fit.with_capacity(self.nodes, free, b.requests, self._ever_allowed(b)) * 1.0
            for b in others
        )
        counts = capacity(self.nodes, free, occupant.shape.requests, self.nodes.present)
        return wanted + counts / (counts + 1.0), 0.0

    def _emptiest(self, occupant: Occupant, free: Amounts) -> tuple[Scores, float]:
        counts = capacity(self.nodes, free, occupant.shape.requests, self.nodes.present)
        return -counts.astype(np.float64), 1.0

    def _load_of(self, occupant: Occupant) -> Scores:
        return self.nodes.load_of(occupant.shape.requests)

    def _take(self, batch: _Batch, columns: list[int]) -> None:
        for index, column in enumerate(columns if self.coupled else (), len(batch.columns)):
            self.trial.assume(batch.occupants[index], column)
        batch.columns += columns
        self._count(batch, columns, 1)

    def _undo(self, batch: _Batch, count: int) -> None:
        """Take back a batch's last slots. Undo either the latest taken, or every batch in turn."""
        if count:
            self.trial.forget(count if self.coupled else 0)
            self._count(batch, batch.columns[-count:], -1)
            del batch.columns[-count:]

    def _count(self, batch: _Batch, columns: list[int], sign: int) -> None:
        at = np.array(columns)
        for name, amount in batch.requests.items():
            np.subtract.at(self.free[self.nodes.rows[name]], at, sign * amount)
        np.add.at(self.added_load, at, sign * self._load_of(batch.occupant)[at])

    def _result(self) -> Plan:
        columns: list[int | None] = [None] * self.size
        for batch in self.batches:
            for slot, column in zip(batch.slots, batch.columns, strict=False):
                columns[slot] = column
        return Plan(columns)


def _once_for_each_shape(ranker: Ranker) -> Ranker:
    known: dict[Hashable, tuple[Scores, Scores | float]] = {}

    def ranked(occupant: Occupant, free: Amounts) -> tuple[Scores, Scores | float]:
        if occupant.shape not in known:
            known[occupant.shape] = ranker(occupant, free)
        return known[occupant.shape]

    return ranked


def _narrowed(first: Scores, further: Scores | float, at: Columns) -> tuple[Scores, Scores | float]:
    return first[at], further if isinstance(further, float) else further[at]


def _least(costs: Scores, count: int) -> NDArray[np.intp]:
    """Return the indexes of the lowest costs. `argpartition` is slow when most are equal."""
    if len(costs) <= count:
        return np.arange(len(costs))
    bar = np.partition(costs, count - 1)[count - 1]
    (below,), (level,) = (costs < bar).nonzero(), (costs == bar).nonzero()
    return np.sort(np.concatenate((below, level[: count - len(below)])))


def _kinds(cache: Cache, occupants: Sequence[Occupant]) -> tuple[list[int], list[Occupant]]:
    """Return the number of each slot's kind, and one slot of each kind."""
    # A first pass teaches the topology every slot's selectors, on which the kinds depend.
    for occupant in {each.shape: each for each in occupants}.values():
        fit.kind_of(cache, occupant)
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(fit.kind_of(cache, each), len(numbers)) for each in occupants]
    return kinds, list(dict(zip(kinds, occupants, strict=True)).values())
