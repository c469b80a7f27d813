"""Gangs where admission changes pods, and where nodes stop answering."""

from reconciler.sandbox.nodes import GPU
from tests.cluster.gangs.helpers import executors, limit_queues, run, workers
from tests.support.manifests import gang, pod, taint, task_group


async def test_a_gang_starts_on_gpu_nodes_whose_taint_only_admission_tolerates(cluster):
    await cluster.add_nodes(1)
    await cluster.add_nodes(1, gpus=2, taints=[taint(GPU, "present")])
    await cluster.start_scheduler()
    marks = gang(task_group("driver", 1), task_group("executors", 2, gpus=1))

    await run(cluster, pod("driver", app="etl", annotations=marks))
    await run(cluster, *executors("etl", 2, gpus=1))


async def test_a_member_stuck_on_an_unreachable_node_leaves_its_quota_to_its_replacement(cluster):
    await cluster.add_nodes(3, cpu=1)
    await limit_queues(cluster, team=2)
    await cluster.start_scheduler()
    first, second, replacement = workers("train", 2, range(3), queue="root.team")
    await run(cluster, first, second)

    await cluster.set_node_state(cluster.node_of(first), "Unreachable")
    await cluster.delete(first, grace_seconds=1)
    await run(cluster, replacement)
    assert cluster.phase_of(first) == "Running"
