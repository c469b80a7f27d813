"""An application whose declaration changes while pods of the old one are still about."""

import pytest

from tests.cluster.gangs.helpers import driver, nodes_of, requests_of, workers
from tests.support.manifests import pod


@pytest.mark.parametrize("nodes", [0, 1], ids=["waiting", "started"])
def test_a_job_sent_again_with_other_groups_inherits_no_placeholder(world, nodes):
    world.add_nodes(nodes)
    world.add(driver("spark", 2))
    world.advance(5)
    assert len(world.placeholders()) == 2
    world.delete("spark-driver")
    world.advance(1)

    world.add(driver("spark", 2, declared={"cpu": 3, "nodeSelector": {"disk": "ssd"}}))
    world.advance(5)
    assert world.bound("spark") == world.placeholders(bound=True) == []
    (fast,) = world.add_nodes(1, labels={"disk": "ssd"})
    world.advance(5)

    assert world.node_of("spark-driver")
    assert nodes_of(world, world.placeholders()) == [fast] * 2
    assert list(map(requests_of, world.placeholders())) == [{"cpu": "3"}] * 2


def test_a_rolling_update_to_a_larger_gang_fails_no_pod(world):
    world.add_nodes(1)
    world.add(*workers("web", 2, style="Hard", timeout=60))
    world.advance(600)
    world.add(*workers("web", 4, [2, 3], style="Hard", timeout=60))
    world.advance(1)

    world.delete("web-0", "web-1")
    world.add(*workers("web", 4, [4, 5], style="Hard", timeout=60))
    world.advance(1)

    assert len(world.running("web")) == 4


def test_a_waiting_gang_goes_by_its_corrected_annotation(world):
    world.add_nodes(1, cpu=3)
    world.add(driver("spark", 20))
    world.advance(5)

    world.patch("spark-driver", {"metadata": driver("spark", 2)["metadata"]})
    world.advance(5)

    assert world.node_of("spark-driver")
    assert len(world.placeholders()) == len(world.placeholders(bound=True)) == 2


def test_a_pod_with_only_the_gangs_id_does_not_keep_its_placeholders_alive(world):
    world.add_nodes(1)
    world.add(driver("spark", 2), pod("history-server", app="spark"))
    world.advance(5)

    world.finish("spark-driver")

    assert world.until(lambda: not world.placeholders()) == pytest.approx(15, abs=0.1)
    assert world.phase_of("history-server") == "Running"
