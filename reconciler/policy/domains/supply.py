"""How much of some slots each domain has room for: a bound that every plan meets.

It is exact for equal slots with no rules about other pods, as most gangs' are.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import Occupant
from reconciler.policy import fit, node_rules
from reconciler.policy.levels import Codes
from reconciler.policy.plan import Planner, capacity
from reconciler.state.cache import Cache
from reconciler.state.layout import NO_MODEL, Bundle, Tie
from reconciler.state.nodes import Amounts, Mask, NodeTable, Scores
from reconciler.state.trial import Trial

_MOST_ROWS = 32


class Fence(NamedTuple):
    """Some slots may use only these nodes."""

    slots: tuple[int, ...]
    key: Hashable  # equal for equal masks
    mask: Mask


class Segments(NamedTuple):
    codes: Codes
    size: int
    row: int  # of the slots that they hold


def fence_of(nodes: NodeTable, bundle: Bundle) -> Fence | None:
    """What holds for its slots before any domain is chosen."""
    coded, key = nodes.label(bundle.label), (bundle.label, bundle.domain)
    if bundle.domain is None and bundle.tie is Tie.MODEL:
        return None

    def mask() -> Mask:
        if bundle.domain is None:
            return coded.codes > 0
        found: Mask = coded.codes == coded.values.get(bundle.domain, -1)
        return (
            found | (coded.codes == 0)
            if bundle.tie is Tie.MODEL and bundle.domain == NO_MODEL
            else found
        )

    return Fence(bundle.slots, key, nodes.memo(("fence", bundle.tie, key), mask))


def fenced(size: int, fences: Sequence[Fence]) -> tuple[list[Hashable], dict[Hashable, Mask]]:
    """For each slot a key, and for each key the nodes that all its fences allow."""
    keys: list[tuple[Hashable, ...]] = [()] * size
    by_key = {fence.key: fence.mask for fence in fences}
    for fence in fences:
        for slot in fence.slots:
            keys[slot] += (fence.key,)
    masks: dict[Hashable, Mask] = {
        key: np.logical_and.reduce([by_key[each] for each in key]) for key in set(keys) if key
    }
    return list(keys), masks


class Supply:
    """A row for each kind of slot, with how many each node holds. If there are several kinds, they
    compete for the same room, so a row for each resource follows."""

    def __init__(
        self, cache: Cache, planner: Planner, room: Amounts, fences: Sequence[Fence]
    ) -> None:
        nodes, occupants = cache.nodes, planner.occupants
        keys, masks = fenced(len(occupants), fences)
        kinds: list[Hashable] = list(zip(planner.kinds, keys, strict=True))
        if coarse := len(set(kinds)) > _MOST_ROWS:
            kinds = [each.shape for each in occupants]
        rows = {kind: row for row, kind in enumerate(dict.fromkeys(kinds))}
        self.row_of = np.array([rows[kind] for kind in kinds])
        firsts = np.unique(self.row_of, return_index=True)[1].tolist()
        self.examples = [occupants[slot] for slot in firsts]
        self.is_exact = len(rows) == 1 and not (planner.coupled or coarse)
        counts = []
        for slot, each in zip(firsts, self.examples, strict=True):
            among = node_rules.allowed(nodes, each.shape)
            if not coarse:
                among = fit.ever_permitted(cache, each) & masks.get(keys[slot], True)
            count = capacity(nodes, room, each.shape.requests, among)
            counts.append(count.clip(max=1) if _shuns_itself(cache, each, among) else count)
        self.usable: Mask = np.logical_or.reduce(counts) if len(counts) > 1 else counts[0] > 0
        names = {name for each in self.examples for name in each.shape.requests if len(rows) > 1}
        shared = sorted(names & nodes.rows.keys())
        self.columns = np.flatnonzero(self.usable)
        amounts = [*counts, *(room[nodes.rows[name]].clip(0) for name in shared)]
        self._amounts = np.array([each[self.columns] for each in amounts], np.float64)
        sizes = [[each.shape.requests.get(name, 0) for each in self.examples] for name in shared]
        self._sizes = np.array([*np.eye(len(rows)), *sizes], np.float64)

    def need(self, slots: Sequence[int], absent: int = 0) -> Scores:
        counts = np.bincount(self.row_of[list(slots)], minlength=len(self.examples))
        counts[self.row_of[slots[0]]] += absent
        return self._sizes @ counts

    def by_domain(
        self, codes: Codes, within: Mask | None = None, segment: Segments | None = None
    ) -> Scores:
        """A column for each code. With a `segment`, only whole ones of that size count."""
        own, length = codes[self.columns], int(codes.max(initial=0)) + 1
        amounts = self._amounts if within is None else self._amounts * within[self.columns]
        sums = np.array([np.bincount(own, row, length) for row in amounts], np.float64)
        if segment is not None:
            inner, size, row = segment
            cells, cell_of = np.unique(inner[self.columns] * length + own, return_inverse=True)
            whole = np.bincount(cell_of, amounts[row]) // size * size
            sums[row] = np.bincount(cells % length, whole, length)
        return sums

    def cheapest(self, codes: Codes, row: int, count: float, cost: Scores) -> Scores | None:
        """What so many slots of a kind would cost in each domain, if nodes differ in cost."""
        held = self._amounts[row] > 0
        columns, counts = self.columns[held], self._amounts[row, held]
        if not columns.size or cost[columns].min() == cost[columns].max():
            return None
        order = np.lexsort((cost[columns], codes[columns]))
        own, counts, length = codes[columns[order]], counts[order], int(codes.max()) + 1
        totals = np.bincount(own, counts, length)
        before = counts.cumsum() - counts - (totals.cumsum() - totals)[own]
        taken = np.minimum(counts, (count - before).clip(0))
        return np.bincount(own, taken * cost[columns[order]], length).astype(float).round(6)


def times(supply: Scores, need: Scores) -> Scores:
    """For each domain, how many times over it has what is needed."""
    wanted = need > 0
    fitting: Scores = (supply[wanted] / need[wanted, None]).min(axis=0)
    return fitting


def _shuns_itself(cache: Cache, occupant: Occupant, among: Mask) -> bool:
    """Whether a node holds one such pod at most, as with a host port."""
    rules = occupant.shape.pod_rules
    if rules is None or rules.affinity or rules.spread or not among.any():
        return False
    column = int(among.argmax())
    with Trial(cache.ledger) as trial:
        trial.assume(occupant, column)
        return not fit.permitted(cache, occupant)[column]
