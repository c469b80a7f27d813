"""A large gang is looked at only now and then, and must lose nothing by that."""

from tests.cluster.gangs.helpers import driver
from tests.support.fabric import MODEL, PREFERRED, rack_of, racks
from tests.support.manifests import gang, pod, task_group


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


def test_many_groups_fill_the_fewest_racks_though_each_keeps_to_one_model(world):
    for n in range(8):
        model = {MODEL: ("H100", "A100")[n % 2]}
        world.add(*racks(labels=model, **{f"a{n}": 5}))
    groups = (task_group(f"w{n}", 4, gpus=1, cpu=f"{100 + n}m") for n in range(60))
    marks = gang(task_group("d", 1, cpu="1m"), *groups) | PREFERRED
    world.add(pod("d", app="j", cpu="1m", annotations=marks))
    world.advance(5)

    assert len({rack_of(each) for each in world.placeholders(bound=True)}) == 6
