"""A guarantee is met whatever a borrower sets on its pods."""

import pytest

from reconciler.controllers.writes import PatchPod
from reconciler.simulation.store import refusal
from tests.support.manifests import GPU, gang_job, manifest, pod, pods
from tests.support.queues import queue, queues_yaml
from tests.support.victims import evicted
from tests.support.world import Fate

WEEK = 7 * 86_400
SLOW = {"terminationGracePeriodSeconds": WEEK, "stop_seconds": WEEK}


def lend(world, nodes, *work, **borrower):
    world.configure(queues_yaml(queue("owed", guaranteed={GPU: 8}), queue("b", **borrower)))
    world.add_nodes(nodes, gpus=8)
    for each in work:
        world.add(each)
        world.advance(2)


def reclaim(world, **fields):
    """Returns the seconds until the queue has its guarantee."""
    world.add(pod("owed", gpus=8, queue="owed", **fields))
    return world.until(lambda: world.node_of("owed"), within=WEEK)


def test_priority_only_orders_the_victims(world):
    work = (pod(f"p{n}", gpus=8, queue="b", priority=n * 10**9) for n in (1, 2))
    lend(world, 2, *work)
    assert reclaim(world, priority=-5) < 35
    assert evicted(world) == ["p1"]


def test_quick_victims_go_first(world):
    lend(
        world,
        2,
        pod("quick", gpus=8, queue="b", priority=9),
        pod("slow", gpus=8, queue="b", **SLOW),
    )
    assert reclaim(world) < 35
    assert evicted(world) == ["quick"]


@pytest.mark.parametrize(("properties", "cap"), [({}, 600), ({"preemption.max-grace": "1h"}, 3600)])
def test_a_victims_grace_is_capped(world, properties, cap):
    lend(world, 1, pod("slow", gpus=8, queue="b", **SLOW), properties=properties)
    assert reclaim(world) == pytest.approx(30 + cap, abs=2)


def test_so_is_that_of_a_pod_which_its_owner_has_deleted(world):
    lend(world, 2, pod("slow", gpus=8, queue="b", **SLOW), pod("live", gpus=8, queue="b"))
    world.delete("slow", stop_seconds=WEEK)
    world.advance(100)
    assert reclaim(world) == pytest.approx(500, abs=2)
    assert evicted(world) == ["slow"]


def test_a_long_grace_is_left_alone_where_the_operator_protects_it(world):
    safe = {"preemption.policy": "disabled"}
    lend(world, 1, pod("slow", gpus=8, queue="b", **SLOW), properties=safe)
    world.delete("slow", stop_seconds=7200)
    assert reclaim(world) == pytest.approx(7200, abs=2)


def test_the_room_of_a_borrower_that_leaves_is_not_passed_to_its_next_pod(world):
    lend(world, 1, pod("first", gpus=8, queue="b", terminationGracePeriodSeconds=300))
    world.delete("first", stop_seconds=200)
    world.add(pod("next", gpus=8, queue="b", priority=1000))
    assert reclaim(world) == pytest.approx(200, abs=2)
    assert not evicted(world)


@pytest.mark.parametrize("gangs", [[4], [2, 2]], ids=str)
@pytest.mark.parametrize("cpu", [1, 8], ids=["only GPUs", "CPUs too"])
def test_a_gang_is_not_safe_for_being_larger_than_what_its_queue_has_borrowed(world, gangs, cpu):
    jobs = (gang_job(f"g{n}", size, gpus=8, cpu=cpu, queue="b") for n, size in enumerate(gangs))
    lend(world, 4, *jobs, guaranteed={GPU: 24})
    assert reclaim(world) < 35
    assert len(evicted(world)) == gangs[0]


def test_a_gang_within_its_guarantee_does_not_pay_for_a_small_borrower(world):
    lend(world, 3, gang_job("g", 2, gpus=8, queue="b"), guaranteed={GPU: 16})
    world.add(
        pod("small", gpus=1, queue="b"), pod("foreign", gpus=1, node="node-2", schedulerName="x")
    )
    world.advance(5)
    world.add(pod("owed", gpus=8, queue="owed"))
    world.advance(600)
    assert len(world.running("g")) == 2
    assert not evicted(world)


@pytest.mark.parametrize("guaranteed", [1, 4])
def test_a_gang_is_not_safe_behind_a_pod_that_uses_up_what_its_queue_can_spare(world, guaranteed):
    world.configure(queues_yaml(queue("a", guaranteed=8), queue("b", guaranteed=guaranteed)))
    world.add_nodes(3, cpu=4)
    world.add(gang_job("large", 2, cpu=4, queue="b"), pod("small", cpu=guaranteed, queue="b"))
    world.advance(5)
    world.add(gang_job("owed", 2, cpu=4, queue="a"))
    world.until(lambda: len(world.bound("owed")) == 2, within=60)
    assert sorted(evicted(world)) == ["large-0", "large-1"]


def test_a_gang_that_takes_no_annotation_still_goes(world):
    lend(world, 2, gang_job("g", 2, gpus=8, queue="b"))
    too_long = Fate(None, refusal(422))
    world.fate = lambda w: too_long if isinstance(w, PatchPod) and w.pod.node else Fate()
    assert reclaim(world) < 40
    assert world.spoilt_writes


def test_a_new_member_does_not_make_a_gang_young_again(world):
    marks = {"app": "g", "queue": "b", "gpus": 8, "annotations": {"gang-reconciler/gang": "2"}}
    lend(world, 2, *pods("g", 2, **marks), properties={"preemption.min-runtime": "1h"})
    world.advance(3600)
    world.delete("g-1")
    world.add(pod("g-2", **marks))
    world.until(lambda: world.node_of("g-2"))
    assert reclaim(world) < 35


def test_events_name_no_work_of_another_namespace(world):
    world.add(manifest("v1", "Namespace", "theirs"))
    lend(world, 1, pod("secret", gpus=8, queue="b", namespace="theirs"))
    reclaim(world)
    (to_victim,), (to_asker,) = (world.events(reason=r) for r in ("Preempted", "Preempting"))
    assert "for a pod in queue root.owed" in to_victim["note"]
    assert to_asker["note"].endswith(": 1 pod(s) of other namespaces")
