"""Choosing the zone, rack and model in which a request's nodes are to be bought.

No autoscaler says what it could buy. So the choices are the labels of the nodes that there are or
have been, and those that the work or its limits name. When none is left, one pod goes ahead.

A running gang asks in its own domain. A pod that goes ahead costs a second boot. A model is named
only if several are known, the queue limits models, or the gang runs. A pod that is in no gang is
never pinned, not even to a model for which its queue has quota.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from reconciler.model.resources import Resources, split_model, total
from reconciler.model.scale_up import ANY_OTHER, Pins, Tries
from reconciler.model.selectors import Requirement, equalities
from reconciler.model.storage import NodeAffinity
from reconciler.scheduler.placement import node_rules
from reconciler.scheduler.placement.plan import capacity
from reconciler.scheduler.quota import shortages
from reconciler.scheduler.reservations import usable_nodes
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.layout import Colocation, Tie
from reconciler.state.nodes import Amounts, Mask, NodeTable
from reconciler.state.queues import QuotaUsage


class Cell(NamedTuple):
    """Slots that are in the same colocations, and so get the same pins."""

    slots: tuple[int, ...]
    colocations: tuple[Colocation, ...]


def cells_of(cache: Cache, ask: Ask) -> list[Cell]:
    """Return the ask's cells, the largest first, since that one chooses the shared domains."""
    colocations = list(ask.layout.colocations if ask.layout else ())
    if _limited_models(ask):  # the layout ties nothing to a model while no node has one
        tied = {slot for each in colocations if each.tie is Tie.MODEL for slot in each.slots}
        loose: dict[str | None, list[int]] = {}
        for slot, need in enumerate(ask.needs):
            if slot not in tied and cache.nodes.accelerated(need.occupant.shape.requests):
                loose.setdefault(need.group, []).append(slot)
        colocations += (
            Colocation(Tie.MODEL, cache.tuning.model_label, (*s,)) for s in loose.values()
        )
    within: list[tuple[int, ...]] = [()] * len(ask.needs)
    for number, colocation in enumerate(colocations):
        for slot in colocation.slots:
            within[slot] += (number,)
    alike: dict[tuple[int, ...], list[int]] = {}
    for slot, numbers in enumerate(within):
        alike.setdefault(numbers, []).append(slot)
    cells = (
        Cell((*slots,), (*(colocations[n] for n in numbers),)) for numbers, slots in alike.items()
    )
    return sorted(cells, key=lambda each: -len(each.slots))


def nodes_in(nodes: NodeTable, pins: Pins) -> Mask:
    """Return the nodes that have these labels. Do not change it."""
    return nodes.matching(equalities(pins))


def places_of(nodes: NodeTable, labels: tuple[str, ...]) -> list[Pins]:
    """Return each combination of these labels that some node has."""

    def find() -> list[Pins]:
        found = {tuple((k, node.labels[k]) for k in labels if node.labels.get(k)) for node in nodes}
        return [dict(each) for each in sorted(found) if each]

    return nodes.memo(("places", labels), find)


def newest(nodes: NodeTable, among: Mask) -> float:
    """Return when the last of these nodes was created, or 0."""
    created = nodes.memo("created", lambda: np.array([n.created if n else 0 for n in nodes.nodes]))
    return float(created.max(where=among, initial=0))


class PinChooser:
    """Pins the cells of one request, one after the other."""

    def __init__(
        self,
        cache: Cache,
        ask: Ask,
        volume_affinities: Sequence[NodeAffinity | None],
        tries: Tries,
        remembered: Sequence[Pins],
        set_aside: Mapping[QuotaUsage, Resources],
    ) -> None:
        self._cache, self._ask, self._tries = cache, ask, tries
        self._remembered, self._set_aside = remembered, set_aside
        self._volume_affinities = volume_affinities  # of each slot's volumes
        self._label = cache.tuning.model_label
        self._chosen: dict[Colocation, str] = {}
        self._taken: set[tuple[str, str]] = set()
        self._known_rules: dict[tuple[int, ...], set[NodeAffinity]] = {}
        self._within_quota: dict[tuple[tuple[int, ...], str], bool] = {}
        self.weighed = 0  # how many choices, which is what takes the time
        self.by_model: Resources = {}  # what the pinned cells count against limits by model

    def choose(self, cell: Cell, free: Amounts, earlier: Pins | None) -> Pins | None:
        """Return the cell's pins, or None if all have failed. A choice that has been made stays."""
        given = {b.label: b.domain for b in cell.colocations if b.domain and b.tie is not Tie.MODEL}
        given |= {b.label: self._chosen[b] for b in cell.colocations if b in self._chosen}
        labels = {each.label for each in cell.colocations}
        is_whole = earlier is not None and earlier.keys() == labels and all(earlier.values())
        if earlier is not None and is_whole and self._may_be(cell, earlier, given):
            pins: Pins | None = earlier
        else:
            pins = self._choose_anew(cell, given, free, earlier or {})
        if pins is not None:
            self._chosen |= {b: pins[b.label] for b in cell.colocations if b.label in pins}
            self._taken.update(pins.items())
            self.by_model = total((self.by_model, self._on_model(cell, pins.get(self._label))))
        return pins

    def shunned(self, cell: Cell, pins: Pins) -> dict[str, list[str]]:
        """Return, for each label that is pinned to `ANY_OTHER`, the values that will not do."""
        found = {}
        for label in (label for label, value in pins.items() if value == ANY_OTHER):
            values = {each.get(label, "") for each in self._tries.failed}
            if label == self._label:
                values |= {m for m in _limited_models(self._ask) if not self._has_quota(cell, m)}
            if any(each.exclusive and each.label == label for each in cell.colocations):
                values |= {value for key, value in self._taken if key == label}
            found[label] = sorted(values - {ANY_OTHER})
        return found

    def _choose_anew(self, cell: Cell, given: Pins, free: Amounts, earlier: Pins) -> Pins | None:
        """Return the best pins. Those that only add to the earlier ones are looked at first."""
        options, kept = list(self._options(cell, given)), {(k, v) for k, v in earlier.items() if v}
        nearest = [p for p in options if kept and kept <= p.items() and all(p.values())]
        for some in filter(None, (nearest, options)):
            self.weighed += len(some)
            possible = (each for each in some if self._may_be(cell, each, given))
            if (pins := self._best(cell, possible, free, earlier)) is not None:
                return pins
        return None

    def _options(self, cell: Cell, given: Pins) -> Iterator[Pins]:
        labels = tuple(sorted({b.label for b in cell.colocations if b.tie is not Tie.MODEL}))
        named = product(*([given[k]] if k in given else self._named(cell, k) for k in labels))
        known = (*places_of(self._cache.nodes, labels), *self._remembered)
        seen = (tuple(each[k] for k in labels) for each in known if each.keys() >= set(labels))
        unknown = tuple(given.get(label, ANY_OTHER) for label in labels)
        models = [each for each in self._models(cell) if self._has_quota(cell, each)]
        for values in dict.fromkeys((*seen, *named, unknown)):
            for model in models:
                domains = dict(zip(labels, values, strict=True))
                yield domains if model is None else domains | {self._label: model}

    def _models(self, cell: Cell) -> list[str | None]:
        """Return the models to try for a cell.

        None is no pin, and the last resort: an autoscaler may not know the label.
        """
        colocation = next((each for each in cell.colocations if each.tie is Tie.MODEL), None)
        if colocation is None:
            return [None]
        limited = _limited_models(self._ask)
        if (settled := self._chosen.get(colocation, colocation.domain)) is not None:
            return [settled or None] if limited else [settled or None, None]
        nodes, usable = self._cache.nodes, usable_nodes(self._cache.nodes, self._ask)
        present = {each[self._label] for each in places_of(nodes, (self._label,))}
        known = {m for m in present if (usable & nodes_in(nodes, {self._label: m})).any()}
        known |= {each.get(self._label, "") for each in self._suited(cell)} - present - {""}
        known |= {*self._named(cell, self._label), *limited}
        if limited:
            return [*sorted(known), ANY_OTHER]
        return [*sorted(known), None] if len(known) > 1 else [None]

    def _named(self, cell: Cell, label: str) -> list[str]:
        terms = (term for rule in self._rules(cell) for term in rule)
        listed = (r.values for term in terms for r in term if (r.key, r.operator) == (label, "In"))
        return sorted(frozenset[str]().union(*listed))

    def _rules(self, cell: Cell) -> set[NodeAffinity]:
        """Return what the cell's members and their volumes demand of a node."""
        if (rules := self._known_rules.get(cell.slots)) is None:
            rules = {
                volume_affinity
                for slot in cell.slots
                if (volume_affinity := self._volume_affinities[slot])
            }
            for shape in {self._ask.needs[slot].occupant.shape for slot in cell.slots}:
                rules |= {(shape.node_rules.selector,), shape.node_rules.required or ((),)}
            self._known_rules[cell.slots] = rules
        return rules

    def _allows(self, cell: Cell, labels: Pins) -> bool:
        """Return whether a node with these labels, among others, could suit the cell."""

        def passes(rule: Requirement) -> bool:
            if (value := labels.get(rule.key)) == ANY_OTHER:
                return rule.operator != "In"  # the values that it names are tried by name
            return value is None or rule.accepts(value)

        return all(any(all(map(passes, term)) for term in each) for each in self._rules(cell))

    def _suited(self, cell: Cell) -> list[Pins]:
        return [each for each in self._remembered if self._allows(cell, each)]

    def _may_be(self, cell: Cell, pins: Pins, given: Pins) -> bool:
        def is_covered_by(failed: Pins) -> bool:
            return all(k in pins and v in (ANY_OTHER, pins[k]) for k, v in failed.items())

        own = (b for b in cell.colocations if b.exclusive and b.label not in given)
        settled = (b for b in cell.colocations if b.domain and b.label in pins)
        return (
            given.items() <= pins.items()
            and all(pins[each.label] == each.domain for each in settled)
            and not any(map(is_covered_by, self._tries.failed))
            and not any(pins[b.label] and (b.label, pins[b.label]) in self._taken for b in own)
            and self._allows(cell, pins)
            and self._has_quota(cell, pins.get(self._label))
        )

    def _best(
        self, cell: Cell, options: Iterable[Pins], free: Amounts, earlier: Pins
    ) -> Pins | None:
        nodes, shape = self._cache.nodes, self._ask.needs[cell.slots[0]].occupant.shape
        counts = capacity(nodes, free, shape.requests, node_rules.allowed(nodes, shape))
        usable, labels = usable_nodes(nodes, self._ask), {each.label for each in cell.colocations}
        kept = {(key, value) for key, value in earlier.items() if value}
        alike = [
            p for p in self._suited(cell) if (self._label in p) == nodes.accelerated(shape.requests)
        ]

        @functools.cache
        def seen(keys: tuple[str, ...]) -> set[tuple[str | None, ...]]:
            return {tuple(map(each.get, keys)) for each in alike}

        def badness(pins: Pins) -> tuple[float, ...]:
            among = nodes_in(nodes, pins)
            return (
                ANY_OTHER in pins.values(),
                not kept <= pins.items(),
                len(labels - pins.keys()),
                -min(int(counts.sum(where=among)), len(cell.slots)),
                len(self._taken & pins.items()),  # a rack is seldom large enough for all segments
                -newest(nodes, among & usable),
                tuple(pins.values()) not in seen(tuple(pins)),
            )

        return min(options, key=badness, default=None)

    def _on_model(self, cell: Cell, model: str | None) -> Resources:
        if not model:
            return {}
        size = total(self._ask.needs[slot].occupant.shape.charge for slot in cell.slots)
        return {n: a for n, a in self._cache.ledger.on_model(size, model).items() if n not in size}

    def _has_quota(self, cell: Cell, model: str | None) -> bool:
        if not (model and self._ask.app.account.limited):
            return True
        if (cell.slots, model) not in self._within_quota:
            asked = total((self.by_model, self._on_model(cell, model)))
            short = shortages(self._ask.app, asked, self._set_aside)
            self._within_quota[cell.slots, model] = not short
        return self._within_quota[cell.slots, model]


def _limited_models(ask: Ask) -> set[str]:
    names = (split_model(name) for each in ask.app.account.quotas for name in each.limit.resources)
    return {model for resource, model in names if model and resource in ask.requests}
