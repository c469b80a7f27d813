"""The classic policies: first-come-first-served, EASY backfilling, and first-fit.

The first two go by a count of processors or GPUs. A count has no fragments, so on nodes of several
GPUs this flatters them.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice

from reconciler.kube.api import Json
from reconciler.simulation.jobs import Job
from reconciler.simulation.nodes import UsableCapacity
from reconciler.simulation.replay import JobResult, Replayed
from reconciler.simulation.summary import main_resource, size_of

MUST_BE_NONE = ("gangsStartedInPart", "brokenPromises", "engineFaults", "neverStarted")


def replay(jobs: Sequence[Job], nodes: Sequence[Json], *, backfill: bool) -> Replayed:
    capacity = UsableCapacity(nodes)
    results = [JobResult(job, "root.default") for job in sorted(jobs, key=lambda job: job.submit)]
    replayed = Replayed(results, [], capacity.nodes, capacity.total, Counter())
    machine = _Machine(main_resource(replayed), capacity)
    coming, waiting = deque(results), deque[JobResult]()
    while coming or waiting:
        next_end = machine.running[0][0] if machine.running else math.inf
        machine.advance(min(coming[0].job.submit if coming else math.inf, next_end))
        while coming and coming[0].job.submit <= machine.now:
            waiting.append(coming.popleft())
        while waiting and machine.size(waiting[0]) <= machine.free:
            machine.start(waiting.popleft())
        if backfill and waiting:
            _backfill(machine, waiting)
    return replayed


def first_fit(jobs: Sequence[Job], nodes: Sequence[Json]) -> Replayed:
    """In the order of their age, start all jobs that fit whole. Nothing is reserved."""
    capacity = UsableCapacity(nodes)
    results = [JobResult(job, "root.default") for job in sorted(jobs, key=lambda job: job.submit)]
    replayed = Replayed(results, [], capacity.nodes, capacity.total, Counter())
    resource = main_resource(replayed)
    free = [capacity.total[resource] // len(nodes)] * len(nodes)
    coming, waiting, running = (
        deque(results),
        list[JobResult](),
        list[tuple[float, list[int], int]](),
    )
    while coming or waiting:
        next_end = running[0][0] if running else math.inf
        now = min(coming[0].job.submit if coming else math.inf, next_end)
        while running and running[0][0] <= now:
            _, taken, each = heapq.heappop(running)
            for node in taken:
                free[node] += each
        while coming and coming[0].job.submit <= now:
            waiting.append(coming.popleft())
        for result in list(waiting):
            job, each = result.job, result.job.requests[resource]
            slots = (node for node, left in enumerate(free) for _ in range(left // each))
            if len(taken := list(islice(slots, job.members))) == job.members:
                for node in taken:
                    free[node] -= each
                result.start, result.end = now, now + min(job.run, job.limit or math.inf)
                heapq.heappush(running, (result.end, taken, each))
                waiting.remove(result)
    return replayed


class _Machine:
    def __init__(self, resource: str, capacity: UsableCapacity) -> None:
        self._resource, self.free, self.now = resource, capacity.total[resource], 0.0
        self.running: list[tuple[float, float, int]] = []  # the end, that by the limit, the size

    def size(self, result: JobResult) -> int:
        return size_of(result.job, self._resource)

    def start(self, result: JobResult) -> None:
        limit = result.job.limit or math.inf
        result.start, result.end = self.now, self.now + min(result.job.run, limit)
        heapq.heappush(self.running, (result.end, self.now + limit, self.size(result)))
        self.free -= self.size(result)

    def advance(self, now: float) -> None:
        self.now = now
        while self.running and self.running[0][0] <= now:
            self.free += heapq.heappop(self.running)[2]


def _backfill(machine: _Machine, waiting: deque[JobResult]) -> None:
    """Later jobs start if, by the limits, they do not delay the first."""
    spare, start = machine.free - machine.size(waiting[0]), machine.now
    for _, by_limit, size in sorted(machine.running, key=lambda each: each[1]):
        if spare >= 0 and by_limit > start:
            break
        spare, start = spare + size, by_limit
    for result in list(islice(waiting, 1, None)):
        size, in_time = machine.size(result), machine.now + (result.job.limit or math.inf) <= start
        if size <= machine.free and (in_time or size <= spare):
            spare -= 0 if in_time else size
            machine.start(result)
            waiting.remove(result)
