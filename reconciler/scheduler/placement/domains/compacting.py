"""Ever narrower sets of nodes for slots that prefer to be together.

Each stage offers its options, the best first. The first that can be planned is kept, and the next
stage narrows that.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, count, takewhile

import numpy as np

from reconciler.scheduler.placement.domains.choosing import DomainChooser
from reconciler.scheduler.placement.domains.supply import Bounds, times
from reconciler.scheduler.placement.levels import Codes, domain_codes, levels
from reconciler.state.layout import Preference
from reconciler.state.nodes import Mask, Scores, common

_EXACT_DOMAINS = 8  # up to so many, all their subsets are tried
_MOST_REGIONS = 64
_bounds_numbers = count()


class Compacting:
    def __init__(
        self, chooser: DomainChooser, preference: Preference, fixed: Sequence[Bounds]
    ) -> None:
        """The caller adds to `fixed` each option that it keeps."""
        self._chooser, self._nodes, self._supply = chooser, chooser.nodes, chooser.supply
        self._slots, self._near, self._fixed = preference.slots, preference.near, fixed
        self._levels = levels(chooser.cache)
        label = preference.label
        self._own = (label,) if label and self._nodes.any_has(label) else ()
        self._around = chooser.labels_around(set(preference.slots))
        self._need = self._supply.need(preference.slots)

    def stages(self) -> Iterator[Iterator[Bounds]]:
        if self._near:
            yield self._beside_the_rest()
        yield self._in_one_domain()
        for label in self._own:
            yield self._in_fewest(label, ())
        for depth, label in enumerate(self._levels):
            yield self._in_fewest(label, self._levels[:depth])

    @property
    def _within(self) -> Mask:
        masks = [bounds.mask for bounds in self._fixed if bounds.slots == self._slots]
        return common([self._supply.usable, *masks])

    def _bounds(self, mask: Mask) -> Bounds:
        return Bounds(self._slots, next(_bounds_numbers), mask)

    def _narrowest_first(self) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
        for depth in reversed(range(len(self._levels))):
            yield (self._levels[depth], *self._own), self._levels[:depth]

    def _beside_the_rest(self) -> Iterator[Bounds]:
        nodes = self._nodes
        columns = [nodes.columns[name] for name in self._near if nodes.get(name)]
        wider = [((label,), ()) for label in (*self._own, *reversed(self._levels))]
        for own, around in (*self._narrowest_first(), *wider):
            codes = domain_codes(nodes, own, around)
            mask = np.isin(codes, codes[columns]) & (codes > 0)
            if times(self._supply.by_domain(mask.astype(np.intp)), self._need)[1:].any():
                yield self._bounds(mask)

    def _in_one_domain(self) -> Iterator[Bounds]:
        within = self._within
        for own, around in self._narrowest_first():
            key = own, (*self._around, *around)
            codes = domain_codes(self._nodes, *key)
            free = self._chooser.capacity_in(codes, len(self._slots), within)
            for code in self._chooser.best_first(codes, free, self._need, key):
                yield self._bounds(codes == code)

    def _in_fewest(self, label: str, wider: tuple[str, ...]) -> Iterator[Bounds]:
        codes, within = domain_codes(self._nodes, (label,), wider), self._within
        stand_ins = self._supply.columns
        own = set(codes[stand_ins[within[stand_ins]]].tolist())
        if len(own) <= 1 and 0 not in own:
            return
        options = self._covers(codes, within & (codes > 0))
        if 0 in own:  # as a last resort, each node with no label is a domain of its own
            alone = codes.max() + 1 + np.arange(len(codes))
            options = chain(options, self._covers(np.where(codes > 0, codes, alone), within))
        yield from takewhile(lambda bounds: not bounds.mask[within].all(), options)

    def _covers(self, codes: Codes, within: Mask) -> Iterator[Bounds]:
        """Yield sets of domains with enough capacity: the fewest first, then the closest."""
        found = []
        for closeness, region in self._regions(within):
            free = self._chooser.capacity_in(codes, len(self._slots), region, spanning=True)
            if (cover := _cover(free, self._need)) is not None:
                found.append(
                    (len(cover), closeness, free[0, cover].sum(), np.isin(codes, cover) & region)
                )
        found.sort(key=lambda each: each[:3])
        free = self._chooser.capacity_in(codes, len(self._slots), within, spanning=True)
        domains = _most_free_first(free, self._need)
        size = 1 if len(domains) <= _EXACT_DOMAINS or not found else found[0][0]
        while size <= len(domains):
            while found and found[0][0] <= size:
                yield self._bounds(found.pop(0)[3])
            few = len(domains) <= _EXACT_DOMAINS
            for some in combinations(domains, size) if few else [tuple(domains[:size])]:
                if (free[:, some].sum(axis=1) >= self._need).all():
                    yield self._bounds(np.isin(codes, some) & within)
            size += 1 + (0 if few else size // 4)

    def _regions(self, within: Mask) -> Iterator[tuple[int, Mask]]:
        """Yield regions with enough capacity, the narrowest first, each in one required domain."""
        for depth in range(len(self._levels), -1, -1):
            codes = domain_codes(self._nodes, (), (*self._around, *self._levels[:depth]))
            over = times(self._chooser.capacity_in(codes, len(self._slots), within), self._need)
            fitting = np.flatnonzero(over >= 1)
            for code in fitting[np.argsort(-over[fitting])][:_MOST_REGIONS].tolist():
                yield -depth, within & (codes == code)


def _most_free_first(free: Scores, need: Scores) -> list[int]:
    wanted = need > 0
    parts = np.minimum(free[wanted] / need[wanted, None], 1).sum(axis=0)
    order: list[int] = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts)].tolist()
    return order


def _cover(free: Scores, need: Scores) -> list[int] | None:
    """Return domains that together meet the need: the freest, and for the rest the tightest."""
    order = _most_free_first(free, need)
    sums = free[:, order].cumsum(axis=1)
    if not (enough := (sums >= need[:, None]).all(axis=0)).any():
        return None
    last = int(enough.argmax())
    left = need - sums[:, last - 1] if last else need
    over = times(free[:, order[last:]], left)
    return [*order[:last], order[last + int(np.where(over >= 1, over, np.inf).argmin())]]
