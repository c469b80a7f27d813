"""A pod counts for its creator and its queue, whatever is written on it later."""

import pytest

from reconciler.model.tuning import Tuning
from reconciler.sandbox.objects import name_of, uid_of
from reconciler.simulation.store import merged
from reconciler.state.cache import Cache
from tests.support.manifests import (
    APP_ID,
    GPU,
    QUEUE,
    TASK_GROUP_NAME,
    container,
    gang,
    pod,
    pods,
    task_group,
)
from tests.support.queues import queue, queues_yaml, recorded_queue, submitted_by

ANA, BOB = submitted_by("ana"), submitted_by("bob")


def names(objects):
    return list(map(name_of, objects))


def payer(world, name):
    account = world.cache.apps.of_pod[uid_of(world.pod(name))].account
    return account.queue.path, account.user.name


@pytest.fixture(params=["settle", "fail_over", "restart"])
def carry_on(request, world):
    def go():
        world.settle()
        getattr(world, request.param)()
        world.advance(5)

    return go


@pytest.mark.parametrize("labels", [{APP_ID: "home"}, {APP_ID: None, QUEUE: "cpu"}])
@pytest.mark.parametrize("node", [None, "node-0"])
def test_relabelling_a_running_pod_frees_no_quota(world, carry_on, labels, node):
    world.configure(queues_yaml(queue("gpu", max={GPU: 8}), queue("cpu", max={GPU: 0})))
    world.add_nodes(2, gpus=8)
    world.add(pod("anchor", app="home", queue="cpu"))
    world.add(pod("first", app="first", queue="gpu", gpus=8, node=node))
    world.settle()
    world.add(pod("second", app="second", queue="gpu", gpus=8))
    world.patch("first", {"metadata": {"labels": labels}})
    carry_on()
    assert names(world.bound()) == ["anchor", "first"]
    assert [payer(world, name)[0] for name in ("anchor", "first")] == ["root.cpu", "root.gpu"]


def test_quota_comes_free_when_a_pod_that_names_another_queue_ends(world, carry_on):
    world.configure(queues_yaml(queue("small", max=1), queue("other")))
    world.add_nodes(1)
    world.add(pod("first", app="a", queue="small"))
    world.settle()
    world.patch("first", {"metadata": {"labels": {QUEUE: "other"}}})
    carry_on()
    world.add(pod("second", app="b", queue="small"))
    world.advance(10)
    assert not world.node_of("second")

    world.finish("first")
    world.settle()

    assert world.node_of("second")


@pytest.mark.parametrize(
    "change",
    [
        {"labels": {APP_ID: "another"}},
        {"labels": {APP_ID: None}},
        {"annotations": {TASK_GROUP_NAME: "another"}},
    ],
)
def test_a_relabelled_member_stays_in_its_gang(world, carry_on, change):
    """Or it would take a copy of the gang's grant along, and be owed all the other members."""
    world.add_nodes(1)
    members = pods("member", 3, app="train", annotations=gang(task_group("workers", 3)))
    world.add(*members)
    world.settle()
    world.patch(members[0], {"metadata": change})
    carry_on()
    (app,) = world.cache.apps
    assert [each.ours.group for each in app.pods.values()] == ["workers"] * 3


@pytest.mark.parametrize("colleague", ["bob", "system:serviceaccount:default:bot"])
@pytest.mark.parametrize("prefix", ["a", "z"])  # listed before the colleague's pod, or after
def test_a_colleagues_application_id_passes_no_user_limit(world, carry_on, colleague, prefix):
    limits = [{"users": ["*"], "maxresources": {"vcore": 2}}]
    world.configure(queues_yaml(queue("a", limits=limits)))
    world.add_nodes(1)
    world.add(pod("hers", app="x", queue="a", annotations=ANA))
    world.advance(5)
    theirs = {"queue": "a", "annotations": submitted_by(colleague)}
    world.add(pod("own", app="y", **theirs), *pods(prefix, 2, app="x", **theirs))
    carry_on()
    world.add(pod("hers-too", app="x", queue="a", annotations=ANA))
    world.settle()
    assert sum(bool(world.node_of(name)) for name in ("own", f"{prefix}-0", f"{prefix}-1")) == 2
    assert payer(world, f"{prefix}-0") == payer(world, f"{prefix}-1") == ("root.a", colleague)
    assert payer(world, "hers-too") == ("root.a", "ana")
    assert len(world.bound()) == 4


@pytest.mark.parametrize("maker", ["default:spark", "operators:ray"])
@pytest.mark.parametrize("prefix", ["a", "z"])
def test_pods_that_a_driver_or_an_operator_makes_count_for_the_submitter(
    world, carry_on, maker, prefix
):
    world.add_nodes(1, cpu=2)
    world.add(pod("driver", app="x", annotations=ANA, serviceAccountName="spark"))
    world.advance(5)
    owner = {"kind": "Pod", "name": "driver", "uid": uid_of(world.pod("driver"))}
    meta = {"metadata": {"ownerReferences": [owner | {"controller": True}]}}
    stamp = submitted_by(f"system:serviceaccount:{maker}")
    world.add(*(merged(each, meta) for each in pods(prefix, 3, app="x", annotations=stamp)))
    carry_on()
    assert [app.account.user.name for app in world.cache.apps] == ["ana"]


def test_two_users_gangs_with_one_id_start_apart(world):
    world.add_nodes(1, cpu=4)
    declared = gang(task_group("w", 2))
    world.add(*pods("ana", 2, app="x", annotations=declared | ANA))
    world.add(*pods("bob", 2, app="x", annotations=declared | BOB))
    world.advance(5)
    assert [payer(world, name_of(each))[1] for each in world.bound()] == ["ana"] * 2 + ["bob"] * 2


def test_a_waiting_pod_cannot_report_that_it_is_small(world):
    world.configure(queues_yaml(queue("a", max=1)))
    world.add_nodes(1, gpus=8)
    world.add(pod("p", cpu=4, queue="a"))
    status = {
        "containerStatuses": [{"name": "main", "resources": {}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
    }
    world.patch("p", {"status": status})
    world.advance(5)
    assert not world.bound()


def test_what_gets_past_admission_is_counted_named_and_limited_in_time(world):
    world.configure(queues_yaml(queue("a", max=2, properties={"time-limit.max": "1h"})))
    world.add_nodes(1)
    world.add(pod("granted", queue="a"))
    world.settle()
    world.add(*pods("placed", 2, queue="a", node="node-0"))
    world.settle()
    world.patch("granted", {"spec": {"containers": [container(cpu=4)]}})
    world.advance(5)

    notes = {each["regarding"]["name"]: each["note"] for each in world.events(reason="LimitPassed")}
    assert sorted(notes) == ["granted", "placed-1"]
    assert "a resize" in notes["granted"]
    assert "spec.nodeName" in notes["placed-1"]
    assert "queue root.a" in notes["placed-1"]
    tally = world.board.tally
    assert (tally["pods placed by others"], tally["limits passed"]) == (2, 2)
    assert set(map(recorded_queue, world.bound())) == {"root.a"}
    assert 3590 < world.until(lambda: not world.running()) < 3600


def test_a_pod_that_ran_before_the_scheduler_came_gets_no_time_limit(world):
    world.configure(queues_yaml(queue("a", properties={"time-limit.max": "1h"})))
    world.add_nodes(1)
    world.resign()
    world.add(pod("earlier", queue="a", node="node-0"))
    world.restart()
    world.advance(7200)
    assert names(world.running()) == ["earlier"]


def test_a_large_application_is_parted_from_an_older_namesake_that_is_listed_later(world):
    world.resign()
    world.add(pod("z", app="x", annotations=ANA), *pods("a", 1200, app="x", annotations=BOB))
    cache = Cache(Tuning())
    for each in world.pods():
        cache.put_pod(each, world.now)
    assert {app.account.user.name: len(app.pods) for app in cache.apps} == {"ana": 1, "bob": 1200}
    world.delete(*world.pods())
    world.restart()
