"""A gang goes ahead of other work only for what it was granted in its turn."""

import json

import pytest

from reconciler.sandbox.objects import uid_of
from tests.support.manifests import GPU, gang, gang_job, pod, pods, priority_class, task_group
from tests.support.queues import queue, queues_yaml

ATTEMPT, RECORDED_FOR = "gang-reconciler/attempt", "gang-reconciler/recorded-for"
PLACEHOLDER = {"yunikorn.apache.org/placeholder": "true"}
TINY, LARGE = {"cpu": "1m"}, {"cpu": "1m", "gpus": 8}


@pytest.fixture(params=["one leader", "a failover"])
def maybe_fail_over(request, world):
    return world.restart if request.param == "a failover" else lambda: None


def declaring(count=4, member_of="head", **size):
    groups = task_group("head", 1, **TINY), task_group("w", count, **size)
    return gang(*groups, member_of=member_of, style="Wait", timeout=86400)


def head(count=4, size=TINY, **fields):
    return pod("head", app="j", annotations=declaring(count, **size), **TINY, **fields)


def workers(count=4, prefix="w", **fields):
    return pods(prefix, count, app="j", annotations=gang(member_of="w"), **fields)


def fill_and_queue(world, nodes=4):
    """Every GPU is in use, and an urgent gang waits for all of them."""
    world.add(*pods("run", nodes, gpus=8))
    world.advance(5)
    world.add(priority_class("high", 1000))
    world.add(gang_job("urgent", nodes, gpus=8, priorityClassName="high"))
    world.advance(60)


def assert_urgent_goes_first(world, nodes=4):
    world.advance(30)
    for n in range(nodes):
        if world.exists(f"run-{n}"):
            world.finish(f"run-{n}")
        world.advance(30)
    assert len(world.bound("urgent")) == nodes, world.describe()


def assert_run_next(world, waiting):
    world.finish(*world.bound("urgent"))
    world.advance(30)
    assert all(map(world.node_of, waiting)), world.describe()


def annotate(world, name, annotations):
    world.patch(name, {"metadata": {"annotations": annotations}})


def forge(world, name, **record):
    text = json.dumps({"revision": 1000, "clock": world.now, "through": world.now, **record})
    annotate(world, name, {ATTEMPT: text, RECORDED_FOR: uid_of(world.pod(name))})


@pytest.mark.parametrize("a_node_is_kept_idle", [False, True])
def test_larger_members_wait_their_turn(world, maybe_fail_over, a_node_is_kept_idle):
    world.add_nodes(4, gpus=8)
    fill_and_queue(world)
    if a_node_is_kept_idle:
        world.delete("run-0")
    world.add(head())
    world.advance(20)
    assert world.node_of("head")

    world.add(*(larger := workers(**LARGE)))
    maybe_fail_over()
    assert_urgent_goes_first(world)
    assert world.events("head", action="GangExceedsGrant")
    assert_run_next(world, larger)


def test_a_seat_does_not_grow_into_reserved_room(world, maybe_fail_over):
    world.add_nodes(2, gpus=8)
    fill_and_queue(world, 2)
    world.delete("run-0")
    idle = {"kubernetes.io/hostname": "node-1" if world.node_of("run-1") == "node-0" else "node-0"}
    world.add(head(1, TINY | {"nodeSelector": idle}))
    world.advance(20)
    world.add(*workers(1, nodeSelector=idle, **LARGE))
    maybe_fail_over()
    assert_urgent_goes_first(world, 2)


def test_members_that_select_other_nodes_wait_their_turn(world):
    world.add_nodes(2, gpus=8, labels={"model": "old"})
    world.add(head(2, LARGE))
    world.advance(20)
    world.add_nodes(2, gpus=8, labels={"model": "new"})
    world.add(*pods("run", 2, gpus=8), priority_class("high", 1000))
    world.advance(5)
    new = {"nodeSelector": {"model": "new"}}
    world.add(gang_job("urgent", 2, gpus=8, priorityClassName="high", **new))
    world.advance(60)
    world.add(*workers(2, **LARGE, **new))
    assert_urgent_goes_first(world, 2)


def test_a_new_declaration_wins_a_started_gang_no_slots(world):
    world.excused = {"I2"}  # the checker goes by the declaration that a pod has now
    world.add_nodes(4, gpus=8)
    fill_and_queue(world)
    world.add(head(0))
    world.advance(20)
    annotate(world, "head", declaring(4, **LARGE))
    world.add(*(more := workers(**LARGE)))
    world.restart()
    assert_urgent_goes_first(world)
    assert_run_next(world, more)


def test_a_gang_keeps_its_seats_while_it_waits_for_more_until_work_ahead_needs_them(world):
    world.add_nodes(3, gpus=8)
    world.add(*pods("run", 2, gpus=8))
    world.advance(5)
    world.add(head(2, {"cpu": "1m", "gpus": 4}))
    world.advance(20)
    world.add(*(larger := workers(2, cpu="1m", gpus=5)))
    world.advance(5)
    world.add(pod("younger", gpus=8))
    world.advance(120)
    assert not world.node_of("younger")

    world.delete("younger")
    world.add(priority_class("high", 1000), gang_job("urgent", 3, gpus=8, priorityClassName="high"))
    assert_urgent_goes_first(world, 3)
    assert_run_next(world, larger)


@pytest.mark.parametrize(
    ("lost", "after", "goes_first"),
    [(LARGE, 300, True), (TINY, 1, False), (LARGE, 700, False)],
    ids=["equal", "larger", "long after"],
)
def test_a_replacement_goes_first_only_into_a_slot_that_was_just_lost(
    world, maybe_fail_over, lost, after, goes_first
):
    world.add_nodes(1, gpus=8)
    world.add(head(1, lost), *workers(1, **lost))
    world.advance(20)
    world.finish("w-0", phase="Failed")
    fill_and_queue(world, 1)
    world.advance(after)
    maybe_fail_over()
    world.add(*workers(1, "again", **LARGE))
    world.advance(5)
    world.finish("run-0")
    world.advance(5)
    assert (bool(world.node_of("again-0")), not world.bound("urgent")) == (goes_first, goes_first)


def test_a_gang_that_an_earlier_release_started_is_owed_what_it_declared(world):
    world.add_nodes(1, gpus=8)
    world.add(head(1, LARGE), *workers(1, **LARGE))
    world.advance(20)
    world.delete("w-0")
    fill_and_queue(world, 1)
    record = json.loads(world.pod("head")["metadata"]["annotations"][ATTEMPT])
    del record["granted"]
    world.resign()
    annotate(world, "head", {ATTEMPT: json.dumps(record)})
    world.add(*workers(1, "again", **LARGE))
    world.restart()
    world.advance(5)
    world.finish("run-0")
    world.advance(5)
    assert world.node_of("again-0")


@pytest.mark.parametrize("ending", ["success", "time limit"])
def test_a_member_that_ran_to_its_end_leaves_no_slot(world, ending):
    world.add_nodes(1, gpus=8)
    world.add(head(1, LARGE), *workers(1, activeDeadlineSeconds=100, **LARGE))
    world.advance(20)
    if ending == "success":
        world.finish("w-0")
    world.advance(120)
    world.delete("w-0")
    fill_and_queue(world, 1)
    world.add(*workers(1, "again", **LARGE))
    assert_urgent_goes_first(world, 1)


def test_the_quota_that_is_kept_is_the_lost_members(world):
    world.configure(queues_yaml(queue("a", max={GPU: 16})))
    world.add_nodes(2, gpus=8)
    world.add(head(2, queue="a"), *workers(2, queue="a", **TINY))
    world.advance(20)
    world.delete("w-0", "w-1")
    world.add(*workers(1, "huge", queue="a", gpus=16), pod("colleague", queue="a", gpus=8))
    world.advance(5)
    assert world.node_of("colleague")


GRANT = {"w": [{"count": 4, "size": {"cpu": 1, GPU: 8, "pods": 1}}]}
HOLDS = {"w": {f"node-{n}": 1 for n in range(4)}}


@pytest.mark.parametrize("when", ["in a term", "before a failover", "during one", "after one"])
def test_forged_holds_win_nothing(world, when):
    world.excused = {"I2", "I3", "I4"}  # the checker believes records
    world.add_nodes(4, gpus=8)
    fill_and_queue(world)
    world.delete("run-0")
    world.add(head(4, LARGE))
    world.advance(20)
    if when == "after one":
        world.restart()
        world.advance(1)
    forge(world, "head", granted=GRANT, holds=HOLDS)
    if when == "before a failover":
        world.advance(1)
    if when in ("before a failover", "during one"):
        world.restart()
    assert_urgent_goes_first(world)


@pytest.mark.parametrize("used", [{"head": 1}, {"head": 1, "w": 4}], ids=["slots", "replacements"])
def test_a_running_gang_cannot_write_itself_a_larger_grant(world, maybe_fail_over, used):
    world.add_nodes(4, gpus=8)
    fill_and_queue(world)
    world.add(head())
    world.advance(20)
    maybe_fail_over()
    world.advance(1)
    own = json.loads(world.pod("head")["metadata"]["annotations"][ATTEMPT])
    forge(world, "head", **own | {"revision": 1000, "granted": GRANT, "used": used})
    world.advance(1)
    maybe_fail_over()
    world.add(*workers(**LARGE))
    assert_urgent_goes_first(world)


def test_a_nominated_node_wins_a_waiting_gang_no_seat(world, maybe_fail_over):
    world.excused = {"I3"}  # the checker believes a nomination
    world.add_nodes(4, gpus=8)
    fill_and_queue(world)
    idle = world.node_of("run-0")
    world.delete("run-0")
    world.add(pod("w", app="j", annotations=gang(task_group("w", 1, **LARGE)), **LARGE))
    world.advance(20)
    forge(world, "w")
    world.patch("w", {"status": {"nominatedNodeName": idle}})
    maybe_fail_over()
    assert_urgent_goes_first(world)


@pytest.mark.parametrize("kind", ["member", "placeholder"])
def test_a_pod_that_names_its_node_does_not_begin_its_gang(world, maybe_fail_over, kind):
    world.excused = {"I2", "I3", "I4"}  # the checker takes the bind for ours
    world.add_nodes(4, gpus=8)
    fill_and_queue(world)
    marks = declaring(4, **LARGE) | (PLACEHOLDER if kind == "placeholder" else {})
    world.add(pod("first", app="j", node="node-0", annotations=marks, **TINY))
    world.add(*pods("w", 4, app="j", annotations=declaring(4, "w", **LARGE), **LARGE))
    world.advance(1)
    maybe_fail_over()
    assert_urgent_goes_first(world)


def test_a_preempted_gang_makes_no_placeholder_again(world):
    world.configure(queues_yaml(queue("a", guaranteed={GPU: 32}), queue("b")))
    world.add_nodes(4, gpus=8)
    world.add(head(4, LARGE, queue="b"))
    world.advance(30)
    world.writes.clear()
    world.add(pod("owed", queue="a", gpus=8))
    world.advance(600)
    assert world.node_of("owed")
    assert "CreatePlaceholder" not in {type(each).__name__ for each in world.writes}
