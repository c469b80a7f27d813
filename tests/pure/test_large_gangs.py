"""A large gang is looked at only now and then, and must lose nothing by that."""

from tests.cluster.gangs.helpers import driver
from tests.support.manifests import pod


def test_a_large_gang_that_loses_a_node_between_looks_still_goes_first(world):
    nodes = world.add_nodes(3, cpu=100)
    world.add(driver("spark", 299))
    world.until(lambda: world.node_of("spark-driver"))
    world.add(pod("rival"))
    world.settle()
    victim = next(node for node in nodes if node != world.node_of("spark-driver"))

    world.delete(
        world.node(victim), *(p for p in world.placeholders() if world.node_of(p) == victim)
    )
    world.add_nodes(1, cpu=100)
    world.advance(1)

    assert world.node_of("rival") is None
    assert len(world.placeholders(bound=True)) == 299
