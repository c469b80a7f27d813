"""As traffic.py, on GPU nodes in racks, with models, topologies, guarantees and fair share."""

import random
from itertools import count

from tests.support.fabric import LEVELS, MODEL, PREFERRED, REQUIRED, members, racks, segments
from tests.support.manifests import GPU, ZONE, pod
from tests.support.queues import queue, queues_yaml, submitted_by
from tests.support.traffic import LONGEST_RUN, QUEUES, Traffic
from tests.support.world import World

MODELS = ("H100", "A100")


class GpuTraffic(Traffic):
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.world, self._numbers, self.watched = World(topology_levels=LEVELS), count(), {}
        names = chance.sample(["a1", "a2", "a3", "b1"], chance.randint(2, 3))
        self.racks = {name: (chance.randint(1, 3), chance.choice(MODELS)) for name in names}
        self.pools = sorted({model for _, model in self.racks.values()})
        self.most = {
            name: {model: chance.choice((4, 6)) for model in MODELS if chance.random() < 0.3}
            for name in QUEUES
        }
        self.guaranteed, self.limits = chance.choice((None, *QUEUES)), chance.choice((0, 0.5, 1))
        memory = {"fairshare.half-life": "1m"} if chance.random() < 0.3 else {}
        leaves = (
            queue(
                name,
                max={f"{GPU}@{model}": most for model, most in self.most[name].items()},
                guaranteed={f"{GPU}@{self.pools[0]}": 1} if name == self.guaranteed else None,
                properties=memory,
            )
            for name in QUEUES
        )
        self.world.configure(queues_yaml(*leaves, root={"properties": memory}))
        for name, (size, model) in self.racks.items():
            self.world.add(*racks(gpus=2, labels={MODEL: model}, **{name: size}))

    def _fields(self, model, name, run):
        selector = {MODEL: model} if self.chance.random() < 0.4 else {}
        return super()._fields(model, name, run) | {"nodeSelector": selector}

    def _small(self, name):
        chance = self.chance
        run = chance.choice((4, 9, LONGEST_RUN))
        fields = self._fields(chance.choice(self.pools), chance.choice(QUEUES), run)
        return pod(name, app=name, gpus=1, annotations=submitted_by(chance.choice("uv")), **fields)

    def _add_large_work(self):
        """As large as one rack could hold, beside the guarantee that may go ahead of it."""
        chance, name = self.chance, f"large-{next(self._numbers)}"
        nodes, model = self.racks[chance.choice(sorted(self.racks))]
        leaf = chance.choice(QUEUES)
        nodes -= self.guaranteed not in (None, leaf)
        gpus = chance.choice((1, 2))
        if (most := min(2 * nodes, self.most[leaf].get(model, 99)) // gpus) < 2:
            return
        size = chance.randint(2, most)
        marks = chance.choice(
            (
                {},
                REQUIRED,
                PREFERRED | dict.fromkeys(REQUIRED, ZONE),
                PREFERRED | {"gang-reconciler/topology-wait": "30s"},
                REQUIRED if size % 2 else segments(2),
            )
        )
        fields = self._fields(model, leaf, chance.choice((1, 3, 8)))
        self.world.add(*members(name, size, marks, gpus=gpus, style="Wait", **fields))
        self.watched[name] = name
