from tests.support.job_controllers import running
from tests.support.manifests import pod
from tests.support.queues import queue, queues_yaml

LIMIT = "gang-reconciler/time-limit"


def shared_cluster(world, nodes=4, **properties):
    """Each node fits one pod. Queue `owner` is guaranteed them all, and `default` borrows."""
    tree = queue("default", properties=properties), queue("owner", guaranteed=nodes)
    world.configure(queues_yaml(*tree, root={"properties": {"preemption.delay": "1s"}}))
    world.add_nodes(nodes, cpu=1)


def started(world, controller, size=4):
    world.until(lambda: len(running(controller)) == size, within=60)
    return controller


def intrude(world, name, *, run_seconds=20, count=1):
    """Have so many guaranteed pods preempt, and wait until they run."""
    names = [f"{name}-{index}" for index in range(count)]
    world.add(*(pod(each, queue="owner", run_seconds=run_seconds) for each in names))
    world.until(lambda: all(map(world.node_of, names)), within=120)
    return names


def reasons(world, pods):
    waits = (world.board.reports.waits.get(each["metadata"]["uid"]) for each in pods)
    return {wait.reason for wait in waits if wait}
