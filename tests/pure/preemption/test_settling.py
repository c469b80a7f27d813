"""On random queue trees and workloads, preemption ends, hits only borrowers and wastes none."""

import random
from collections import Counter

import pytest

from reconciler.controllers.preemption.evictions import Eviction
from reconciler.sandbox.objects import uid_of
from tests.support.manifests import APP_ID, QUEUE, gang, pod, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted
from tests.support.world import Fate


def random_tree(rng):
    """Returns the config's queues, and the CPUs guaranteed to each path."""
    tops, guarantees = [], {}
    for name in "abc"[: rng.randint(2, 3)]:
        leaves = {f"l{i}": rng.choice([0, 2, 3, 4]) for i in range(rng.randint(1, 2))}
        own = rng.choice([0, sum(leaves.values()) + rng.randint(0, 2)])
        children = (queue(leaf, guaranteed=cpus or None) for leaf, cpus in leaves.items())
        tops.append(queue(name, *children, guaranteed=own or None))
        guarantees |= {f"root.{name}": own, **{f"root.{name}.{k}": v for k, v in leaves.items()}}
    return tops, guarantees


def random_work(rng, name, path):
    fields = {
        "queue": path,
        "app": name,
        "cpu": rng.randint(1, 3),
        "stop_seconds": rng.choice([0, 20]),
    }
    if rng.random() < 0.7:
        return [pod(name, **fields)]
    size = rng.randint(2, 3)
    marks = gang(task_group("w", size, cpu=fields["cpu"]), timeout=10**6)
    return [pod(f"{name}-{index}", annotations=marks, **fields) for index in range(size)]


def cpus(each):
    return int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def staying(world):
    return [each for each in world.bound() if "deletionTimestamp" not in each["metadata"]]


def usage(world, path):
    return sum(
        cpus(each) for each in staying(world) if each["metadata"]["labels"][QUEUE].startswith(path)
    )


@pytest.mark.parametrize("seed", range(40))
def test_preemption_settles_takes_only_from_borrowers_and_evicts_nobody_in_vain(world, seed):
    rng = random.Random(seed)
    tops, guarantees = random_tree(rng)
    leaves = [path for path in guarantees if path.count(".") == 2]
    world.configure(queues_yaml(*tops))
    world.add_nodes(rng.randint(2, 3), cpu=6)
    preemptors, begun = set(), set()

    def check_floor(write):
        if isinstance(write, Eviction) and not write.dry_run:
            victim = world.pod(write.pod.name)
            lead = next(
                each.lead
                for each in reversed(world.controller("evictions").unfinished)
                if any(write.pod.uid in group for group in each.victims)
            )
            preemptors.add(lead.name)
            job = victim["metadata"]["labels"][APP_ID]
            if write.pod.uid in begun:
                return Fate()
            begun.update(uid_of(each) for each in world.bound(job))
            for path, floor in guarantees.items():
                inside = victim["metadata"]["labels"][QUEUE].startswith(path)
                if inside and not lead.ours.queue.startswith(path):
                    assert usage(world, path) > floor
        return Fate()

    world.fate = check_floor
    work = {}
    for wave, path in enumerate(rng.sample(leaves, len(leaves))):
        for index in range(rng.randint(2, 8)):
            work[f"w{wave}-{index}"] = random_work(rng, f"w{wave}-{index}", path)
            world.add(*work[f"w{wave}-{index}"])
        world.advance(rng.choice([1, 40]))
    for _ in range(12):  # controllers bring the victims back
        victims = len(evicted(world))
        world.advance(60)
        world.add(*(p for each in work.values() for p in each if not world.exists(p)))
    assert len(evicted(world)) == victims, "it goes on and on"

    ever_bound = {
        o["metadata"]["name"] for k, _, o in world.history if o.get("spec", {}).get("nodeName")
    }
    assert preemptors <= ever_bound
    running = Counter(each["metadata"]["labels"][APP_ID] for each in staying(world))
    assert all(count == len(work[app]) for app, count in running.items()), "a gang is in part"
