"""The models of accelerator that work could run on, once the queue config tells them apart.

A flavor of an ask is tied to one model for each of its groups, and its requests name those, so
limits, guarantees and the preemption policy apply to it as to any ask.

A pod that names no model tries those that its queue is guaranteed first. A gang's group keeps to
one model even with no such config. A node affinity that names several models lets it mix them, but
only until the config names a model of that resource.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import islice, product

import numpy as np

from reconciler.model.resources import Resources, of_model, split_model, total
from reconciler.model.shape import Shape
from reconciler.scheduler.placement import fit, node_rules
from reconciler.state.backlog import Ask
from reconciler.state.cache import Cache
from reconciler.state.layout import NO_MODEL, Colocation, Layout, Tie
from reconciler.state.nodes import Amounts, Mask
from reconciler.state.queues import Account, Queue, QuotaUsage

_MOST_FLAVORS = 32


def flavors_of(cache: Cache, ask: Ask) -> list[Ask]:
    """Return the ask's flavors: first those that its queue is guaranteed, then the most idle."""
    if cache.ledger.named_by_model.isdisjoint(ask.requests):
        return [ask]
    options = _options(cache, ask)
    choices = [
        _by_preference(cache, ask, size, models)
        for size, models in zip(options.sizes, options.models, strict=True)
    ]
    found = []
    for models in _combinations(cache, ask, options.sizes, choices):
        flavor = copy(ask)
        flavor.layout, flavor.requests = options.on(cache, models)
        found.append(flavor)
    return found or [ask]


def flavor_requests(cache: Cache, ask: Ask) -> list[Resources]:
    """Return what each flavor counts against limits. It is far cheaper than `flavors_of`."""
    if cache.ledger.named_by_model.isdisjoint(ask.requests):
        return [ask.requests]
    options = _options(cache, ask)
    if not options.requests or math.prod(map(len, options.models)) > _MOST_FLAVORS:
        combinations = _combinations(cache, ask, options.sizes, options.models)
        options.requests = [options.on(cache, each)[1] for each in combinations]
    return options.requests or [ask.requests]


class _Options:
    """The groups of a request that each take one model, and the models that each could take."""

    def __init__(self, cache: Cache, ask: Ask) -> None:
        self.made_for = cache.nodes.epoch, cache.ledger.named_by_model
        self._layout, self._requests = ask.layout or Layout(), ask.requests
        self._parts = list(_parts(cache, ask, self._layout))
        charges = ((ask.needs[n].occupant.shape.charge for n in p.slots) for p in self._parts)
        self.sizes = list(map(total, charges))
        self.models = [sorted(_models_of(cache, ask, each)) for each in self._parts]
        self.requests: list[Resources] = []  # of each flavor
        self._known: dict[tuple[str, ...], tuple[Layout, Resources]] = {}

    def on(self, cache: Cache, models: tuple[str, ...]) -> tuple[Layout, Resources]:
        if models not in self._known:
            if len(self._known) > 2 * _MOST_FLAVORS:
                self._known.clear()
            label, pairs = cache.tuning.model_label, zip(self._parts, models, strict=True)
            tied = [Colocation(Tie.MODEL, label, part.slots, model) for part, model in pairs]
            others = (each for each in self._layout.colocations if each.tie is not Tie.MODEL)
            named = by_model(cache, zip(models, self.sizes, strict=True))
            layout = self._layout._replace(colocations=(*tied, *others))
            self._known[models] = layout, {**self._requests, **named}
        return self._known[models]


def _options(cache: Cache, ask: Ask) -> _Options:
    """Return the options that the request's class keeps, unless it is a copy that differs."""
    eq_class, current = ask.eq_class, (cache.nodes.epoch, cache.ledger.named_by_model)
    if eq_class is None or (ask.layout, ask.requests) != (
        eq_class.head.layout,
        eq_class.head.requests,
    ):
        return _Options(cache, ask)
    if not isinstance(eq_class.flavors, _Options) or eq_class.flavors.made_for != current:
        eq_class.flavors = _Options(cache, ask)
    return eq_class.flavors


def _combinations(
    cache: Cache, ask: Ask, sizes: Sequence[Resources], choices: list[list[str]]
) -> Iterable[tuple[str, ...]]:
    """Return a model for each group, in every way or, if there are many, in the likeliest."""
    if math.prod(map(len, choices)) <= _MOST_FLAVORS:
        return product(*choices)
    nodes, quotas, steps = cache.nodes, ask.app.account.quotas, 0

    def is_enough(models: tuple[str, ...], supply: Amounts, *, beside_usage: bool) -> bool:
        asked = by_model(cache, zip(models, sizes, strict=False))
        for name, amount in asked.items():
            resource, model = split_model(name)
            row, among = nodes.rows.get(resource), nodes_of(cache, model or NO_MODEL)
            if row is None or supply[row].sum(where=among, dtype=float) < amount:
                return False
            for quota in quotas:
                used = quota.used.get(name, 0) if beside_usage else 0
                if used + amount > quota.limit.resources.get(name, math.inf):
                    return False
        return True

    def extended(
        models: tuple[str, ...], test: Callable[[tuple[str, ...]], bool]
    ) -> Iterator[tuple[str, ...]]:
        nonlocal steps
        if len(models) == len(choices):
            yield models
            return
        for each in choices[len(models)]:
            if (steps := steps + 1) <= most_steps and test(longer := (*models, each)):
                yield from extended(longer, test)

    found: dict[tuple[str, ...], None] = {}
    most_steps = 4 * _MOST_FLAVORS + sum(map(len, choices))
    for supply, now in ((nodes.free, True), (nodes.allocatable, True), (nodes.allocatable, False)):
        steps, test = 0, partial(is_enough, supply=supply, beside_usage=now)
        found |= dict.fromkeys(islice(extended((), test), _MOST_FLAVORS // 2))
    return list(found)[:_MOST_FLAVORS] or [tuple(each[0] for each in choices)]


def by_model(cache: Cache, parts: Iterable[tuple[str | None, Resources]]) -> Resources:
    """Return what amounts on some models also count as, under those models' names."""
    charges = total(cache.ledger.on_model(amounts, model) for model, amounts in parts)
    return {name: amount for name, amount in charges.items() if split_model(name)[1]}


def models_of(cache: Cache, ask: Ask) -> frozenset[str]:
    named = cache.ledger.named_by_model
    shapes = (each for each in ask.shapes if not named.isdisjoint(each.charge))
    return frozenset[str]().union(*(_models_for(cache, each) for each in shapes))


def _models_for(cache: Cache, shape: Shape) -> frozenset[str]:
    """Return the models of the nodes that the shape could fit, or else those that it names."""
    nodes, label = cache.nodes, cache.tuning.model_label

    def find() -> frozenset[str]:
        allowed, coded = node_rules.allowed(nodes, shape), nodes.label(label)
        usable = fit.with_capacity(nodes, nodes.allocatable, shape.requests, allowed)
        codes = set(np.unique(coded.codes[usable]).tolist())
        terms = (shape.node_rules.selector, *(shape.node_rules.required or ()))
        named = (r.values for term in terms for r in term if (r.key, r.operator) == (label, "In"))
        models = frozenset(v or NO_MODEL for v, code in coded.values.items() if code in codes)
        return models or frozenset[str]().union(*named)

    return nodes.memo(("models", shape), find)


def nodes_of(cache: Cache, model: str) -> Mask:
    coded = cache.nodes.label(cache.tuning.model_label)
    codes = [coded.values.get(model, -1), 0 if model == NO_MODEL else -1]
    return cache.nodes.memo(("model", model), lambda: np.isin(coded.codes, codes))


def all_models(cache: Cache) -> set[str]:
    return {each or NO_MODEL for each in cache.nodes.label(cache.tuning.model_label).values}


def quota_left(account: Account, model: str) -> dict[str, int]:
    """Return what is left of the account's limits for that model, by resource."""
    left: dict[str, int] = {}
    for quota in account.quotas:
        for name, most in quota.limit.resources.items():
            resource, of = split_model(name)
            if of and of == model:
                left[resource] = min(left.get(resource, most), most - quota.used.get(name, 0))
    return left


def idle_under(cache: Cache, quotas: Iterable[QuotaUsage]) -> Iterator[str]:
    """Yield the nodes with free resources that these quotas' model limits may have kept idle."""
    nodes = cache.nodes
    for resource, model in {split_model(n) for each in quotas for n in each.limit.resources}:
        if model and resource in nodes.rows:
            idle = nodes_of(cache, model) & (nodes.free[nodes.rows[resource]] > 0)
            yield from (nodes.names[column] for column in np.flatnonzero(idle).tolist())


def _parts(cache: Cache, ask: Ask, layout: Layout) -> Iterator[Colocation]:
    colocations = [each for each in layout.colocations if each.tie is Tie.MODEL]
    tied = {slot for each in colocations for slot in each.slots}
    loose: dict[str | None, list[int]] = {}
    for slot, need in enumerate(ask.needs):
        named = not cache.ledger.named_by_model.isdisjoint(need.occupant.shape.charge)
        if named and slot not in tied:
            loose.setdefault(need.group, []).append(slot)
    yield from colocations
    yield from (Colocation(Tie.MODEL, "", tuple(slots)) for slots in loose.values())


def _models_of(cache: Cache, ask: Ask, part: Colocation) -> Iterable[str]:
    if part.domain is not None:
        return [part.domain]
    shapes = {ask.needs[slot].occupant.shape for slot in part.slots}
    return frozenset.intersection(*(_models_for(cache, shape) for shape in shapes))


def _by_preference(cache: Cache, ask: Ask, size: Resources, models: list[str]) -> list[str]:
    if len(models) < 2:
        return models
    nodes, names = cache.nodes, size.keys() & cache.ledger.named_by_model

    def is_owed(queue: Queue, name: str, model: str) -> bool:
        part = of_model(name, model)
        return queue.quota.used.get(part, 0) + size[name] <= queue.spec.guaranteed.get(part, 0)

    def idle(name: str, model: str) -> float:
        row, among = nodes.rows.get(name), nodes_of(cache, model)
        if row is None:
            return 0
        size = nodes.memo(("size", name, model), lambda: nodes.allocatable[row][among].sum())
        return float(nodes.free[row].dot(among) / max(size, 1))

    def preference(model: str) -> tuple[bool, float]:
        lineage = ask.app.account.queue.lineage()
        owed = any(is_owed(queue, name, model) for queue in lineage for name in names)
        return not owed, -sum(idle(name, model) for name in names)

    return sorted(models, key=preference)
