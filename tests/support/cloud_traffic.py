"""A cluster that grows from nothing under bursts of work, and shrinks back."""

import random

from reconciler.kube import kinds
from reconciler.sandbox.objects import name_of
from tests.support.clouds import IN_ONE_ZONE, autoscale, group, training
from tests.support.manifests import pod, pods
from tests.support.movable_jobs import add_movable_job
from tests.support.queues import queue, queues_yaml
from tests.support.world import World

_ZONES = ("a", "b", "c")


class CloudTraffic:
    """All work starts, no node stays, and few are bought that no pod runs on."""

    movable_jobs = 0  # that come before the other work

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        world = self.world = World()
        limit = {"nvidia.com/gpu": chance.choice((32, 64))}
        world.configure(queues_yaml(queue("open"), queue("limited", max=limit)))
        for zone in chance.sample(_ZONES, chance.randint(0, 3)):
            world.add_nodes(1, cpu="100m", zone=zone)
        self._fixed = len(world.all(kinds.NODES))
        groups = [
            group(
                f"{str(model).lower()}-{zone}",
                model=model,
                zones=(zone,),
                most=chance.choice((4, 20)),
                boot_seconds=chance.choice((60, 300)),
                fails="no capacity" if zone == "a" and chance.random() < 0.3 else None,
            )
            for model in chance.choice(((None,), ("H100",), ("A100", "H100")))
            for zone in _ZONES
        ]
        self.autoscaler = autoscale(world, *groups, requests=chance.choice((None, "answered")))

    def run(self):
        world, chance = self.world, self.chance
        for number in range(8):
            if number < self.movable_jobs:
                like = pod(name := f"movable-{number}", gpus=chance.choice((1, 5)), queue="open")
                add_movable_job(world, chance, name, like)
            self._submit(f"job-{number}")
            world.advance(chance.choice((1, 30, 200, 1500)))
            if chance.random() < 0.2:
                chance.choice((world.fail_over, world.restart))()
        world.until(lambda: not world.pods(phase="Pending"), within=6 * 3600)
        world.until(lambda: len(world.all(kinds.NODES)) == self._fixed)
        world.advance(1200)
        assert not world.placeholders()
        assert not world.all(kinds.PROVISIONING_REQUESTS)
        assert not self.autoscaler.cloud.running
        failed = [name_of(each) for each in world.pods(phase="Failed")]
        assert not failed
        used = {world.node_of(each) for each in world.pods()}
        assert len(self.autoscaler.cloud.machines) <= 2 * len(used) + 4

    def violations(self):
        return self.world.violations()

    def _submit(self, name):
        chance, run = self.chance, self.chance.choice((60, 400, 1500))
        fields = {"queue": chance.choice(("open", "limited")), "run_seconds": run}
        fields |= chance.choice(({}, {"activeDeadlineSeconds": run + 10}))
        if chance.random() < 0.3:
            self.world.add(*pods(name, chance.randint(1, 3), gpus=chance.choice((1, 8)), **fields))
        else:
            marks = chance.choice((IN_ONE_ZONE, IN_ONE_ZONE, {}))
            self.world.add(training(name, chance.randint(2, 4), annotations=marks, **fields))
