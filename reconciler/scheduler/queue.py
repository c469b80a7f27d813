"""Queueing hints: which unschedulable classes may fit now.

The classes are columns of arrays, so that a few operations test them all. A class passes every test
here whenever a try would grant it capacity, so the others need not be tried.
"""

import heapq
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple, cast
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from reconciler.model.resources import Resources, split_model
from reconciler.model.shape import Shape
from reconciler.model.wait_reasons import NO_DOMAIN_FITS
from reconciler.scheduler.flavors import all_models, nodes_of, quota_left
from reconciler.scheduler.order import age, goes_by_priority_and_usage, was_promised_after
from reconciler.scheduler.placement import node_rules
from reconciler.scheduler.placement.plan import capacity
from reconciler.scheduler.reservations import (
    capacity_kept,
    gathered_part,
    kept_from,
    quota_kept,
)
from reconciler.scheduler.windows import Closings, maintenance_closings
from reconciler.state.backlog import EquivalenceClass, Tier
from reconciler.state.cache import Cache
from reconciler.state.layout import Tie
from reconciler.state.leader import LeaderState
from reconciler.state.nodes import Amounts, Mask
from reconciler.state.queues import Account, Queue, QuotaUsage
from reconciler.state.reservations import ReadyNodes, Reservation

Index = NDArray[np.intp]

_MOST_CELLS = 500_000  # in one comparison of classes with nodes; past that a coarser test is used
_PLENTY = 2**62


class _Fact(IntEnum):
    MEMBERS = 0  # of the size that found no node; 0 for a class that is unschedulable on quota
    LIMIT = 1  # seconds after which it is gone, for backfill
    EXPECTED = 2
    RANK = 3  # this and the next four are its place in its leaf
    TURN = 4
    CREATED = 5
    SEQUENCE = 6
    LENGTH = 7
    AGE = 8  # by which it reserves
    STAY = 9  # its limit, or far below zero if a window may let it pass whatever that is


class _Code(IntEnum):
    BOUNDS = 0  # equal for classes that the same reservations and limits are ahead of
    RULES = 1
    SIZE = 2
    LEAF = 3
    MODELS = 4  # its account, if that has limits by model
    DOMAIN = 5  # what it needs of one domain, if only that stops it
    USER = 6  # the slot of its decayed usage, if its leaf orders users


class _DomainWanted(NamedTuple):
    label: str
    shape: Shape
    members: int


class UnschedulableClasses:
    """The classes that were refused, with what each needs before it is worth another try."""

    def __init__(self, state: LeaderState) -> None:
        self._state, self._nodes = state, state.cache.nodes
        self._clear()

    def _clear(self) -> None:
        self.classes: list[EquivalenceClass] = []
        self._places: dict[EquivalenceClass, int] = {}
        self._hardest: dict[EquivalenceClass, Shape | None] = {}
        self._ahead: dict[EquivalenceClass, None] = {}  # of the queues
        self._values: list[dict[Hashable, int]] = [{} for _ in range(_Code.USER)]
        self._bounds_on: dict[QuotaUsage, set[int]] = {}
        self._hopeful: Mask = np.zeros(16, np.bool_)
        self._facts, self._codes = np.zeros((len(_Fact), 16)), np.zeros((len(_Code), 16), np.intp)
        # The least that any member asks for, and what the hardest one does; or else the whole ask.
        self._least, self._need = np.zeros((2, len(self._nodes.rows), 16), np.int64)

    def add(self, eq_class: EquivalenceClass, hardest: Shape | None) -> None:
        """Add a class. `hardest` is the member that found no node, or None if quota stopped it."""
        bloated = sum(map(len, self._values)) > 8 * len(self.classes) + 1024
        if bloated or len(self._need) != len(self._nodes.rows):
            self._rebuild()
        ask, rows, place = eq_class.head, self._nodes.rows, len(self.classes)
        if place == len(self._hopeful):
            self._hopeful, self._facts, self._codes, self._least, self._need = (
                np.concatenate((each, each[..., : place // 4]), axis=-1) for each in self._arrays
            )
        self.classes.append(eq_class)
        self._places[eq_class], self._hardest[eq_class] = place, hardest
        if eq_class.tier is not Tier.QUEUED:
            self._ahead[eq_class] = None
        requests = hardest.requests if hardest else ask.requests
        self._need[:, place] = self._least[:, place] = _vector(requests, rows)
        if hardest and len(ask.shapes) > 1:
            self._least[:, place] = np.min([_vector(each.requests, rows) for each in ask.shapes], 0)
        members: float = sum(need.occupant.shape is hardest for need in ask.needs)
        if ask.minds_one_slot and not ask.some_slot_fits:
            members = min(members, 1)
        elif hardest and not requests.keys() <= rows.keys():
            members = math.inf
        limit, expected, grace = ask.duration.limit, ask.duration.trusted, ask.duration.grace
        seconds = limit or math.inf, expected or limit or math.inf
        in_leaf = -ask.priority, *ask.order, ask.duration.length or math.inf
        stay = seconds[0] if grace is None and ask.tier is not Tier.DAEMON else -_PLENTY
        self._facts[:, place] = members, *seconds, *in_leaf, age(ask)[0], stay
        passes = ask.parent is not None or grace is not None
        is_queued = eq_class.tier is Tier.QUEUED
        # A code outlives its class, and must not keep the class's pods.
        position = (eq_class.queue, ask.priority, passes) if is_queued else ref(eq_class)
        values = (
            (position, eq_class.quotas and ask.app.account, eq_class.quotas),
            tuple(shape.node_rules for shape in ask.shapes),
            tuple(requests.items()) if members > 1 else None,
            eq_class.queue,
            ask.app.account if _minds_models(self._state.cache, eq_class) else None,
            _domain_wanted(eq_class, hardest),
        )
        codes = [
            known.setdefault(each, len(known))
            for known, each in zip(self._values, values, strict=True)
        ]
        codes.append(
            eq_class.user.decayed_usage.slot if eq_class.user and eq_class.user.decayed_usage else 0
        )
        self._codes[:, place], self._hopeful[place] = codes, False
        for quota in eq_class.quotas:
            self._bounds_on.setdefault(quota, set()).add(codes[_Code.BOUNDS])

    def remove(self, eq_class: EquivalenceClass) -> None:
        if (place := self._places.pop(eq_class, None)) is None:
            return
        del self._hardest[eq_class]
        self._ahead.pop(eq_class, None)
        moved = self.classes.pop()
        if place < (last := len(self.classes)):
            self.classes[place], self._places[moved] = moved, place
            for each in self._arrays:
                each[..., place] = each[..., last]
        elif not last:  # as at each new config, whose queues and accounts replace those named here
            self._clear()

    def raise_hopes(self, *, nodes: bool, quotas: Iterable[QuotaUsage]) -> None:
        """Note that capacity has come free on some nodes, or in these quotas."""
        hopeful, used = self._hopeful[: len(self.classes)], slice(len(self.classes))
        if nodes:
            hopeful |= self._facts[_Fact.MEMBERS, used] > 0
        if codes := [code for quota in quotas for code in self._bounds_on.get(quota, ())]:
            helped = np.zeros(len(self._values[_Code.BOUNDS]), np.bool_)
            helped[codes] = True
            hopeful |= helped[self._codes[_Code.BOUNDS, used]]

    def may_fit(self, freed: Index, now: float) -> Index:
        """Return the hopeful classes that may fit now. The others wait for more capacity."""
        if len(self._need) != len(self._nodes.rows):
            self._rebuild()
        places = np.flatnonzero(self._hopeful[: len(self.classes)])
        self._hopeful[places] = False
        if not places.size:
            return places
        on_quota = self._facts[_Fact.MEMBERS, places] == 0
        on_nodes = self._with_capacity(places[~on_quota], self._nodes.free, freed)
        if on_nodes.size:
            on_nodes = self._with_a_domain(self._allowed_on(on_nodes, freed))
        places = self._with_a_model(np.concatenate((places[on_quota], on_nodes)), freed)
        passing = [places[:0]]
        for among, quotas, ahead in self._by_reservations(places, now):
            if quotas:
                passing.append(self._with_quota(among, quotas, ahead))
            elif ahead:
                free = self._nodes.free - capacity_kept(self._nodes, ahead)
                passing.append(self._with_capacity(among, free, freed))
            else:
                passing.append(among)
        places = np.concatenate(passing)
        self._hopeful[places] = True
        return places

    def foremost(self, places: Index, count: int) -> list[EquivalenceClass]:
        """Return at least the first `count` classes of each leaf, in each order of trying them."""
        chosen: list[int] = []
        # A tentative holder that may fit is offered too, or work would pass it as if it could not.
        holders = (each.ask.eq_class for each in self._state.reservations if not each.firm)
        waiting = (*self._ahead, *(each for each in holders if each and each in self._places))
        ahead = [eq_class for eq_class in waiting if self._hopeful[self._places[eq_class]]]
        if ahead:  # they must not count among the first
            others = self._hopeful.copy()
            others[[self._places[eq_class] for eq_class in ahead]] = False
            places = places[others[places]]
        leaves = self._first_leaves(_split(places, self._codes[_Code.LEAF, places]), count)
        rank, turn, *created, length = self._facts[_Fact.RANK : _Fact.AGE]
        for among in (part for leaf in leaves for part in self._by_first_users(leaf, count)):
            leaf: Queue = self.classes[among[0]].queue
            if len(among) <= 2 * count or leaf.spec.properties.fair:
                chosen += among.tolist()
                continue
            by_priority = leaf.spec.properties.sort_by_priority
            in_leaf = (rank, turn) if by_priority else (turn, rank)
            chosen += _smallest(among, (*in_leaf, *created), count)
            if (timed := among[length[among] < math.inf]).size:
                for_backfill = (rank, length) if by_priority else (length,)
                chosen += _smallest(timed, (*for_backfill, turn, *created), count)
        return ahead + [self.classes[place] for place in chosen]

    def _first_leaves(self, leaves: list[Index], count: int) -> list[Index]:
        """Return the leaves that fewer than `count` siblings are ahead of, by past usage."""
        cache, kept = self._state.cache, []
        if len(leaves) <= count or not cache.apps.shares:
            return leaves
        ranks, shares = self._facts[_Fact.RANK].tolist(), cache.apps.shares
        rivals: dict[str, list[tuple[tuple[float, float], Index]]] = {}
        for among in leaves:
            places = among.tolist()
            leaf = self.classes[places[0]].queue
            if (decayed_usage := leaf.quota.decayed_usage) and goes_by_priority_and_usage(leaf):
                turn = min(ranks[place] for place in places), shares.level(decayed_usage, cache.now)
                rivals.setdefault(decayed_usage.among, []).append((turn, among))
            else:
                kept.append(among)
        for siblings in rivals.values():
            last = heapq.nsmallest(count, (turn for turn, _ in siblings))[-1]
            kept += [among for turn, among in siblings if turn <= last]
        return kept

    def _by_first_users(self, places: Index, count: int) -> list[Index]:
        """Return the classes of each of the leaf's first `count` users, if it orders users."""
        cache, properties = self._state.cache, self.classes[places[0]].queue.spec.properties
        if not properties.half_life or properties.fair or len(places) <= 2 * count:
            return [places]
        users = self._codes[_Code.USER, places]
        scores = cache.apps.shares.scores(users, properties.half_life, cache.now)
        rank, *rest = self._facts[_Fact.RANK : _Fact.LENGTH, places]
        keys = (rank, scores, *rest) if properties.sort_by_priority else (scores, rank, *rest)
        if count == 1:
            first = users[_smallest(np.arange(len(places)), keys, 1)]
        else:
            in_order = users[np.lexsort(keys[::-1])]
            first = in_order[np.sort(np.unique(in_order, return_index=True)[1])[:count]]
        chosen = users == first[0] if count == 1 else np.isin(users, first)
        return _split(places[chosen], users[chosen])

    def _with_capacity(self, places: Index, free: Amounts, freed: Index) -> Index:
        """Keep the classes with a member that fits a freed node, and slots for the hardest size."""
        if not (places.size and freed.size):
            return places[:0]
        there, closings = np.maximum(free.take(freed, axis=1), 0), maintenance_closings(self._state)
        if is_coarse := places.size * freed.size > _MOST_CELLS:
            there = there.max(axis=1, keepdims=True)
        fits = np.ones((there.shape[1], places.size), np.bool_)  # long rows are the faster
        for least, unused in zip(self._least.take(places, axis=1), there, strict=True):
            fits &= least <= unused[:, None]
        if closings is not None:
            on_freed = closings[:, freed]
            fits &= self._in_time(places, on_freed.max(1, keepdims=True) if is_coarse else on_freed)
        return self._with_slots(places[np.logical_or.reduce(fits)], free, closings)

    def _with_slots(self, places: Index, free: Amounts, closings: Closings | None) -> Index:
        members = self._facts[_Fact.MEMBERS, places]
        if not np.count_nonzero(several := members > 1):
            return places
        examples, kinds = _examples(places[several], self._codes[_Code.SIZE, places[several]])
        need, free = self._need.take(examples, axis=1), np.maximum(free, 0)
        (columns,) = (free >= need.min(axis=1, keepdims=True)).all(axis=0).nonzero()
        if not columns.size:
            return places.compress(~several)
        if examples.size * columns.size > _MOST_CELLS:
            return places
        each = free.take(columns, axis=1)[:, None, :] // np.maximum(need, 1)[:, :, None]
        by_node = np.where(need[:, :, None] > 0, each, _PLENTY).min(axis=0)
        if closings is None or kinds.size * columns.size > _MOST_CELLS:
            slots = by_node.sum(axis=1, dtype=float)[kinds]
        else:
            in_time = self._in_time(places[several], closings[:, columns])
            slots = by_node[kinds].sum(axis=1, dtype=float, where=in_time.T)
        several[several] = slots < members[several]
        return places.compress(~several)

    def _in_time(self, places: Index, closings: Closings) -> Mask:
        """Return, by node and class, whether work that starts now avoids the node's maintenance."""
        stay, (limited, unlimited) = self._facts[_Fact.STAY, places], closings[:, :, None]
        last_start = np.where(stay < math.inf, limited - stay.clip(max=_PLENTY), unlimited)
        in_time: Mask = self._state.cache.now <= last_start
        return in_time

    def _allowed_on(self, places: Index, freed: Index) -> Index:
        examples, kinds = _examples(places, self._codes[_Code.RULES, places])
        shapes = (self.classes[place].head.shapes for place in examples.tolist())
        allowed = [
            any(node_rules.allowed(self._nodes, s)[freed].any() for s in each) for each in shapes
        ]
        return places[np.array(allowed, np.bool_)[kinds]]

    def _with_a_domain(self, places: Index) -> Index:
        wants, codes = list(self._values[_Code.DOMAIN]), self._codes[_Code.DOMAIN, places]
        nodes, fitting, most = self._nodes, np.ones(len(wants), np.bool_), {}
        for code in np.unique(codes).tolist() if wants != [None] else ():
            if isinstance(want := wants[code], _DomainWanted):
                if (kind := (want.label, want.shape)) not in most:
                    allowed = node_rules.allowed(nodes, want.shape)
                    counts = capacity(nodes, nodes.free, want.shape.requests, allowed)
                    most[kind] = np.bincount(nodes.label(want.label).codes, counts)[1:].max(
                        initial=0
                    )
                fitting[code] = most[kind] >= want.members
        return places.compress(fitting[codes])

    def _with_a_model(self, places: Index, freed: Index) -> Index:
        """Keep the classes with a model that has quota and, if they wait for nodes, freed space."""
        cache, accounts = self._state.cache, list(self._values[_Code.MODELS])
        if not cache.ledger.named_by_model or not places.size:
            return places
        codes, rows = self._codes[_Code.MODELS, places], self._nodes.rows
        passing = np.array([each is None for each in accounts])[codes]
        on_quota = self._facts[_Fact.MEMBERS, places] == 0
        for model in all_models(cache) if not passing.all() else ():
            left, among = np.full((len(rows), len(accounts)), _PLENTY), nodes_of(cache, model)
            for code in np.unique(codes[~passing]).tolist():
                for name, amount in quota_left(cast(Account, accounts[code]), model).items():
                    if name in rows:
                        left[rows[name], code] = max(amount, 0)
            within = ~passing & (self._least[:, places] <= left[:, codes]).all(axis=0)
            there = freed[among[freed]]
            on_nodes = self._with_capacity(places[within & ~on_quota], self._nodes.free, there)
            allowed = self._allowed_on(places[within & on_quota], np.flatnonzero(among))
            passing |= np.isin(places, np.concatenate((allowed, self._allowed_on(on_nodes, there))))
        return places.compress(passing)

    def _with_quota(
        self, places: Index, quotas: tuple[QuotaUsage, ...], ahead: Sequence[Reservation]
    ) -> Index:
        kept, rows = quota_kept(ahead), self._nodes.rows
        for quota in quotas:
            for name in quota.limit.resources.keys() & rows.keys():
                taken = quota.used.get(name, 0) + kept.get(quota, {}).get(name, 0)
                places = places[
                    self._need[rows[name], places] <= max(quota.limit.resources[name] - taken, 0)
                ]
        return places

    def _by_reservations(
        self, places: Index, now: float
    ) -> Iterator[tuple[Index, tuple[QuotaUsage, ...], Sequence[Reservation]]]:
        """Yield groups of classes, with their quotas and the firm reservations that stop them."""
        groups: dict[tuple[tuple[QuotaUsage, ...], tuple[Reservation, ...]], list[Index]] = {}
        any_firm = any(each.firm for each in self._state.reservations)
        for among in _split(places, self._codes[_Code.BOUNDS, places]):
            eq_class = self._first_to_reserve(among) if any_firm else self.classes[among[0]]
            ask = eq_class.head
            is_bound = any_firm and ask.parent is None and ask.duration.grace is None
            ahead = kept_from(self._state, ask, only_firm=True) if is_bound else []
            if ask.promise:
                ahead = [each for each in ahead if not was_promised_after(each.ask, ask)]
            firm = sorted(ahead, key=lambda each: each.start or 0)
            groups.setdefault((eq_class.quotas, tuple(firm)), []).append(among)
        for (quotas, holders), parts in groups.items():
            among = np.concatenate(parts)
            if not holders:
                yield among, quotas, ()
                continue
            strict, lenient = ([r for r in holders if r.strict is each] for each in (True, False))
            counts = self._overrun(among, strict, _Fact.LIMIT, now) * (len(lenient) + 1)
            counts += self._overrun(among, lenient, _Fact.EXPECTED, now)
            for count in np.bincount(counts).nonzero()[0].tolist():
                of_strict, of_lenient = divmod(count, len(lenient) + 1)
                alike, ahead = among[counts == count], strict[:of_strict] + lenient[:of_lenient]
                for each in lenient[of_lenient:]:
                    if each.gathered and (small := self._are_fragments(alike, each.gathered)).any():
                        yield alike[small], quotas, [*ahead, gathered_part(each)]
                        alike = alike[~small]
                yield alike, quotas, ahead

    def _are_fragments(self, places: Index, gathered: ReadyNodes) -> Mask:
        least = self._least[self._nodes.rows[gathered.resource], places]
        small: Mask = (least <= gathered.fragment) & (self._facts[_Fact.LIMIT, places] == math.inf)
        return small

    def _overrun(
        self, places: Index, by_start: list[Reservation], fact: _Fact, now: float
    ) -> Index:
        """Return for each class past how many of these starts it would run."""
        if not (by_start and by_start[-1].start):
            return np.full(len(places), len(by_start))
        ends: NDArray[np.float64] = now + self._facts[fact, places]
        return np.array([each.start or 0 for each in by_start]).searchsorted(ends)

    def _first_to_reserve(self, places: Index) -> EquivalenceClass:
        """Return the class among these that the fewest reservations are ahead of."""
        if len(places) == 1:
            return self.classes[places.item()]
        if self.classes[places[0]].user:
            turns = self._state.cache.apps.shares.reviewed[self._codes[_Code.USER, places]]
            places = places[turns == turns.min()]
        return self.classes[
            _smallest(places, (self._facts[_Fact.AGE], self._facts[_Fact.SEQUENCE]), 1)[0]
        ]

    def _rebuild(self) -> None:
        """Make the arrays afresh, for a new resource or to drop the codes of what is gone."""
        hardest, hopeful = (
            [(eq_class, self._hardest[eq_class]) for eq_class in self.classes],
            self._hopeful,
        )
        self._clear()
        for eq_class, shape in hardest:
            self.add(eq_class, shape)
        self._hopeful[: len(hardest)] = hopeful[: len(hardest)]

    @property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self._hopeful, self._facts, self._codes, self._least, self._need


def _minds_models(cache: Cache, eq_class: EquivalenceClass) -> bool:
    """Return whether limits by model can rule the class out.

    They cannot if it has several groups, which may take several models.
    """
    ask = eq_class.head
    return (
        not cache.ledger.named_by_model.isdisjoint(ask.requests)
        and any(split_model(n)[1] for each in ask.app.account.quotas for n in each.limit.resources)
        and not (eq_class.quotas and len({need.group for need in ask.needs}) > 1)
    )


def _domain_wanted(eq_class: EquivalenceClass, hardest: Shape | None) -> _DomainWanted | None:
    ask = eq_class.head
    if not (
        hardest
        and ask.layout
        and ask.layout.colocations
        and eq_class.wait
        and eq_class.wait.reason == NO_DOMAIN_FITS
    ):
        return None
    if eq_class.tier is Tier.BEGUN or (ask.minds_one_slot and not ask.some_slot_fits):
        return None
    colocation = max(
        ask.layout.colocations, key=lambda each: (each.tie is not Tie.MODEL, len(each.slots))
    )
    members = sum(ask.needs[slot].occupant.shape is hardest for slot in colocation.slots)
    return (
        _DomainWanted(colocation.label, hardest, members)
        if colocation.tie is not Tie.MODEL
        else None
    )


def _vector(requests: Resources, rows: Iterable[str]) -> list[int]:
    return [min(requests.get(name, 0), _PLENTY) for name in rows]


def _examples(places: Index, codes: Index) -> tuple[Index, Index]:
    """Return one place for each code, and for each place which of those has its code."""
    if len(places) == 1:
        return places, np.zeros(1, np.intp)
    by_code = np.full(codes.max(initial=-1) + 1, -1)
    by_code[codes] = places
    (present,) = (by_code >= 0).nonzero()
    return by_code[present], present.searchsorted(codes)


def _split(places: Index, codes: Index) -> list[Index]:
    if not places.size or not np.count_nonzero(codes != codes[0]):
        return [places] if places.size else []
    order = codes.argsort(kind="stable")
    places, codes = places[order], codes[order]
    (last,) = (codes[1:] != codes[:-1]).nonzero()
    return [places[a:b] for a, b in pairwise([0, *(last + 1).tolist(), len(places)])]


def _smallest(places: Index, keys: Iterable[NDArray[np.float64]], count: int) -> list[int]:
    """Return the `count` least, by the first key, then the second and so on, without sorting."""
    chosen: list[int] = []
    for key in keys:
        if (left := count - len(chosen)) >= places.size:
            break
        values = key[places]
        if left == 1:
            bar = values[values.argmin()]  # a third of the time of `min` on short arrays
        else:
            bar = np.partition(values, left - 1)[left - 1]
            chosen += places[values < bar].tolist()
        places = places[values == bar]
    return chosen + list(places[: count - len(chosen)].tolist())
