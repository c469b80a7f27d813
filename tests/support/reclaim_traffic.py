"""As traffic.py, where several queues reclaim at once from pods that take their time to stop."""

import random
from itertools import count

from tests.support.manifests import gang, job, node, pod, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.traffic import Traffic
from tests.support.world import World

OWED, BORROWERS = ("a", "b", "c"), ("x", "y")
_GRACE = 30


class ReclaimTraffic(Traffic):
    """The stream only borrows. All that is watched comes to queues with a guarantee."""

    arrivals = (2, 3, 4, 5, 7, 9)

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.world, self._numbers, self.watched = World(), count(), {}
        self.nodes, self.cpu = chance.randint(1, 3), chance.choice((6, 8))
        self.guaranteed = {name: chance.randint(1, self.nodes * self.cpu // 3) for name in OWED}
        self.limits, self.lends = chance.choice((0, 0.5, 1)), chance.choice((0, 0, 0.3))
        properties = {"preemption.delay": "5s"}
        self.world.configure(
            queues_yaml(
                *(queue(name, guaranteed=cpu) for name, cpu in self.guaranteed.items()),
                *(queue(name, max=chance.choice((None, None, 8))) for name in BORROWERS),
                root={"properties": properties},
            )
        )
        self.world.add(*(node(f"node-{n}", cpu=self.cpu) for n in range(self.nodes)))

    def _fields(self, leaf, run):
        limited = self.chance.random() < self.limits
        return {
            "queue": leaf,
            "run_seconds": run,
            "stop_seconds": self.chance.choice((0, 3, 12, _GRACE - 1)),
            "terminationGracePeriodSeconds": _GRACE,
            **({"activeDeadlineSeconds": run + self.chance.choice((1, 30))} if limited else {}),
        }

    def _small(self, name):
        chance = self.chance
        marks = {"gang-reconciler/opportunistic": "true"} if chance.random() < self.lends else {}
        fields = self._fields(chance.choice(BORROWERS), chance.choice((9, 45, 90)))
        return pod(name, app=name, cpu=chance.randint(1, 4), annotations=marks, **fields)

    def _add_large_work(self):
        for leaf in self.chance.sample(OWED, self.chance.randint(1, len(OWED))):
            name, owed = f"large-{next(self._numbers)}", self.guaranteed[leaf]
            cpu = self.chance.randint(1, min(owed, self.cpu))
            members = self.chance.randint(1, min(owed // cpu, self.nodes * (self.cpu // cpu)))
            fields = self._fields(leaf, self.chance.choice((3, 8, 20)))
            if members == 1:
                self.world.add(pod(name, app=name, cpu=cpu, **fields))
            else:
                marks = gang(task_group("workers", members, cpu=cpu), style="Wait")
                self.world.add(job(name, members, cpu=cpu, annotations=marks, **fields))
            self.watched[name] = name
