"""The planner finds nodes for a small gang whenever there are any."""

import random
from functools import cache

import pytest

from reconciler.scheduler.placement.plan import EXACT_MEMBERS, plan
from tests.support.manifests import HOSTNAME, ZONE, node, pod
from tests.support.world import World

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"apart": "yes"}}}
        ]
    }
}


def puzzle(chance):
    """Members as (cpu, memory, zone or None, apart), and nodes that they only just fit, or not."""
    zones = [chance.choice("ab") for _ in range(chance.randint(2, 5))]
    free, members = [[0, 0] for _ in zones], []
    for _ in range(chance.randint(2, EXACT_MEMBERS)):
        home, cpu, memory = chance.randrange(len(zones)), chance.randint(1, 6), chance.randint(1, 4)
        members.append(
            (cpu, memory, chance.choice([None, None, zones[home]]), chance.random() < 0.2)
        )
        free[home][0] += cpu
        free[home][1] += memory
    nodes = [
        (
            max(cpu + chance.choice([-1, 0, 0, 0, 1, 2]), 0),
            memory + chance.randint(0, 3),
            zone,
            False,
        )
        for (cpu, memory), zone in zip(free, zones, strict=True)
    ]
    return tuple(members), tuple(nodes)


def allocated(member, nodes, index):
    """The nodes with the member on one of them, or None if it cannot go there."""
    cpu, memory, zone, apart = member
    free_cpu, free_memory, its_zone, has_apart = nodes[index]
    if cpu > free_cpu or memory > free_memory or zone not in (None, its_zone):
        return None
    if apart and has_apart:
        return None
    left = (free_cpu - cpu, free_memory - memory, its_zone, apart or has_apart)
    return (*nodes[:index], left, *nodes[index + 1 :])


@cache
def is_solvable(members, nodes):
    options = (allocated(members[0], nodes, index) for index in range(len(nodes)))
    return not members or any(is_solvable(members[1:], each) for each in options if each)


def planned(members, nodes):
    """The index of each member's node."""
    world = World()
    for index, (cpu, memory, zone, _) in enumerate(nodes):
        world.add(node(str(index), cpu=cpu, memory=f"{memory}Gi", zone=zone))
    for index, (cpu, memory, zone, apart) in enumerate(members):
        rules = {"labels": {"apart": "yes"}, "affinity": APART} if apart else {}
        selector = zone and {ZONE: zone}
        world.add(pod(str(index), cpu=cpu, memory=f"{memory}Gi", nodeSelector=selector, **rules))
    world.restart()
    table, pods = world.cache.nodes, sorted(world.cache.pods.values(), key=lambda each: each.name)
    chosen = plan(world.cache, table.free, pods)
    assert plan(world.cache, table.free, pods) == chosen, "planning left a trace in the cache"
    return [None if column is None else int(table.names[column]) for column in chosen.columns]


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_is_whole_exactly_when_brute_force_finds_one(seed):
    chance, verdicts = random.Random(seed), set()
    for _ in range(150):
        members, nodes = case = puzzle(chance)
        indexes = planned(members, nodes)

        assert (None not in indexes) == is_solvable(members, nodes), case
        verdicts.add(None not in indexes)
        for member, index in zip(members, indexes, strict=True):
            if index is not None:
                nodes = allocated(member, nodes, index)
                assert nodes, case
    assert verdicts == {True, False}
