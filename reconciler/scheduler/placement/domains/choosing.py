"""Choosing a domain for each colocation.

The cheapest goes first, and then the tightest, so that large domains stay whole. The choices pass
the bounds of `Supply`, and are only candidates until they are planned.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from reconciler.scheduler.placement import node_rules
from reconciler.scheduler.placement.domains.supply import Bounds, Segments, Supply, times
from reconciler.scheduler.placement.levels import Codes, domain_codes, levels
from reconciler.scheduler.placement.plan import Ranker
from reconciler.state.cache import Cache
from reconciler.state.layout import Colocation, Tie
from reconciler.state.nodes import Amounts, Mask, Scores, common

_SPARE_STEPS = 2000  # beyond one for each colocation
_TIGHT_TRIES = 8  # after so many the bound has proved loose, and the freest domains are tried


class DomainChooser:
    def __init__(
        self,
        cache: Cache,
        supply: Supply,
        free: Amounts,
        colocations: Sequence[Colocation],
        ranker: Ranker | None,
    ) -> None:
        self.cache, self.nodes, self.supply = cache, cache.nodes, supply
        self.open = sorted(
            (b for b in colocations if b.domain is None), key=lambda b: -len(b.slots)
        )
        self._free, self._ranker = free, ranker
        self.needs = [supply.need(each.slots, each.absent) for each in self.open]
        self.slots = [set(each.slots) for each in self.open]
        containing: dict[int, list[int]] = {}
        # For each colocation, the earlier ones that it lies within.
        self.outer: list[list[int]] = []
        for number, slots in enumerate(self.slots):
            around = containing.get(self.open[number].slots[0], ())
            self.outer.append([each for each in around if slots <= self.slots[each]])
            for slot in slots:
                containing.setdefault(slot, []).append(number)
        self._segment = self._innermost_segments()
        self._growing = tuple(dict.fromkeys(each.label for each in self.open if each.may_grow))
        self._known: dict[Hashable, Scores | None] = {}
        self._wider: dict[Hashable, Scores] = {}  # the supply by domain, for some labels

    def capacity_in(
        self, codes: Codes, members: int, within: Mask | None, *, spanning: bool = False
    ) -> Scores:
        """Return the supply by domain for so many members. `spanning` if they may take several."""
        segment = self._segment if self._segment and members > self._segment.size else None
        if segment and spanning:
            inner, own = segment.codes[self.supply.columns], codes[self.supply.columns]
            nested = len(np.unique(inner * len(codes) + own)) == len(np.unique(inner))
            segment = segment if nested else None
        return self.supply.by_domain(codes, within, segment)

    def labels_around(self, slots: set[int]) -> tuple[str, ...]:
        """Return the labels of which all these slots will have one value."""
        around = zip(self.open, self.slots, strict=True)
        return tuple(dict.fromkeys(each.label for each, own in around if slots <= own))

    def best_first(
        self, codes: Codes, free: Scores, need: Scores, key: Hashable, *, from_code: int = 1
    ) -> Iterator[int]:
        """Yield the domains that have the capacity, best first. `key` stands for the codes."""
        over = times(free, need)
        fitting = (over[from_code:] >= 1).nonzero()[0] + from_code
        if fitting.size > 1:
            order = [*self._surroundings(codes, need, key), over, self._costs(codes, need, key)]
            if self._growing:  # what counts is the capacity that the later members will find
                order.insert(-1, -self._capacity_around(self._growing, (), codes, need))
            fitting = fitting[np.lexsort([each[fitting] for each in order if each is not None])]
        yield from fitting[:_TIGHT_TRIES].tolist()
        rest = fitting[_TIGHT_TRIES:]
        yield from rest[np.argsort(-over[rest], kind="stable")].tolist()

    def choices(self, fixed: Sequence[Bounds]) -> Iterator[list[Bounds]]:
        """Yield each choice of a domain for every open colocation, within the `fixed` bounds."""
        chosen: list[Bounds] = []
        stack: list[Iterator[Bounds]] = []
        state = _Choosing(self, fixed, chosen)
        for _ in range(_SPARE_STEPS + len(self.open)):
            if fresh := len(stack) == len(chosen):
                if len(chosen) == len(self.open):
                    yield list(chosen)
                    if not chosen:
                        return
                    chosen.pop()
                    continue
                stack.append(state.domains_for(len(chosen)))
            if (bounds := next(stack[-1], None)) is not None:
                chosen.append(bounds)
                continue
            stack.pop()
            # No other choice for an equal colocation would leave more capacity for this one.
            while fresh and stack and self._is_alike(len(stack) - 1, len(stack)):
                state.give_back(len(stack) - 1)
                stack.pop()
                chosen.pop()
            if not stack:
                return
            chosen.pop()

    def _is_alike(self, one: int, other: int) -> bool:
        return (
            self.open[one].label == self.open[other].label
            and self.outer[one] == self.outer[other]
            and np.array_equal(self.needs[one], self.needs[other])
        )

    def _innermost_segments(self) -> Segments | None:
        """Return the smallest segments, if they have all the slots of one kind and no others."""
        if not (segments := [each for each in self.open if each.tie is Tie.SEGMENT]):
            return None
        last, row_of = segments[-1], self.supply.row_of
        alike = (b for b in segments if (b.label, len(b.slots)) == (last.label, len(last.slots)))
        slots, row = sorted(slot for each in alike for slot in each.slots), row_of[last.slots[0]]
        if slots != [slot for slot, own in enumerate(row_of) if own == row]:
            return None
        return Segments(self.nodes.label(last.label).codes, len(last.slots), row)

    def _costs(self, codes: Codes, need: Scores, key: Hashable) -> Scores | None:
        row = int(need[: len(self.supply.examples)].argmax())
        if (key := ("costs", key, row, need[row])) not in self._known:
            example = self.supply.examples[row]
            cost = (
                self._ranker(example, self._free)[0]
                if self._ranker
                else node_rules.verdict(self.nodes, example.shape).cost
            )
            self._known[key] = self.supply.cheapest(codes, row, need[row], cost)
        return self._known[key]

    def _surroundings(self, codes: Codes, need: Scores, key: Hashable) -> Iterator[Scores | None]:
        """Yield, by level from the widest, how free the domains around each are, to break ties."""
        known = levels(self.cache)
        for depth, label in enumerate(known):
            if (name := ("around", key, label, need.tobytes())) not in self._known:
                self._known[name] = self._capacity_around((label,), known[:depth], codes, need)
            yield self._known[name]

    def _capacity_around(
        self, labels: tuple[str, ...], around: tuple[str, ...], codes: Codes, need: Scores
    ) -> Scores:
        columns, wider = self.supply.columns, domain_codes(self.nodes, labels, around)
        if (labels, around) not in self._wider:
            self._wider[labels, around] = self.supply.by_domain(wider)
        own = codes[columns]
        result = np.zeros(own.max() + 1)
        result[own] = times(self._wider[labels, around], need)[wider[columns]]
        return result


class _Choosing:
    """What the choices so far have taken of each domain."""

    def __init__(
        self, chooser: DomainChooser, fixed: Sequence[Bounds], chosen: list[Bounds]
    ) -> None:
        self._chooser, self._chosen = chooser, chosen
        self._fixed = [(set(bounds.slots), bounds) for bounds in fixed]
        self._capacities: dict[Hashable, Scores] = {}
        self._orders: dict[Hashable, Codes] = {}
        self._left: dict[Hashable, Scores] = {}
        self._taken: dict[int, tuple[Scores, int]] = {}
        self._masks: dict[Hashable, Mask] = {}
        self._exclusive: set[tuple[str, int]] = set()  # the labels and codes of such domains

    def domains_for(self, number: int) -> Iterator[Bounds]:
        chooser = self._chooser
        colocation, need = chooser.open[number], chooser.needs[number]
        codes, members = chooser.nodes.label(colocation.label).codes, len(colocation.slots)
        around = [bounds for slots, bounds in self._fixed if chooser.slots[number] <= slots]
        around += [self._chosen[each] for each in chooser.outer[number]]
        if (
            key := (colocation.label, members, *(each.key for each in around))
        ) not in self._capacities:
            within = common(each.mask for each in around) if around else None
            self._capacities[key] = chooser.capacity_in(codes, members, within)
        # Colocations that lie within another of the same label take nothing more of its domain.
        depth = sum(chooser.open[each].label == colocation.label for each in chooser.outer[number])
        if (left := self._left.get((colocation.label, depth))) is None:
            left = self._left[colocation.label, depth] = chooser.supply.by_domain(
                codes, self._around_all(colocation.label)
            )
        first = 0 if colocation.tie is Tie.MODEL else 1
        # Equal colocations go through the domains in one order, and fill each before the next.
        if (order := self._orders.get(alike := (key, need.tobytes()))) is None:
            whole = self._capacities[key]
            ordered = chooser.best_first(codes, whole, need, colocation.label, from_code=first)
            order = self._orders[alike] = np.fromiter(ordered, np.intp)
        for code in map(int, order[(left[:, order] >= need[:, None]).all(axis=0)]):
            if colocation.exclusive:
                if (colocation.label, code) in self._exclusive:
                    continue
                self._exclusive.add((colocation.label, code))
            if (colocation.label, code) not in self._masks:
                self._masks[colocation.label, code] = codes == code
            left[:, code] -= need
            self._taken[number] = left, code
            yield Bounds(
                colocation.slots, (colocation.label, code), self._masks[colocation.label, code]
            )
            self.give_back(number)

    def _around_all(self, label: str) -> Mask | None:
        """Return the nodes to which the fixed bounds keep every colocation of that label."""
        colocations = zip(self._chooser.open, self._chooser.slots, strict=True)
        theirs = {slot for each, slots in colocations if each.label == label for slot in slots}
        masks = [bounds.mask for slots, bounds in self._fixed if theirs <= slots]
        return common(masks) if masks else None

    def give_back(self, number: int) -> None:
        left, code = self._taken.pop(number)
        left[:, code] += self._chooser.needs[number]
        if (colocation := self._chooser.open[number]).exclusive:
            self._exclusive.remove((colocation.label, code))
