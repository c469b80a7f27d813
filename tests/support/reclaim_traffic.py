"""As traffic.py, where several queues reclaim at once from pods that take their time to stop."""

import random
from itertools import count

from tests.support.manifests import container, gang, job, node, pod, task_group
from tests.support.queues import budget, queue, queues_yaml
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
        leaves = [queue(name, guaranteed=cpu) for name, cpu in self.guaranteed.items()]
        leaves += [queue(name, max=chance.choice((None, None, 8))) for name in BORROWERS]
        self.world.configure(queues_yaml(*leaves, root={"properties": {"preemption.delay": "5s"}}))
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
        return self._pod(name, cpu=chance.randint(1, 4), annotations=marks, **fields)

    def _pod(self, name, **fields):
        return pod(name, app=name, **fields)

    def _add_large_work(self):
        for leaf in self.chance.sample(OWED, self.chance.randint(1, len(OWED))):
            name, owed = f"large-{next(self._numbers)}", self.guaranteed[leaf]
            cpu = self.chance.randint(1, min(owed, self.cpu))
            members = self.chance.randint(1, min(owed // cpu, self.nodes * (self.cpu // cpu)))
            fields = self._fields(leaf, self.chance.choice((3, 8, 20)))
            if members == 1:
                self.world.add(self._pod(name, cpu=cpu, **fields))
            else:
                marks = gang(task_group("workers", members, cpu=cpu), style="Wait")
                self.world.add(job(name, members, cpu=cpu, annotations=marks, **fields))
            self.watched[name] = name


class GuardedReclaimTraffic(ReclaimTraffic):
    """With host ports, priorities, budgets, fair share and a limit above all the queues."""

    def __init__(self, seed):
        super().__init__(seed)
        chance, size = self.chance, self.nodes * self.cpu
        features = ("ports", "priorities", "budgets", "fair share", "a common limit")
        self.has = {each for each in features if chance.random() < 0.4}
        properties = {"preemption.delay": "5s", "preemption.budget-patience": "25s"}
        properties |= {"preemption.within-queue": "enabled"} if "priorities" in self.has else {}
        properties |= {"fairshare.half-life": "1m"} if "fair share" in self.has else {}
        leaves = [
            queue(name, guaranteed=cpu, max=chance.choice((None, cpu, cpu + 2)))
            for name, cpu in self.guaranteed.items()
        ]
        leaves += [queue(name, max=chance.choice((None, None, 4))) for name in BORROWERS]
        most = max(size - 2, sum(self.guaranteed.values()))
        org = queue("org", *leaves, max=most if "a common limit" in self.has else None)
        self.world.configure(queues_yaml(org, root={"properties": properties}))
        self.world.add(budget("none", {"budget": "none"}, maxUnavailable=0))

    def _fields(self, leaf, run):
        chance, fields = self.chance, super()._fields(f"root.org.{leaf}", run)
        if "priorities" in self.has:
            fields["priority"] = chance.choice((0, 0, 10) if leaf in BORROWERS else (10, 20))
        if "budgets" in self.has and leaf in BORROWERS and chance.random() < 0.3:
            fields["labels"] = {"budget": "none"}
        return fields

    def _pod(self, name, *, cpu, **fields):
        has_a_port = "ports" in self.has and self.chance.random() < 0.4
        ports = {"ports": [{"containerPort": 80, "hostPort": 80}]} if has_a_port else {}
        return super()._pod(name, containers=[container(cpu=cpu, **ports)], **fields)
