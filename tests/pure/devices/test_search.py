"""The search agrees with trying every assignment."""

import random
from itertools import combinations, product

from reconciler.model.devices.claims import parse_demand
from reconciler.model.devices.inventory import parse_class, parse_slice
from reconciler.model.devices.selectors import Effort
from reconciler.model.node import parse_node
from reconciler.simulation.store import merged
from reconciler.state.devices.allocations import DeviceAllocations
from reconciler.state.devices.inventory import DeviceInventory
from reconciler.state.devices.survey import Miss
from reconciler.state.nodes import NodeTable
from tests.support.devices import (
    attribute_is,
    device,
    device_class,
    distinct,
    first_available,
    matching,
    request,
    resource_slice,
)
from tests.support.manifests import node

STORED = {"metadata": {"uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"}}
MEMORY = 6


def solve(devices, requests, constraints):
    nodes = NodeTable()
    nodes.put(parse_node(merged(node("n"), STORED), 0))
    inventory = DeviceInventory(nodes)
    inventory.set_class("gpu", parse_class(merged(device_class(), STORED)))
    published = resource_slice("n", devices, counters={"all": {"memory": MEMORY}})
    inventory.set_slice("n", parse_slice(published))
    demand = parse_demand({"requests": requests, "constraints": constraints})
    return DeviceAllocations(inventory, float).surveys.solve(
        [demand], inventory.stock("n"), Effort()
    )


def solutions(traits, wants, rule):
    """`wants` has, for each request, its entries as a colour (or None) and a count."""
    for entries in product(*wants):
        options = [
            combinations([i for i, t in enumerate(traits) if colour in (None, t["colour"])], count)
            for colour, count in entries
        ]
        for picks in product(*options):
            taken = [index for each in picks for index in each]
            numas = {traits[index]["numa"] for index in taken}
            holds = {None: True, matching: len(numas) == 1, distinct: len(numas) == len(taken)}[
                rule
            ]
            size = sum(traits[index]["size"] for index in taken)
            if holds and len(set(taken)) == len(taken) and size <= MEMORY:
                yield taken


def test_it_finds_a_solution_whenever_there_is_one():
    solved = 0
    for seed in range(200):
        pick = random.Random(seed).choice
        traits = [
            {"colour": pick("ab"), "numa": pick(range(3)), "size": pick((0, 0, 2, 4))}
            for _ in range(6)
        ]
        wants = [
            [(pick((None, "a", "b")), pick((1, 1, 2))) for _ in range(pick((1, 2)))]
            for _ in range(pick((1, 2, 3)))
        ]
        rule = pick((None, matching, distinct))
        devices = [
            device(str(i), attributes=t, consumes=t["size"] and {"all": {"memory": t["size"]}})
            for i, t in enumerate(traits)
        ]
        requests = [
            first_available(
                f"r{i}",
                *(
                    request(f"e{j}", count=count, where=attribute_is("colour", c) if c else ())
                    for j, (c, count) in enumerate(entries)
                ),
            )
            for i, entries in enumerate(wants)
        ]
        found = solve(devices, requests, [rule("numa")] if rule else [])
        valid = list(solutions(traits, wants, rule))
        if isinstance(found, Miss):
            assert not valid, seed
        else:
            assert [int(each.device.name) for each in found[0]] in valid, seed
            solved += 1
    assert 100 < solved < 180


def test_equal_devices_are_not_tried_in_every_order():
    devices = [device(f"d{i}", attributes={"numa": i % 2}) for i in range(62)]
    found = solve(devices, [request("a", count=16), request("b", count=16)], [matching("numa")])
    assert found.cause.startswith("too few free devices with equal")
