"""Usage equals a recount of the cluster's objects, in whatever order they come and go."""

import json
import random
from collections import Counter

import pytest

from reconciler.kube import kinds
from tests.support.manifests import QUEUE, node, pod
from tests.support.recount import assert_ledger_adds_up
from tests.support.world import World

CONFIG = """
partitions:
- name: default
  placementrules: [{{name: provided, create: true}}]
  queues:
  - name: root
    submitacl: "*"
    limits: [{{users: ["*"], maxresources: {{vcore: {limit}}}}}]
    queues: [{{name: a}}, {{name: {other}}}]
"""


def change_something(world, chance, number):
    pods, name = world.pods(), f"node-{chance.randrange(4)}"
    match chance.choice(["pod", "pod", "pod", "end", "delete", "resize", "node", "config", "lead"]):
        case "pod":
            queue = chance.choice("abc")
            user = json.dumps({"user": chance.choice(["ana", "ben"])})
            fields = {
                "cpu": chance.randint(1, 3),
                "app": chance.choice([None, f"{queue}-{chance.randrange(2)}"]),
                "node": chance.choice([None, name]),  # which may not exist
                "schedulerName": chance.choice(["yunikorn", "yunikorn", "other"]),
                "annotations": {"yunikorn.apache.org/user.info": user},
            }
            world.add(pod(f"pod-{number}", queue=f"root.{queue}", **fields))
        case "end" if pods:
            world.finish(chance.choice(pods))
        case "delete" if pods:
            world.delete(chance.choice(pods), stop_seconds=chance.choice([0, 2]))
        case "resize" if pods:
            resized = pod("", cpu=chance.randint(1, 3))["spec"]["containers"]
            world.patch(chance.choice(pods), {"spec": {"containers": resized}})
        case "node":
            machine = node(name, cpu=chance.randint(4, 12))
            (world.delete if world.store.current(machine) else world.add)(machine)
        case "config":
            world.configure(CONFIG.format(limit=chance.randint(5, 50), other=chance.choice("bcd")))
        case "lead":
            chance.choice([world.restart, world.fail_over])()


@pytest.mark.parametrize("seed", range(10))
def test_usage_equals_a_recount_on_nodes_and_in_queues(seed):
    chance, world = random.Random(seed), World()
    world.configure(CONFIG.format(limit=50, other="b"))
    for number in range(120):
        change_something(world, chance, number)
        while world.step():
            assert_ledger_adds_up(world.cache)
        world.advance(1)

        on_nodes, in_queues = Counter(), Counter()
        for each in world.all(kinds.PODS):
            spec = each["spec"]
            if "nodeName" in spec and each["status"]["phase"] in ("Pending", "Running"):
                cpu = 1000 * int(spec["containers"][0]["resources"]["requests"]["cpu"])
                on_nodes[spec["nodeName"]] += cpu
                if spec["schedulerName"] == "yunikorn":
                    in_queues.update({"root": cpu, each["metadata"]["labels"][QUEUE]: cpu})
        table, queues = world.cache.nodes, world.cache.apps.tree.queues
        used = table.allocatable - table.free
        assert on_nodes == Counter(
            {name: table.amounts(used, at).get("cpu", 0) for name, at in table.columns.items()}
        )
        assert in_queues == Counter(
            {path: q.quota.used.get("cpu", 0) for path, q in queues.items()}
        )
