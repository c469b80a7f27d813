"""Clusters of many tenants, each of which has a limit or nodes of its own, and work that waits."""

import random
from collections.abc import Sequence

from bench.report import Target
from bench.timed import Cluster
from reconciler.kube.api import Json
from tests.support.manifests import GPU, HOSTNAME, node, pod
from tests.support.queues import queue, queues_yaml, submitted_by

_WAITING_SIZES = (1, 1, 2, 4)


def teams(count: int) -> tuple[Cluster, list[Target]]:
    """Each queue is at its max, and nodes are free."""
    queues = queues_yaml(*(queue(f"team-{n}", max={GPU: 4}) for n in range(count)))
    marks = [{"queue": f"team-{n}"} for n in range(count)]
    cluster, spent = _per_ending(queues, marks, nodes=count, running=4)
    return cluster, [Target(f"{count:,} queues at their max: ms an ending", spent, 20)]


def users(count: int) -> tuple[Cluster, list[Target]]:
    """Past usage orders them. The nodes are full, and each user is near a limit."""
    limits = [{"limit": "each", "users": ["*"], "maxresources": {GPU: 10}}]
    queues = queues_yaml(queue("default", limits=limits, properties={"fairshare.half-life": "1d"}))
    marks = [{"annotations": submitted_by(f"user-{n}")} for n in range(count)]
    cluster, spent = _per_ending(queues, marks, nodes=count, running=8)
    return cluster, [Target(f"{count:,} users under fair share: ms an ending", spent, 60)]


def pools(count: int) -> tuple[Cluster, list[Target]]:
    """Each team selects one node, which is full."""
    queues = queues_yaml(*(queue(f"team-{n}") for n in range(count)))
    marks = [{"queue": f"team-{n}", "nodeSelector": {HOSTNAME: f"node-{n}"}} for n in range(count)]
    cluster, spent = _per_ending(queues, marks, nodes=count, running=8)
    return cluster, [Target(f"{count:,} teams on nodes of their own: ms an ending", spent, 20)]


def _per_ending(
    queues: str, marks: Sequence[Json], *, nodes: int, running: int
) -> tuple[Cluster, float]:
    cluster = Cluster([node(f"node-{n}", cpu=64, gpus=8) for n in range(nodes)], queues)
    chance = random.Random(0)

    def submit(prefix: str, sizes: Sequence[int]) -> list[Json]:
        return cluster.add(
            *(
                pod(
                    f"{prefix}-{tenant}-{n}",
                    gpus=gpus,
                    activeDeadlineSeconds=chance.randint(3600, 86_400),
                    **own,
                )
                for tenant, own in enumerate(marks)
                for n, gpus in enumerate(chance.sample(sizes, len(sizes)))
            )
        )

    first = submit("runs", [1] * running)
    cluster.run(1)
    submit("waits", _WAITING_SIZES)
    return cluster, cluster.per_ending(first)
