"""A cluster on the virtual driver that measures the CPU of each step."""

import gc
import random
import time
from collections.abc import Sequence

from bench.stage import BenchError
from reconciler.controllers.writes import Computation, Write
from reconciler.kube.api import Json
from reconciler.model.tuning import Tuning
from reconciler.simulation.driver import Answer, Driver
from tests.support.manifests import config_map, manifest

ENDINGS = 60
_APART_SECONDS = 0.5
SETTLING_SECONDS = 45  # past the delays of reservations and preemption


class Cluster(Driver):
    def __init__(self, nodes: Sequence[Json], queues: str = "") -> None:
        super().__init__(Tuning())
        self.keys_per_turn, self.longest_ms, self._step_began = 64, 0.0, 0.0
        self.add(manifest("v1", "Namespace", "default"), *nodes)
        self.config = self.store.create(config_map("yunikorn-configs", {"queues.yaml": queues}))
        self.start()
        self.lead()
        self.longest_ms = 0.0

    def add(self, *objects: Json) -> list[Json]:
        return list(map(self.store.create, objects))

    def run(self, seconds: float) -> float:
        """Returns the CPU that it took, in ms."""
        end, before = self.now + seconds, time.process_time()
        self._step_began = before
        while self.step() or self.tick(end):
            self._end_step()
        if faults := self.engine.replica.tally["faults"]:
            raise BenchError(f"The scheduler met {faults} faults.")
        return 1000 * (time.process_time() - before)

    def send(self, write: Write, answer: Answer) -> None:
        if not isinstance(write, Computation):
            return super().send(write, answer)
        self._end_step()
        write.run()  # the daemon does it in a thread, so it counts as CPU but as no step
        self._step_began = time.process_time()
        return answer(None)

    def _end_step(self) -> None:
        began, self._step_began = self._step_began, time.process_time()
        self.longest_ms = max(self.longest_ms, 1000 * (self._step_began - began))

    def settle(self) -> None:
        gc.freeze()  # the store's objects are an API server's, and no burden on a real replica
        self.run(SETTLING_SECONDS)
        gc.collect()
        gc.freeze()

    def per_ending(self, running: list[Json]) -> float:
        self.settle()
        spent = 0.0
        for each in random.Random(0).sample(running, count := min(ENDINGS, len(running))):
            self.store.end(each)
            spent += self.run(_APART_SECONDS)
        return spent / count

    def count(self, prefix: str) -> int:
        return sum(n for name, n in self.engine.replica.tally.items() if name.startswith(prefix))
