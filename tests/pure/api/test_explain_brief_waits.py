"""Waits that are normally over in a moment have an explanation too."""

from reconciler.controllers.binding import Binding
from reconciler.controllers.writes import CreatePlaceholder
from reconciler.scheduler.explain import explain
from tests.support.manifests import gang, gang_job, pod, task_group
from tests.support.world import LOST, Fate


def why(world, name):
    uid = world.pod(name)["metadata"]["uid"]
    return explain(world.board, world.cache.pods[uid], world.now)


def test_a_pod_that_has_not_been_tried_yet_is_in_line(world):
    world.add_nodes(1)
    world.add(pod("p"))
    while not world.board.backlog.asks:
        world.step()
    assert why(world, "p")["reason"] == "InLine"


def test_a_member_whose_declaration_has_not_come(world):
    world.add(pod("worker", app="job", annotations=gang(member_of="workers")))
    world.settle()
    assert why(world, "worker")["message"].startswith("Waiting for a declaration: 0 pods of")


def test_a_gang_whose_placeholders_are_being_made(world):
    world.fate = lambda write: LOST if isinstance(write, CreatePlaceholder) else Fate()
    world.add_nodes(1)
    world.add(gang_job("job", members=3, parallelism=1))
    world.advance(2)
    assert why(world, "job-0")["message"] == "Securing the gang's room: 3 of 3 slots have a node"


def test_a_gang_that_backs_off_after_a_timeout(world):
    marks = gang(task_group("workers", 2, cpu=8), style="Hard", timeout=10)
    world.add_nodes(1)
    world.add(pod("first", cpu=8, app="job", annotations=marks))
    world.until(lambda: world.phase_of("first") == "Failed")
    world.add(pod("second", cpu=8, app="job", annotations=marks))
    world.settle()
    assert "1 in a row timed out; attempt 2 begins in 2 s" in why(world, "second")["message"]


def test_a_gang_whose_doubtful_binding_went_to_a_node_that_is_gone(world):
    world.add_nodes(1)
    world.fate = lambda write: LOST if isinstance(write, Binding) else Fate()
    world.add(gang_job("job", members=2))
    world.settle()
    world.fate = lambda write: LOST
    world.delete(world.node("node-0"))
    world.settle()
    assert why(world, "job-0")["message"] == "Settling a binding: 2 in doubt"
