"""How much of some slots each domain has capacity for: a bound that every plan meets.

It is exact for equal slots with no rules about other pods, as most gangs' are.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.scheduler.placement import fit, node_rules
from reconciler.scheduler.placement.levels import Codes, cell_codes, levels
from reconciler.scheduler.placement.plan import Planner, capacity
from reconciler.state.cache import Cache
from reconciler.state.layout import NO_MODEL, Colocation, Tie
from reconciler.state.nodes import Amounts, Mask, NodeTable, Scores, common
from reconciler.state.trial import Trial

_MOST_ROWS = 32


class Bounds(NamedTuple):
    """The nodes to which some slots are confined."""

    slots: tuple[int, ...]
    key: Hashable  # equal for equal masks
    mask: Mask


class Segments(NamedTuple):
    codes: Codes
    size: int
    row: int  # of the slots that are in them


def bounds_of(nodes: NodeTable, colocation: Colocation) -> Bounds | None:
    """Return the nodes to which a colocation's slots are confined before a domain is chosen."""
    coded, key = nodes.label(colocation.label), (colocation.label, colocation.domain)
    if colocation.domain is None and colocation.tie is Tie.MODEL:
        return None

    def mask() -> Mask:
        if colocation.domain is None:
            return coded.codes > 0
        found: Mask = coded.codes == coded.values.get(colocation.domain, -1)
        return (
            found | (coded.codes == 0)
            if colocation.tie is Tie.MODEL and colocation.domain == NO_MODEL
            else found
        )

    return Bounds(colocation.slots, key, nodes.memo(("bounds", colocation.tie, key), mask))


def allowed_by(
    size: int, all_bounds: Sequence[Bounds]
) -> tuple[list[Hashable], dict[Hashable, Mask]]:
    """Return a key for each slot, and for each key the nodes that all its bounds allow."""
    keys: list[tuple[Hashable, ...]] = [()] * size
    by_key = {bounds.key: bounds.mask for bounds in all_bounds}
    for bounds in all_bounds:
        for slot in bounds.slots:
            keys[slot] += (bounds.key,)
    masks: dict[Hashable, Mask] = {k: common(map(by_key.__getitem__, k)) for k in set(keys) if k}
    return list(keys), masks


class Supply:
    """How many slots of each kind fit on the nodes, to be summed by domain.

    It has a row for each kind of slot. If there are several kinds, they compete for the same
    capacity, so a row for each resource follows.

    Nodes that neither the levels nor the `labels` distinguish are summed once, and one of them then
    stands for all. So any codes or mask that it is given must follow from those labels.
    """

    def __init__(
        self,
        cache: Cache,
        planner: Planner,
        free: Amounts,
        all_bounds: Sequence[Bounds],
        labels: Iterable[str],
    ) -> None:
        nodes, occupants = cache.nodes, planner.occupants
        keys, masks = allowed_by(len(occupants), all_bounds)
        kinds: list[Hashable] = list(zip(planner.kinds, keys, strict=True))
        if coarse := len(set(kinds)) > _MOST_ROWS:
            kinds = [each.shape for each in occupants]
        firsts: dict[Hashable, int] = {}
        for slot, kind in enumerate(kinds):
            firsts.setdefault(kind, slot)
        rows = {kind: row for row, kind in enumerate(firsts)}
        self.row_of = [rows[kind] for kind in kinds]
        self.examples = [occupants[slot] for slot in firsts.values()]
        self.is_exact = len(rows) == 1 and not (planner.coupled or coarse)
        counts = []
        for slot, each in zip(firsts.values(), self.examples, strict=True):
            among = node_rules.allowed(nodes, each.shape)
            if not coarse:
                among = fit.ever_permitted(cache, each)
                among = among & masks[keys[slot]] if keys[slot] else among
            count = capacity(nodes, free, each.shape.requests, among)
            counts.append(count.clip(max=1) if _shuns_itself(cache, each, among) else count)
        self.usable: Mask = reduce(np.maximum, counts) > 0
        self._counts = counts
        names = {name for each in self.examples for name in each.shape.requests if len(rows) > 1}
        shared = sorted(names & nodes.rows.keys())
        sizes = [[each.shape.requests.get(n, 0) for each in self.examples] for n in shared]
        self._sizes = np.array(sizes, np.float64).reshape(len(shared), len(rows))
        amounts = [*counts, *(free[nodes.rows[name]].clip(0) for name in shared)]
        (usable,) = self.usable.nonzero()
        cells = cell_codes(nodes, tuple(dict.fromkeys((*levels(cache), *labels))))[usable]
        sums = np.array([np.bincount(cells, each[usable]) for each in amounts], np.float64)
        stand_ins = np.full(sums.shape[1], -1)
        stand_ins[cells] = usable
        (cells,) = (stand_ins >= 0).nonzero()
        self.columns, self._amounts = stand_ins[cells], sums.take(cells, axis=1)

    def need(self, slots: Sequence[int], absent: int = 0) -> Scores:
        counts = np.bincount([self.row_of[slot] for slot in slots], minlength=len(self.examples))
        counts[self.row_of[slots[0]]] += absent
        return np.concatenate((counts, self._sizes @ counts))

    @property
    def is_enough(self) -> bool:
        """Return whether all domains together have enough for all the slots."""
        return bool((self._amounts.sum(axis=1) >= self.need(range(len(self.row_of)))).all())

    def by_domain(
        self, codes: Codes, within: Mask | None = None, segment: Segments | None = None
    ) -> Scores:
        """Return the sums, with a column for each code up to the last that has capacity.

        With a `segment`, only whole segments of that size count.
        """
        own = codes[self.columns]
        amounts = self._amounts if within is None else self._amounts * within[self.columns]
        length = int(own.max(initial=0)) + 1
        bins = own + np.arange(0, len(amounts) * length, length)[:, None]
        flat = np.bincount(bins.ravel(), amounts.ravel(), len(amounts) * length)
        sums: Scores = flat.astype(np.float64, copy=False).reshape(len(amounts), length)
        if segment is not None:
            inner, size, row = segment
            cells, cell_of = np.unique(inner[self.columns] * length + own, return_inverse=True)
            whole = np.bincount(cell_of, amounts[row]) // size * size
            sums[row] = np.bincount(cells % length, whole, length)
        return sums

    def cheapest(self, codes: Codes, row: int, count: float, cost: Scores) -> Scores | None:
        """Return what so many slots of a kind would cost in each domain, if nodes' costs differ."""
        (columns,) = (self._counts[row] > 0).nonzero()
        cost = cost[columns]
        if not columns.size or (cost == cost[0]).all():
            return None
        order = np.lexsort((cost, codes[columns]))
        own, counts = codes[columns[order]], self._counts[row][columns[order]].astype(np.float64)
        length = int(codes.max()) + 1
        totals = np.bincount(own, counts, length)
        before = counts.cumsum() - counts - (totals.cumsum() - totals)[own]
        taken = np.minimum(counts, (count - before).clip(0))
        return np.bincount(own, taken * cost[order], length).astype(float).round(6)


def times(supply: Scores, need: Scores) -> Scores:
    """Return, for each domain, how many times over it has what is needed."""
    (rows,) = (need > 0).nonzero()
    least: Scores = (supply[rows] / need[rows, None]).min(axis=0)
    return least


def _shuns_itself(cache: Cache, occupant: Occupant, among: Mask) -> bool:
    """Return whether at most one such pod fits on a node, as with a host port."""
    rules = occupant.shape.pod_rules
    if rules is None or rules.affinity or rules.spread or not among.any():
        return False
    column = int(among.argmax())
    with Trial(cache.ledger) as trial:
        trial.assume(occupant, column)
        return not fit.permitted(cache, occupant)[column]
