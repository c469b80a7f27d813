"""Whether a gang of equal members fits is told by counting, and the search agrees."""

import random

import pytest

from reconciler.scheduler.placement.domains import search
from tests.support.fabric import MODEL, RACK, REQUIRED, members
from tests.support.manifests import node


@pytest.mark.parametrize("marks", [REQUIRED, {}], ids=["a rack and a model", "a model"])
def test_counting_agrees_with_the_search(world, monkeypatch, marks):
    rng = random.Random(0)
    for n in range(12):
        labels = {RACK: rng.choice(["a", "b", None]), MODEL: rng.choice(["H100", "A100", None])}
        world.add(node(f"n{n}", gpus=1, labels={key: each for key, each in labels.items() if each}))
    world.add(*members("g", 6, marks, gpus=2, style="Wait"))
    world.advance(5)
    cache, (ask,) = world.cache, world.board.backlog.asks.values()
    capacities = [cache.nodes.free.copy() for _ in range(100)]
    for free in capacities:
        most = rng.randint(1, 8)
        free[cache.nodes.rows["nvidia.com/gpu"]] *= [rng.randint(0, most) for _ in free[0]]

    counted = [search.fits_by_counting(cache, free, ask) for free in capacities]
    monkeypatch.setattr(search, "fits_by_counting", lambda *_: None)

    assert counted == [search.fits(cache, free, ask) for free in capacities]
    assert set(counted) == {True, False}
