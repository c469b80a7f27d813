"""A grace period stretches a time limit only so far, and no size of it does harm."""

import math

import pytest

from reconciler.model.pod import parse_pod
from reconciler.sandbox.objects import uid_of
from reconciler.simulation.store import merged
from tests.support.manifests import pod
from tests.support.queues import queue, queues_yaml
from tests.support.world import LOST, Fate

HOUR, WEEK = 3600, 7 * 86400
LIMITED = queue("a", properties={"time-limit.max": "1h", "preemption.max-grace": "5m"})


def test_deleting_ones_own_pod_slowly_does_not_stretch_the_maximum(world):
    world.configure(queues_yaml(LIMITED))
    world.add_nodes(1)
    world.add(pod("slow", queue="a", terminationGracePeriodSeconds=WEEK, stop_seconds=WEEK))
    world.fate = lambda write: LOST if getattr(write, "verb", "") == "patch" else Fate()
    world.advance(HOUR / 2)
    world.delete("slow", stop_seconds=WEEK)
    world.restart()
    took = world.until(lambda: not world.exists("slow"), within=2 * HOUR)
    assert took == pytest.approx(HOUR / 2 + 300, abs=2)


def test_a_pod_whose_deadline_cannot_be_set_is_deleted_past_the_maximum(world):
    world.configure(queues_yaml(LIMITED))
    world.add_nodes(1)
    world.fate = lambda write: LOST if getattr(write, "verb", "") == "patch" else Fate()
    world.add(pod("p", queue="a"))
    world.advance(10)
    world.patch("p", {"status": {"startTime": "2100-01-01T00:00:00Z"}})
    took = world.until(lambda: not world.exists("p"), within=2 * HOUR)
    assert took == pytest.approx(HOUR + 290, abs=2)
    assert world.events(reason="TimeLimit", action="Deleted")


@pytest.mark.parametrize(
    ("name", "limit", "grace", "counted"),
    [
        ("a", HOUR, 30, 30),
        ("a", HOUR, WEEK, 301),
        ("a", 600, 1800, 1800),
        ("b", HOUR, WEEK, WEEK),
        ("b", HOUR, 10**12, math.inf),
    ],
)
def test_the_grace_that_counts_after_a_limit(world, name, limit, grace, counted):
    world.configure(queues_yaml(LIMITED, queue("b")))
    world.add(pod("p", queue=name, terminationGracePeriodSeconds=grace))
    world.settle()
    cache, uid = world.cache, uid_of(world.pod("p"))
    assert cache.timing.grace_after_limit(cache.pods[uid], cache.apps.of_pod[uid], limit) == counted


def test_a_grace_period_that_overflows_does_not_end_in_the_past(world):
    world.add(pod("p"))
    meta = {"deletionTimestamp": "1900-01-01T00:00:00Z", "deletionGracePeriodSeconds": 10**10}
    parsed = parse_pod(merged(world.pod("p"), {"metadata": meta}), "yunikorn", world.now)
    assert parsed.gone_by > world.now + WEEK
