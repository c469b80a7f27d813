"""Random work, failed writes and changes of leader: the invariants hold, and nothing leaks."""

import random
from itertools import count

import pytest

from reconciler.kube.errors import Unknown
from reconciler.simulation.store import refusal
from tests.support.devices import (
    attribute_is,
    claim_template,
    device_class,
    first_available,
    from_claims,
    from_templates,
    gpus,
    matching,
    request,
    resource_claim,
    resource_slice,
)
from tests.support.manifests import gang, node, pod, priority_class, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.recount import assert_ledger_adds_up
from tests.support.world import LOST, REPLY_LOST, Fate

FATES = [LOST, REPLY_LOST, Fate(0.3), Fate(0.3, Unknown("timed out")), Fate(None, refusal(409))]
TEMPLATES = {
    "one": [request()],
    "two": [request(count=2)],
    "first": [request(where=attribute_is("index", 0))],
    "all": [request(count="All")],
    "either": [first_available("gpu", request("a", count=3), request("b"))],
    "half": [request(device_class="shared", capacity={"memory": "40Gi"})],
    "remote": [request(device_class="remote")],
}


def set_up(world):
    world.configure(queues_yaml(queue("a", properties={"preemption.within-queue": "enabled"})))
    world.add(priority_class("high", 100), device_class(extendedResourceName="nvidia.com/gpu"))
    world.add(*(device_class(name, driver=f"{name}.io") for name in ("shared", "remote")))
    world.add(*(claim_template(name, *requests) for name, requests in TEMPLATES.items()))
    world.add(claim_template("pair", request(count=2), constraints=[matching("model")]))
    world.add(resource_claim("c0"), resource_claim("c1", request(count=2)), node("plugin", gpus=1))
    world.add(resource_slice(None, gpus(2), driver="remote.io", pool="fabric", allNodes=True))
    for name in world.add_nodes(3):
        world.add(resource_slice(name, gpus(3)))
        world.add(resource_slice(name, gpus(1, allowMultipleAllocations=True), driver="shared.io"))


def work(chance, name):
    asks = [{"resourceClaims": from_templates(each)} for each in (*TEMPLATES, "pair")]
    asks += [{"gpus": 1}, {"resourceClaims": from_claims(chance.choice(["c0", "c1"]))}]
    fields = chance.choice(asks) | {"queue": "a", "run_seconds": chance.choice([3, 20, 60])}
    fields |= {"priorityClassName": "high"} if chance.random() < 0.2 else {}
    if (size := chance.choice([1, 1, 2, 3])) == 1:
        return [pod(name, **fields)]
    marks = gang(task_group("workers", size), timeout=30)
    return [pod(f"{name}-{i}", app=name, annotations=marks, **fields) for i in range(size)]


@pytest.mark.parametrize("seed", range(6))
def test_all_work_runs_and_no_device_is_left_allocated(world, seed):
    chance, names, late = random.Random(seed), (f"w{n}" for n in count()), []
    set_up(world)
    world.watch_lag, world.claim_controller.lag = chance.choice([0, 0.2]), chance.choice([0, 1])
    world.fate = lambda write: chance.choice(FATES) if chance.random() < 0.1 else Fate()
    for _ in range(25):
        match chance.choice("wwwwldrfs"):
            case "w":
                first, *rest = work(chance, next(names))
                world.add(first)
                late.extend(rest) if chance.random() < 0.3 else world.add(*rest)
            case "l":
                world.add(*late)
                late.clear()
            case "d" if pods := world.pods():
                world.delete(chance.choice(pods))
            case "r":
                world.restart(after=0.4)
            case "f":
                world.fail_over(after=0.4)
            case "s":
                name = f"node-{chance.randrange(3)}"
                world.patch(resource_slice(name, ()), {"spec": {"pool": {"resourceSliceCount": 2}}})
                world.advance(0.5)
                world.patch(resource_slice(name, ()), {"spec": {"pool": {"resourceSliceCount": 1}}})
        for _ in range(chance.randrange(60)):
            world.step()
        world.advance(chance.choice([0.1, 1, 8])) if chance.random() < 0.6 else None
    world.add(*late)
    world.fate = lambda write: Fate()
    world.until(lambda: all(each["status"]["phase"] == "Succeeded" for each in world.pods()))
    world.advance(10)
    real = world.cache.devices.real
    assert (world.devices_of(), real.assumed, real.reserved_for) == ([], {}, {})
    assert not any(use.counted or use.recorded for use in real.uses.values())
    assert_ledger_adds_up(world.cache)
