"""Nodes for an ask's slots that keep its layout.

Domains are chosen on sums of capacity, and the planner then places all slots within them, so every
other rule applies as it does for any gang. If it cannot, the next choice is tried.

The search is exact for equal members, and for mixed gangs of up to 8 on up to 8 domains. Beyond
that it has a budget, and can miss a very tight fit. A gang that spends the budget on what it only
prefers takes the best placement found so far.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from reconciler.model.pod import with_claims
from reconciler.scheduler.placement.domains.choosing import DomainChooser
from reconciler.scheduler.placement.domains.compacting import Compacting
from reconciler.scheduler.placement.domains.supply import (
    Bounds,
    Supply,
    allowed_by,
    bounds_of,
    times,
)
from reconciler.scheduler.placement.fit import kind_of, permitted
from reconciler.scheduler.placement.levels import domain_codes, levels
from reconciler.scheduler.placement.plan import Plan, Planner, Ranker, capacity, plan
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.layout import Colocation, Preference, Tie
from reconciler.state.nodes import Amounts, Mask, common
from reconciler.state.trial import Trial

# A gang's choices get so many plans: more if it is small, and its plans are cheap.
_LEAST_PLANS, _MOST_PLANS, _PLANNED_SLOTS = 12, 400, 4000


class Misfit(NamedTuple):
    """The colocation for which the domains are too small, and the best that one of them offers."""

    colocation: Colocation
    domain: str | None  # None if no node that it could use has the label
    capacity_for: int  # members, or whole segments
    wanted: int
    plan: Plan
    in_segments: bool = False


class _Found(NamedTuple):
    all_bounds: list[Bounds]
    plan: Plan | None  # None while the bound is trusted


def place(
    cache: Cache, free: Amounts, ask: Ask, ranker: Ranker | None = None, *, best: bool = False
) -> Plan:
    """Return a plan that keeps the ask's layout.

    One that is not whole may be empty. Only with `best` does it heed what is merely preferred.
    """
    layout = ask.layout if best or ask.layout is None else ask.layout.essentials
    if layout is None or not (layout.colocations or layout.hoped_for or layout.preferences):
        return plan(cache, free, ask.occupants, ranker)
    settled = not (layout.hoped_for or layout.preferences)
    if settled and len(ask.needs) == 1 and all(b.domain is not None for b in layout.colocations):
        all_bounds = filter(None, (bounds_of(cache.nodes, each) for each in layout.colocations))
        among = common(each.mask for each in all_bounds)
        return plan(cache, free * among, ask.occupants, ranker)
    if layout.colocations and fits_by_counting(cache, free, ask) is False:
        return Plan([None] * len(ask.needs))
    with Trial(cache.ledger) as trial:
        planner = Planner(cache, trial, free, ask.occupants)
        for hoped_for in dict.fromkeys((layout.hoped_for, ())):
            colocations = layout.colocations + hoped_for
            search = _Search(cache, planner, free, colocations, ranker, layout.preferences)
            if (found := search.run(layout.by_rank)) is not None:
                return found
    return Plan([None] * len(ask.needs))


def fits(cache: Cache, free: Amounts, ask: Ask) -> bool:
    """Return whether `place` would find a whole plan. For most gangs, counting settles that."""
    counted = fits_by_counting(cache, free, ask)
    return place(cache, free, ask).whole if counted is None else counted


def fits_by_counting(cache: Cache, free: Amounts, ask: Ask) -> bool | None:
    """Return whether the ask fits, or None if counting cannot settle that.

    It can if the slots are equal, independent of each other, and all in every colocation.
    """
    nodes, occupants, size = cache.nodes, ask.occupants, len(ask.needs)
    colocations, shape = ask.layout.colocations if ask.layout else (), occupants[0].shape
    if (
        shape.pod_rules
        or shape.devices
        or any(len(b.slots) < size or b.absent for b in colocations)
    ):
        return None
    if any(map(with_claims, occupants)) or len({kind_of(cache, each) for each in occupants}) > 1:
        return None
    all_bounds = filter(None, (bounds_of(nodes, each) for each in colocations))
    among = common([permitted(cache, occupants[0]), *(each.mask for each in all_bounds)])
    codes = domain_codes(nodes, (), tuple(each.label for each in colocations))
    by_domain = np.bincount(codes, capacity(nodes, free, shape.requests, among))
    return bool(by_domain.max(initial=0) >= size)


def domain_choices(
    cache: Cache, free: Amounts, ask: Ask, ranker: Ranker, most: int
) -> list[list[Mask | None]]:
    """Return the best few choices of domains that fit the ask, as the nodes for each slot."""
    assert ask.layout is not None
    found: list[list[Mask | None]] = []
    with Trial(cache.ledger) as trial:
        planner = Planner(cache, trial, free, ask.occupants)
        for each in _Search(cache, planner, free, ask.layout.colocations, ranker).solutions([]):
            keys, masks = allowed_by(len(ask.needs), each.all_bounds)
            found.append([masks.get(key) for key in keys])
            if len(found) == most:
                break
    return found


def misfit(cache: Cache, free: Amounts, ask: Ask) -> Misfit:
    """Return the colocation that keeps an ask from fitting, after `place` has refused it."""
    assert ask.layout is not None
    with Trial(cache.ledger) as trial:
        planner = Planner(cache, trial, free, ask.occupants)
        colocations = sorted(
            ask.layout.colocations, key=lambda b: (b.tie is Tie.MODEL, -len(b.slots))
        )
        by_rule: dict[Hashable, list[Colocation]] = {}
        for each in colocations:
            alike = (each.tie is Tie.SEGMENT or each.exclusive) and each.domain is None
            by_rule.setdefault((each.label, len(each.slots)) if alike else each, []).append(each)
        kept: list[Colocation] = []
        for added in by_rule.values():
            search = _Search(cache, planner, free, (*kept, *added), None)
            if len(kept) + len(added) == len(colocations) or not next(search.solutions([]), None):
                return search.misfit(added, _Search(cache, planner, free, kept, None))
            kept += added
    raise AssertionError("an ask with no colocation has no misfit")


class _Search:
    def __init__(
        self,
        cache: Cache,
        planner: Planner,
        free: Amounts,
        colocations: Sequence[Colocation],
        ranker: Ranker | None,
        preferences: Sequence[Preference] = (),
    ) -> None:
        self.cache, self.nodes, self.planner, self.ranker = cache, cache.nodes, planner, ranker
        self.colocations, self.preferences, self.size = (
            colocations,
            preferences,
            len(planner.occupants),
        )
        self.given = list(filter(None, map(partial(bounds_of, cache.nodes), colocations)))
        labels = [each.label for each in colocations] + [p.label for p in preferences if p.label]
        self.supply = Supply(cache, planner, free, self.given, labels)
        self.chooser = DomainChooser(cache, self.supply, free, colocations, ranker)
        self.trusting = self.supply.is_exact
        self.plans_left = min(max(_PLANNED_SLOTS // self.size, _LEAST_PLANS), _MOST_PLANS)

    def run(self, by_rank: Sequence[int]) -> Plan | None:
        if not self.supply.is_enough:
            return None
        while (found := self._narrowed()) is not None:
            if (chosen := found.plan or self._plan(found.all_bounds)).whole:
                return self._in_rank_order(chosen, found.all_bounds, by_rank)
            self.trusting = False  # two labels' domains overlap in part, which sums cannot show
        return None

    def solutions(self, fixed: Sequence[Bounds]) -> Iterator[_Found]:
        tried = set()
        for chosen in self.chooser.choices(fixed):
            all_bounds = [*self.given, *fixed, *chosen]
            if self.trusting:
                yield _Found(all_bounds, None)
                continue
            slots = zip(self.planner.kinds, allowed_by(self.size, all_bounds)[0], strict=True)
            if (likeness := tuple(sorted(map(hash, slots)))) in tried:
                continue
            tried.add(likeness)
            self.plans_left -= 1
            if (attempt := self._plan(all_bounds)).whole:
                yield _Found(all_bounds, attempt)
            if self.plans_left <= 0:
                return

    def misfit(self, colocations: Sequence[Colocation], without: "_Search") -> Misfit:
        """Return how close these colocations come to fitting.

        `without` lacks them, and succeeds.
        """
        colocation, coded = colocations[0], self.nodes.label(colocations[0].label)
        need = self.supply.need(colocation.slots, colocation.absent)
        choices = list(islice(without.chooser.choices([]), _LEAST_PLANS))
        all_bounds, over = list[Bounds](), np.zeros(len(coded.values))
        for chosen in choices or [[]]:
            around = [f.mask for f in chosen if set(colocation.slots) <= set(f.slots)]
            within = common([self.supply.usable, *around])
            if (
                each := times(self.supply.by_domain(coded.codes, within), need)
            ).max() >= over.max():
                all_bounds, over = chosen, each
        names = {code: value for value, code in coded.values.items()}
        code, wanted = int(over.argmax()), len(colocation.slots) + colocation.absent
        if len(colocations) > 1:
            fitting = over.clip(max=1) if colocation.exclusive else over
            whole = min(int(fitting.astype(int).sum()), len(colocations) - 1)
            left_out = [slot for each in colocations[whole:] for slot in each.slots]
            all_bounds.append(Bounds((*left_out,), "nowhere", np.zeros_like(within)))
            return Misfit(
                colocation, names[code], whole, len(colocations), self._plan(all_bounds), True
            )
        all_bounds = [
            *self.given,
            *all_bounds,
            Bounds(colocation.slots, "best", coded.codes == code),
        ]
        best = self._plan(all_bounds)
        placed = sum(best.columns[slot] is not None for slot in colocation.slots)
        if best.whole:  # its slots fit, but not those that will follow them
            placed, best.columns[colocation.slots[-1]] = int(over[code] * wanted), None
        domain = names[code] if colocation.domain is None else colocation.domain
        return Misfit(colocation, domain, min(placed, wanted - 1), wanted, best)

    def _narrowed(self) -> _Found | None:
        fixed: list[Bounds] = []
        best: _Found | None = None
        for preference in self.preferences:
            for options in Compacting(self.chooser, preference, fixed).stages():
                for option in options:
                    if best and self.planner.work_left <= 0:
                        return best
                    # An option's sums leave out what the other slots take.
                    self.trusting &= len(option.slots) == self.size
                    if found := next(self.solutions([*fixed, option]), None):
                        best = found
                        fixed.append(option)
                        break
                    # Before more options are tried: whether it fits at all.
                    if (best := best or next(self.solutions([]), None)) is None:
                        return None
                    if self.plans_left <= 0:
                        return best
        return best or next(self.solutions([]), None)

    def _plan(self, all_bounds: Sequence[Bounds]) -> Plan:
        keys, masks = allowed_by(self.size, all_bounds)
        return self.planner.solve(self.ranker, [masks.get(key) for key in keys])

    def _in_rank_order(
        self, chosen: Plan, all_bounds: Sequence[Bounds], ranked: Sequence[int]
    ) -> Plan:
        """Return the plan with equal slots swapped, so that consecutive ranks sit together."""
        if len(ranked) < 2:
            return chosen
        segments = [each for each in self.colocations if each.tie is Tie.SEGMENT]
        of_note = {each.label for each in segments}
        of_segments = {each.slots for each in segments if each.domain is None}
        labels = dict.fromkeys((*levels(self.cache), *(each.label for each in self.colocations)))
        columns = np.array(chosen.columns)
        named = [self.nodes.label(label).codes for label in labels]
        # As the levels may not be known, the labels with fewer domains count as the wider.
        spans = [len(set(codes[columns].tolist())) for codes in named]
        named = [named[n] for n in sorted(range(len(named)), key=spans.__getitem__) if spans[n] > 1]
        for kept in ([f for f in all_bounds if f.slots not in of_segments], all_bounds):
            keys = zip(self.planner.kinds, allowed_by(self.size, kept)[0], strict=True)
            swapped = _sorted_within(list(keys), ranked, columns, named)
            values = {label: self.nodes.label(label).codes[swapped].tolist() for label in of_note}
            if all(len({values[each.label][n] for n in each.slots}) == 1 for each in segments):
                break
        return Plan(swapped.tolist())


def _sorted_within(
    classes: list[Hashable], ranked: Sequence[int], columns: np.ndarray, named: list[np.ndarray]
) -> np.ndarray:
    """Return the columns sorted within each class, starting where the class before ended."""
    slots_of: dict[Hashable, list[int]] = {}
    for slot in ranked:
        slots_of.setdefault(classes[slot], []).append(slot)
    result, last = columns.copy(), None
    for slots in slots_of.values():
        own = columns[slots]
        keys = [(c[own] != c[last]) * c[own] if last is not None else c[own] for c in named]
        result[slots] = own[np.lexsort([(own != last) * (own + 1), *reversed(keys)])]
        last = result[slots[-1]]
    return result
