from prometheus_client.parser import text_string_to_metric_families

from tests.support.manifests import pod
from tests.support.queues import queue, queues_yaml


async def test_queue_series_also_have_the_names_of_yunikorn_1_7(world, client):
    world.configure(queues_yaml(queue("ml", queue("a-b", max=4), queue("a_b"))))
    world.add_nodes(1)
    world.add(pod("one", app="one", cpu=3, queue="root.ml.a-b"))
    world.add(pod("two", app="two", cpu=2, queue="root.ml.a_b"))
    world.settle()

    text = await (await client.get("/metrics")).text()

    lines = text.splitlines()
    assert 'yunikorn_root_ml_queue_resource{resource="vcore",state="allocated"} 5000.0' in lines
    assert 'yunikorn_root_ml_a_b_queue_resource{resource="vcore",state="max"} 4000.0' in lines
    assert 'yunikorn_root_ml_a_b_queue_app{state="running"} 2.0' in lines
    assert 'yunikorn_queue_app{queue="root.ml.a-b",state="running"} 1.0' in lines
    families = [(each.name, each.type) for each in text_string_to_metric_families(text)]
    assert len(families) == len(set(families))
