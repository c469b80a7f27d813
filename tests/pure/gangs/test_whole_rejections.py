"""A gang is rejected whole or not at all, and no pod is failed that would only be made again."""

import pytest

from reconciler.controllers.writes import PatchPod
from reconciler.simulation.store import merged
from tests.support import operators as op
from tests.support.manifests import gang, pod, task_group
from tests.support.operator_pods import submit
from tests.support.operators import GANG
from tests.support.queues import queue, queues_yaml
from tests.support.world import LOST, Fate


@pytest.fixture(autouse=True)
def small_queue(world):
    world.configure(queues_yaml(queue("default", max=3)))
    world.add_nodes(1)


def outcomes(world):
    return {(each["status"]["phase"], world.condition(each)["reason"]) for each in world.pods()}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "marks",
    [op.in_kueue("g", 3), {"app": "g", "annotations": gang(task_group("w", 3))}],
    ids=["a pod group", "task groups"],
)
def test_the_rest_of_a_gang_follows_the_first_pod_that_is_failed(world, marks, restart):
    world.fate = lambda w: LOST if isinstance(w, PatchPod) and w.pod.name != "large" else Fate()
    world.add(pod("a", **marks), pod("large", cpu=2, **marks), pod("b", **marks))
    world.until(lambda: world.phase_of("large") == "Failed")
    world.fate = lambda write: Fate()
    world.restart() if restart else None
    world.advance(60)
    assert outcomes(world) == {("Failed", "ApplicationRejected")}
    assert not world.placeholders()


def test_a_gang_that_is_sent_again_is_judged_afresh(world):
    world.add(*(pod(name, cpu=2, **op.in_kueue("g", 2)) for name in "ab"))
    world.advance(1)
    for name in "cd":
        world.add(pod(name, **op.in_kueue("g", 2)))
        world.advance(1)
    assert len(world.running()) == 2


@pytest.mark.parametrize(
    "workload",
    [
        op.ray_cluster("g", 3),
        op.jobset("g", op.replicated_job("w", 2, 2)),
        op.training_job("PyTorchJob"),  # under OnFailure, its operator replaces a failed pod
    ],
    ids=lambda workload: workload["kind"],
)
def test_an_operators_gang_waits_for_its_queue_to_grow(world, workload):
    submit(world, merged(workload, {"metadata": {"annotations": GANG}}))
    world.advance(60)
    assert outcomes(world) == {("Pending", "ApplicationRejected")}
    assert "the max of queue root.default is 3" in world.why_pending(world.pods()[0])

    world.configure(queues_yaml(queue("default", max=4)))
    world.advance(5)
    assert len(world.running()) == 4


def test_no_member_is_failed_if_one_would_be_made_again(world):
    members = [pod(name, cpu=2, **op.in_kueue("g", 2)) for name in "ab"]
    world.add(members[0], op.owned_by(members[1], "Unheard", "g"))
    world.advance(60)
    assert outcomes(world) == {("Pending", "ApplicationRejected")}
