"""What Volcano's controller and its users put on pods and groups."""

import pytest

from reconciler.sandbox.objects import annotations_of, uid_of
from tests.support import operators as op
from tests.support.manifests import job, pod, pods
from tests.support.operators import GANG, VOLCANO
from tests.support.queues import queue, queues_yaml

pytestmark = pytest.mark.tuning(other_scheduler_names="volcano")
NAMED = {"schedulerName": "volcano"}


def group_by_owner(world, minimum, *, pause=0.05):
    """As the controller does for pods with no group: it makes one, then names it on each."""
    members = [each for each in world.pods() if "ownerReferences" in each["metadata"]]
    name = f"podgroup-{members[0]['metadata']['ownerReferences'][0]['uid']}"
    world.advance(0.05)
    world.add(op.pod_group(VOLCANO, name, minMember=minimum, minResources={"cpu": str(minimum)}))
    for each in members:
        world.advance(pause)
        world.patch(each, {"metadata": op.in_volcano(name)})


def assert_waits_whole(world):
    world.advance(60)
    assert not world.bound()
    world.add_nodes(1, cpu=1)
    world.advance(5)
    assert len(world.running()) == 4


@pytest.mark.parametrize("by", ["mark", "queue"])
def test_the_controllers_group_of_one_does_not_cancel_a_gang(world, by):
    world.add_nodes(3, cpu=1)
    infer = "enabled" if by == "queue" else "disabled"
    world.configure(queues_yaml(queue("default", properties={"gang.infer": infer})))
    world.add(job("g", 4, app=None, annotations=GANG if by == "mark" else {}, **NAMED))
    group_by_owner(world, 1)
    assert_waits_whole(world)


@pytest.mark.parametrize(
    "objects",
    [[job("g", 4, app=None, **NAMED)], op.replicas("g", "a", range(4), **NAMED)],
    ids=["Job", "Deployment"],
)
@pytest.mark.parametrize("pause", [0.05, 10])
def test_no_pod_starts_before_the_controller_has_said_how_many_must(world, objects, pause):
    world.add_nodes(3, cpu=1)
    world.add(*objects)
    group_by_owner(world, 4, pause=pause)
    assert_waits_whole(world)


def test_the_controllers_group_of_one_makes_no_gang(world):
    world.add_nodes(1)
    world.add(job("sweep", 4, app=None, **NAMED))
    group_by_owner(world, 1)
    world.advance(1)
    assert len(world.running()) == 4
    assert not list(world.board.gangs)


def test_pods_start_singly_where_the_controller_does_not_run(world):
    world.add_nodes(3, cpu=1)
    world.add(job("g", 4, app=None, **NAMED))
    world.advance(3)
    assert len(world.running()) == 3


@pytest.mark.parametrize("key", ["scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"])
def test_pods_run_in_the_queue_that_they_name_for_volcano(world, key):
    world.configure(queues_yaml(queue("default"), queue("ml", max=2)))
    world.add_nodes(1)
    world.add(*op.replicas("g", "a", range(3), annotations={key: "ml"}, **NAMED))
    world.add(pod("lone", annotations={key: "ml"}, cpu=None, **NAMED))
    group_by_owner(world, 1)
    world.advance(5)
    assert [annotations_of(p)["gang-reconciler/queue"] for p in world.running()] == ["root.ml"] * 3


def test_a_pod_that_is_not_preemptable_is_the_last_victim(world):
    world.configure(queues_yaml(queue("a"), queue("b", guaranteed=1)))
    world.add_nodes(1, cpu=2)
    world.add(pod("older", queue="root.a"))
    world.advance(1)
    world.add(pod("kept", queue="root.a", annotations={"volcano.sh/preemptable": "false"}))
    world.advance(1)
    kept = uid_of(world.pod("kept"))
    world.add(pod("urgent", queue="root.b"))
    world.until(lambda: world.node_of("urgent"))
    assert kept in map(uid_of, world.running())


def test_a_hard_topology_with_no_tier_constrains_nothing(world):
    for clique in "ab":
        world.add_nodes(1, cpu=1, labels={"nvidia.com/gpu.clique": clique})
    world.add(op.pod_group(VOLCANO, "g", minMember=2, networkTopology={"mode": "hard"}))
    world.add(*pods("g", 2, **op.in_volcano("g")))
    world.advance(5)
    assert len(world.running()) == 2


def test_a_job_with_fewer_available_than_replicas_gets_no_warning(world):
    world.add_nodes(1)
    sizes = {"minMember": 3, "minTaskMember": {"web": 6}, "minResources": {"cpu": "3"}}
    world.add(op.pod_group(VOLCANO, "g", **sizes), *pods("g", 6, **op.in_volcano("g", "web")))
    world.advance(5)
    assert len(world.running()) == 6
    assert not world.events(type="Warning")


def test_a_volcano_jobs_last_pod_is_replaced_after_the_others_have_succeeded(world):
    def member(name):
        made = pod(name, labels={"volcano.sh/job-name": "g"}, **op.in_volcano("g", "w"))
        return op.owned_by(made, "Job", "g")

    world.add_nodes(1)
    world.add(op.pod_group(VOLCANO, "g", minMember=2, minTaskMember={"w": 2}))
    world.add(member("a"), member("b"))
    world.advance(1)
    world.finish("a")
    world.delete("b")
    world.advance(1)
    world.add(member("b"))
    world.advance(20)
    assert world.node_of("b")
