"""The models of accelerator that work could run on, once the queue config tells them apart.

A variant of an ask is tied to one model for each of its groups, and its requests name those, so
limits, guarantees and the laws of preemption apply to it as to any ask.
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
from reconciler.state.layout import NO_MODEL, Bundle, Layout, Tie
from reconciler.state.nodes import Amounts, Mask
from reconciler.state.queues import Account, Meter, Queue

_MOST_VARIANTS = 32


def variants(cache: Cache, ask: Ask) -> list[Ask]:
    """Those first that its queue is guaranteed, and then those of which most lies idle."""
    if cache.ledger.named_by_model.isdisjoint(ask.requests):
        return [ask]
    layout, label = ask.layout or Layout(), cache.tuning.model_label
    others = tuple(each for each in layout.bundles if each.tie is not Tie.MODEL)
    parts = list(_parts(cache, ask, layout))
    sizes = [total(ask.needs[slot].occupant.shape.charge for slot in p.slots) for p in parts]
    choices = [
        _by_preference(cache, ask, size, _models_of(cache, ask, part))
        for part, size in zip(parts, sizes, strict=True)
    ]
    found = []
    for models in _combinations(cache, ask, sizes, choices):
        tied = [Bundle(Tie.MODEL, label, p.slots, m) for p, m in zip(parts, models, strict=True)]
        variant = copy(ask)
        variant.layout = layout._replace(bundles=(*tied, *others))
        variant.requests = {**ask.requests, **by_model(cache, zip(models, sizes, strict=True))}
        found.append(variant)
    return found or [ask]


def _combinations(
    cache: Cache, ask: Ask, sizes: Sequence[Resources], choices: list[list[str]]
) -> Iterable[tuple[str, ...]]:
    """Return a model for each group, in every way or, if there are many, in the likeliest."""
    if math.prod(map(len, choices)) <= _MOST_VARIANTS:
        return product(*choices)
    nodes, meters, steps = cache.nodes, ask.app.account.meters, 0

    def holds(models: tuple[str, ...], supply: Amounts, *, beside_usage: bool) -> bool:
        asked = by_model(cache, zip(models, sizes, strict=False))
        for name, amount in asked.items():
            resource, model = split_model(name)
            row, among = nodes.rows.get(resource), nodes_of(cache, model or NO_MODEL)
            if row is None or supply[row].sum(where=among, dtype=float) < amount:
                return False
            for meter in meters:
                used = meter.used.get(name, 0) if beside_usage else 0
                if used + amount > meter.limit.resources.get(name, math.inf):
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
    most_steps = 4 * _MOST_VARIANTS + sum(map(len, choices))
    for supply, now in ((nodes.free, True), (nodes.allocatable, True), (nodes.allocatable, False)):
        steps, test = 0, partial(holds, supply=supply, beside_usage=now)
        found |= dict.fromkeys(islice(extended((), test), _MOST_VARIANTS // 2))
    return list(found)[:_MOST_VARIANTS] or [tuple(each[0] for each in choices)]


def by_model(cache: Cache, parts: Iterable[tuple[str | None, Resources]]) -> Resources:
    """What amounts on some models count as besides, under those models' names."""
    charges = total(cache.ledger.on_model(amounts, model) for model, amounts in parts)
    return {name: amount for name, amount in charges.items() if split_model(name)[1]}


def models_of(cache: Cache, ask: Ask) -> frozenset[str]:
    named = cache.ledger.named_by_model
    shapes = (each for each in ask.shapes if not named.isdisjoint(each.charge))
    return frozenset[str]().union(*(_models_for(cache, each) for each in shapes))


def _models_for(cache: Cache, shape: Shape) -> frozenset[str]:
    """Of the nodes that could hold it or, where there are none yet, those that it names."""
    nodes, label = cache.nodes, cache.tuning.model_label

    def find() -> frozenset[str]:
        allowed, coded = node_rules.allowed(nodes, shape), nodes.label(label)
        usable = fit.with_room(nodes, nodes.allocatable, shape.requests, allowed)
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
    """Under its limits for that model, by resource."""
    left: dict[str, int] = {}
    for meter in account.meters:
        for name, most in meter.limit.resources.items():
            resource, of = split_model(name)
            if of and of == model:
                left[resource] = min(left.get(resource, most), most - meter.used.get(name, 0))
    return left


def idle_under(cache: Cache, meters: Iterable[Meter]) -> Iterator[str]:
    """The nodes whose free room these meters' limits by model may have kept work from."""
    nodes = cache.nodes
    for resource, model in {split_model(n) for each in meters for n in each.limit.resources}:
        if model and resource in nodes.rows:
            idle = nodes_of(cache, model) & (nodes.free[nodes.rows[resource]] > 0)
            yield from (nodes.names[column] for column in np.flatnonzero(idle).tolist())


def _parts(cache: Cache, ask: Ask, layout: Layout) -> Iterator[Bundle]:
    bundles = [each for each in layout.bundles if each.tie is Tie.MODEL]
    tied = {slot for each in bundles for slot in each.slots}
    loose: dict[str | None, list[int]] = {}
    for slot, need in enumerate(ask.needs):
        named = not cache.ledger.named_by_model.isdisjoint(need.occupant.shape.charge)
        if named and slot not in tied:
            loose.setdefault(need.group, []).append(slot)
    yield from bundles
    yield from (Bundle(Tie.MODEL, "", tuple(slots)) for slots in loose.values())


def _models_of(cache: Cache, ask: Ask, part: Bundle) -> Iterable[str]:
    if part.domain is not None:
        return [part.domain]
    shapes = {ask.needs[slot].occupant.shape for slot in part.slots}
    return frozenset.intersection(*(_models_for(cache, shape) for shape in shapes))


def _by_preference(cache: Cache, ask: Ask, size: Resources, models: Iterable[str]) -> list[str]:
    if len(listed := sorted(models)) < 2:
        return listed
    nodes, names = cache.nodes, size.keys() & cache.ledger.named_by_model

    def is_owed(queue: Queue, name: str, model: str) -> bool:
        part = of_model(name, model)
        return queue.meter.used.get(part, 0) + size[name] <= queue.spec.guaranteed.get(part, 0)

    def idle(name: str, model: str) -> float:
        row, among = nodes.rows.get(name), nodes_of(cache, model)
        if row is None:
            return 0
        return float(
            nodes.free[row].sum(where=among) / max(nodes.allocatable[row].sum(where=among), 1)
        )

    def preference(model: str) -> tuple[bool, float]:
        lineage = ask.app.account.queue.lineage()
        owed = any(is_owed(queue, name, model) for queue in lineage for name in names)
        return not owed, -sum(idle(name, model) for name in names)

    return sorted(listed, key=preference)
