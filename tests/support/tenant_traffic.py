"""Teams with guarantees, on a cluster that a tenant has filled and does all it can to keep."""

import json
import random
import re
from itertools import count

from reconciler.sandbox.objects import annotations_of, labels_of, name_of
from tests.support.invariants.pods import OURS
from tests.support.manifests import GPU, gang, node, pod, task_group
from tests.support.owners import Owners
from tests.support.queues import queue, queues_yaml, recorded_queue, submitted_by
from tests.support.tenant import COLLEAGUE, TENANT, Tenant
from tests.support.traffic import Traffic
from tests.support.victims import evicted
from tests.support.world import World

SHORT_TIMES = {
    "preemption.delay": "5s",
    "preemption.budget-patience": "25s",
    "preemption.max-grace": "15s",
}
_PROTECTIONS = ({"preemption.policy": "disabled"}, {"priority.offset": "100"})


class TenantTraffic(Traffic):
    """All that is watched fits its guarantee, so it must start and must never be evicted."""

    patience_seconds = 700

    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.world, self._numbers, self.watched = World(), count(), {}
        self.arrivals = sorted(chance.sample(range(1, 9), 3))
        self.nodes, self.gpus = chance.randint(2, 4), chance.choice((2, 4))
        self.own_share = chance.choice((0, 0, 1))  # the tenant's guarantee, which spoils a node
        rest = (self.nodes - self.own_share) * self.gpus
        self.guarantees = {"prod": chance.randint(2, rest)}
        if self.guarantees["prod"] < rest and chance.random() < 0.5:
            self.guarantees["research"] = rest - self.guarantees["prod"]
        self.world.configure(self._config())
        self.world.add(*(node(f"node-{n}", gpus=self.gpus) for n in range(self.nodes)))
        self.owners = Owners(self.world)
        self.tenant = Tenant(self.world, self.owners, chance, self.gpus)
        self._add_colleague()
        wanted = self.nodes * self.gpus + chance.choice((0, 1, self.gpus))
        while wanted > 0:
            wanted -= self.tenant.submit(min(wanted, self.most))

    def _config(self):
        chance, size = self.chance, self.nodes * self.gpus
        self.most = chance.choice((size, size, size - 1))
        own = {"time-limit.max": "60s"} if chance.random() < 0.2 else {}
        per_user = [{"limit": "each", "users": ["*"], "maxresources": {GPU: self.most}}]
        tenants = queue(
            TENANT,
            guaranteed={GPU: self.own_share} if self.own_share else None,
            properties=own,
            **chance.choice(({}, {"max": {GPU: self.most}}, {"limits": per_user})),
        )
        teams = (queue(name, guaranteed={GPU: n}) for name, n in self.guarantees.items())
        protected = queue("protected", properties=chance.choice(_PROTECTIONS))
        return queues_yaml(
            *teams, tenants, protected, queue("movers"), root={"properties": SHORT_TIMES}
        )

    def _add_colleague(self):
        """It asks for no GPU, in a queue that the tenant would like to be in."""
        leaf = self.chance.choice((TENANT, "protected"))
        marks = submitted_by(COLLEAGUE)
        self.world.add(
            pod(COLLEAGUE, app=COLLEAGUE, queue=leaf, namespace=TENANT, annotations=marks)
        )
        self.world.settle()

    def _small(self, name):
        """For movable jobs, which borrow beside the tenant."""
        return pod(name, gpus=1, queue="movers")

    def _stream(self):
        self.tenant.move()
        if next(self._numbers) < 6 and self.chance.random() < 0.1:
            name = f"protected-{next(self._numbers)}"
            self.owners.keep(pod(name, app=name, gpus=1, queue="protected", run_seconds=40))

    def _add_large_work(self):
        chance, name = self.chance, f"owed-{next(self._numbers)}"
        leaf = chance.choice(list(self.guarantees))
        spare = self.guarantees[leaf] - sum(n for at, n in self.watched.values() if at == leaf)
        if not spare:
            return
        gpus = chance.choice([each for each in (1, 2, 4) if each <= min(spare, self.gpus)])
        size = chance.randint(1, spare // gpus)
        marks = gang(task_group("workers", size, gpus=gpus), style="Wait")
        fields = {
            "app": name,
            "queue": leaf,
            "gpus": gpus,
            "priority": chance.choice((0, 0, -10, 10)),
            "run_seconds": chance.choice((3, 15)),
            "annotations": submitted_by(leaf) | chance.choice((marks, marks, {})),
        }
        self.owners.keep(*(pod(f"{name}-{n}", **fields) for n in range(size)))
        self.watched[name] = leaf, size * gpus

    def _give_up(self, pods):
        """Their owners replace them."""

    def _clean_up(self):
        for app in [app for app in self.watched if not self.owners.unfinished[app]]:
            del self.watched[app]
            self.world.delete(*self.world.pods(app))
        self.world.delete(*self.world.pods(phase="Failed"))
        self.world.settle()

    def run(self):
        seconds = super().run()
        wronged = [name for name in evicted(self.world) if name.startswith(("owed", "protected"))]
        assert not wronged, f"{wronged} were evicted."
        for kind, _, obj in self.world.history:
            if kind == "Pod" and labels_of(obj).get("team") == TENANT and "nodeName" in obj["spec"]:
                charged = (
                    recorded_queue(obj),
                    json.loads(annotations_of(obj)[OURS + "user"])["user"],
                )
                assert charged == (f"root.{TENANT}", TENANT), (
                    f"{name_of(obj)} counts for {charged}."
                )
        return seconds

    def violations(self):
        """I2 and I4 go by a gang's record, and only admission keeps that from being forged."""
        gangs = "|".join(self.tenant.forged)
        excused = re.compile(rf"I[24]: .*gang {TENANT}/({gangs})[ ,]")
        return [line for line in super().violations() if not excused.match(line)]
