"""On small random clusters, against every way to put the members on nodes."""

import random
from collections import Counter
from itertools import product

import pytest

from tests.support.fabric import INDEX, LEVELS, RACK, segments
from tests.support.manifests import ZONE, gang, node, pod, task_group
from tests.support.world import World


def case(seed):
    rng = random.Random(seed)
    nodes = {}
    for number in range(rng.randint(3, 6)):
        rack = rng.choice(["a1", "a2", "a3", "b1", "b2"])
        labels = {ZONE: rack[0], RACK: rack, "pool": rng.choice("xxy")}
        nodes[f"n{number}"] = rng.randint(1, 6), labels
    groups = [
        (rng.randint(1, 3), rng.randint(1, 3), rng.choice([None, None, None, "x"]))
        for _ in range(rng.randint(1, 2))
    ]
    size = sum(count for count, _, _ in groups)
    segment = rng.choice([0, *(n for n in (2, 3) if size % n == 0)])
    return nodes, groups, rng.choice([None, None, ZONE, RACK]), segment


def is_valid(nodes, slots, required, segment, chosen):
    used = Counter()
    for (cpu, pool), name in zip(slots, chosen, strict=True):
        used[name] += cpu
        if used[name] > nodes[name][0] or pool not in (None, nodes[name][1]["pool"]):
            return False
    if required and len({nodes[name][1][required] for name in chosen}) > 1:
        return False
    racks = [nodes[name][1][RACK] for name in chosen]
    return not segment or all(rack == racks[n - n % segment] for n, rack in enumerate(racks))


def scheduled(nodes, groups, marks, levels):
    world = World(topology_levels=levels)
    world.add(*(node(name, cpu=cpu, labels=labels) for name, (cpu, labels) in nodes.items()))
    selectors = [{"nodeSelector": {"pool": pool}} if pool else {} for _, _, pool in groups]
    declared = [
        task_group(f"g{n}", count, cpu=cpu, **selectors[n])
        for n, (count, cpu, _) in enumerate(groups)
    ]
    names = []
    for number, (count, cpu, _) in enumerate(groups):
        annotations = gang(*declared, member_of=f"g{number}") | marks
        for index in range(count):
            names.append(f"g{number}-{index}")
            fields = {
                "labels": {INDEX: str(index)},
                "annotations": annotations,
                **selectors[number],
            }
            world.add(pod(names[-1], app="g", cpu=cpu, **fields))
    world.advance(1)
    return [world.node_of(name) for name in names]


@pytest.mark.timeout(0)
@pytest.mark.parametrize("batch", range(4))
def test_it_finds_a_placement_if_there_is_one_and_in_the_fewest_racks(request, batch):
    outcomes = set()
    for seed in range(batch, max(request.config.getoption("seeds"), 240), 4):
        nodes, groups, required, segment = case(seed)
        slots = [(cpu, pool) for count, cpu, pool in groups for _ in range(count)]
        marks = {"gang-reconciler/preferred-topology": RACK} | (
            segments(segment) if segment else {}
        )
        marks |= {"gang-reconciler/required-topology": required} if required else {}
        counts = (
            len({nodes[name][1][RACK] for name in chosen})
            for chosen in product(nodes, repeat=len(slots))
            if is_valid(nodes, slots, required, segment, chosen)
        )
        fewest = min(counts, default=None)

        chosen = scheduled(nodes, groups, marks, LEVELS if seed % 3 else "none")

        outcomes.add(fewest)
        if fewest is None:
            assert not any(chosen), seed
        else:
            assert all(chosen), seed
            assert is_valid(nodes, slots, required, segment, chosen), seed
            assert len({nodes[name][1][RACK] for name in chosen}) == fewest, seed
    assert outcomes > {None, 1}
