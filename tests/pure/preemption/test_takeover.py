from tests.support.manifests import gang, pod, pods, task_group
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted


def test_a_successor_keeps_for_a_gang_the_room_that_its_victims_have_left(world):
    world.add_nodes(3, cpu=1)
    world.configure(queues_yaml(queue("lender"), queue("owner", guaranteed=3)))
    pair = {"annotations": gang(task_group("workers", 2))}
    world.add(*pods("victim", 2, app="victims", queue="lender", stop_seconds=5, **pair))
    world.add(pod("spared", queue="lender"))
    world.advance(1)
    world.add(*pods("worker", 2, app="workers", queue="owner", **pair))
    world.until(lambda: len(evicted(world)) == 2)
    world.patch("worker-0", {"metadata": {"labels": {"last": "written"}}})

    world.add(pod("rival", queue="lender", priority=1000))
    world.restart(after=10)
    world.advance(60)

    assert len(world.running("workers")) == 2
    assert sorted(evicted(world)) == ["victim-0", "victim-1"]
